//! ECS's tasks, and ExecuteCommand. A container is the first instance under another name.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::kms::KMS_KEY;
use super::sessions::ticket;
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::session::{Document, Session, Work};
use crate::{ACCOUNT, Instance, REGION, Request, Sandbox};

const MAX_PAGE: usize = 100;

/// A task of ECS. [`Task::new`] gives one in which ECS Exec works.
#[derive(Clone, Debug)]
pub struct Task {
    pub cluster: String,
    /// `None` for a task that was run on its own.
    pub service: Option<String>,
    pub containers: Vec<String>,
    /// Its `lastStatus`. A task that is `STOPPED` is still described, and no longer listed.
    pub status: &'static str,
    /// The `lastStatus` of its ExecuteCommandAgent, or `None` if it was started without ECS Exec.
    pub agent_status: Option<&'static str>,
    /// Whether that agent reaches Session Manager, which takes a task role and a route.
    pub is_connected: bool,
    pub has_read_only_root: bool,
    pub platform_version: &'static str,
}

impl Task {
    /// Creates a running task of a service, with one container named `app`.
    pub fn new(cluster: &str, service: &str) -> Self {
        Self {
            cluster: cluster.to_owned(),
            service: Some(service.to_owned()),
            containers: vec!["app".to_owned()],
            status: "RUNNING",
            agent_status: Some("RUNNING"),
            is_connected: true,
            has_read_only_root: false,
            platform_version: "1.4.0",
        }
    }

    fn is_running(&self) -> bool {
        self.status == "RUNNING" && self.agent_status == Some("RUNNING")
    }
}

/// Every task with its id, oldest first.
#[derive(Default)]
pub(super) struct Tasks(Mutex<Vec<(String, Task)>>);

impl Sandbox {
    /// Adds a task, with its cluster and service, and returns its id.
    pub fn add_task(&self, task: Task) -> String {
        let mut tasks = self.cloud.services.tasks.0.lock();
        let id = format!("{:032}", tasks.len() + 1);
        tasks.push((id.clone(), task));
        id
    }

    /// Changes a task. If it no longer runs, its sessions end.
    pub fn change_task(&self, id: &str, change: impl FnOnce(&mut Task)) {
        let mut tasks = self.cloud.services.tasks.0.lock();
        let (_, task) = tasks
            .iter_mut()
            .find(|(own, _)| own == id)
            .expect("the task exists");
        change(task);
        if !task.is_running() {
            let sessions = self.cloud.sessions.lock();
            let own = sessions
                .values()
                .filter(|session| session.target.contains(id));
            own.for_each(|session| session.end(""));
        }
    }
}

pub(crate) fn has_tasks(cloud: &Cloud) -> bool {
    !cloud.services.tasks.0.lock().is_empty()
}

/// The instance on which a container's sessions run, if its agent is connected under this name.
pub(super) fn host_of(cloud: &Cloud, target: &str) -> Option<Arc<Instance>> {
    let tasks = cloud.services.tasks.0.lock();
    let is_it = |(id, task): &(String, Task)| {
        let mut names = (0..task.containers.len()).map(|place| agent_name(task, id, place));
        task.is_running() && task.is_connected && names.any(|name| name == target)
    };
    cloud
        .instances
        .first()
        .filter(|_| tasks.iter().any(is_it))
        .cloned()
}

pub(super) fn call(cloud: &Arc<Cloud>, request: &Request) -> Result<Value, Refusal> {
    let mut tasks = cloud.services.tasks.0.lock().clone();
    let operation = request.split_action().1;
    if operation == "ListClusters" {
        let arns = tasks
            .iter()
            .map(|(_, task)| arn(&format!("cluster/{}", task.cluster)));
        return page(request, "clusterArns", arns.collect());
    }
    if operation == "DescribeTaskDefinition" {
        return definition(&tasks, request.required("taskDefinition")?);
    }
    let cluster = last_part(request.text("cluster").unwrap_or("default"));
    tasks.retain(|(_, task)| task.cluster == cluster);
    if tasks.is_empty() {
        return Err(Refusal::new(
            "ClusterNotFoundException",
            "Cluster not found.",
        ));
    }
    match operation {
        "ListServices" => {
            let services = tasks.iter().filter_map(|(_, task)| task.service.as_ref());
            let arns = services.map(|service| arn(&format!("service/{cluster}/{service}")));
            page(request, "serviceArns", arns.collect())
        }
        "ListTasks" => list(tasks, request),
        "DescribeTasks" => describe(&tasks, request),
        "ExecuteCommand" => execute(cloud, &tasks, request),
        _ => Err(Refusal::unknown(request)),
    }
}

fn list(mut tasks: Vec<(String, Task)>, request: &Request) -> Result<Value, Refusal> {
    if let Some(service) = request.text("serviceName") {
        tasks.retain(|(_, task)| task.service.as_deref() == Some(service));
        if tasks.is_empty() {
            return Err(Refusal::new(
                "ServiceNotFoundException",
                "Service not found.",
            ));
        }
    }
    tasks.retain(|(_, task)| task.status != "STOPPED");
    page(
        request,
        "taskArns",
        tasks.iter().map(|(id, task)| task_arn(task, id)).collect(),
    )
}

/// Gives the newest first, since ECS promises no order.
fn describe(tasks: &[(String, Task)], request: &Request) -> Result<Value, Refusal> {
    let wanted = request.parameters["tasks"].as_array().into_iter().flatten();
    let wanted: Vec<&str> = wanted.filter_map(Value::as_str).collect();
    if !(1..=MAX_PAGE).contains(&wanted.len()) {
        return Err(invalid("Tasks must hold 1 to 100 items."));
    }
    let mut found = Vec::new();
    let mut failures = Vec::new();
    for reference in wanted.into_iter().rev() {
        match tasks.iter().position(|(id, _)| id == last_part(reference)) {
            Some(age) => found.push(description(&tasks[age], age)),
            None => failures.push(json!({"arn": reference, "reason": "MISSING"})),
        }
    }
    Ok(json!({"tasks": found, "failures": failures}))
}

fn description((id, task): &(String, Task), age: usize) -> Value {
    let container = |(place, name): (usize, &String)| {
        let agent = |status| json!({"name": "ExecuteCommandAgent", "lastStatus": status});
        json!({
            "name": name,
            "lastStatus": task.status,
            "runtimeId": (task.status == "RUNNING").then(|| runtime_id(id, place)),
            "managedAgents": Vec::from_iter(task.agent_status.map(agent)),
            "networkInterfaces": [{"privateIpv4Address": format!("10.0.100.{}", age % 250 + 1)}],
        })
    };
    json!({
        "taskArn": task_arn(task, id),
        "clusterArn": arn(&format!("cluster/{}", task.cluster)),
        "taskDefinitionArn": arn(&format!("task-definition/{id}:1")),
        "group": task.service.as_ref().map_or("family:job".to_owned(), |name| format!("service:{name}")),
        "lastStatus": task.status,
        "createdAt": 1_700_000_000 + age,
        "enableExecuteCommand": task.agent_status.is_some(),
        "launchType": "FARGATE",
        "platformVersion": task.platform_version,
        "containers": task.containers.iter().enumerate().map(container).collect::<Vec<_>>(),
    })
}

fn definition(tasks: &[(String, Task)], reference: &str) -> Result<Value, Refusal> {
    let found = tasks
        .iter()
        .find(|(id, _)| last_part(reference).starts_with(id));
    let (_, task) = found
        .ok_or_else(|| Refusal::new("ClientException", "Unable to describe task definition."))?;
    let container = |name| json!({"name": name, "readonlyRootFilesystem": task.has_read_only_root});
    Ok(json!({"taskDefinition": {
        "taskRoleArn": format!("arn:aws:iam::{ACCOUNT}:role/task"),
        "containerDefinitions": task.containers.iter().map(container).collect::<Vec<_>>(),
    }}))
}

/// Starts the session under ECS's own role, so that it is none of the caller's own sessions.
fn execute(
    cloud: &Arc<Cloud>,
    tasks: &[(String, Task)],
    request: &Request,
) -> Result<Value, Refusal> {
    let wanted = last_part(request.required("task")?);
    let found = tasks.iter().find(|(id, _)| id == wanted);
    let (id, task) = found.ok_or_else(|| invalid("The referenced task was not found."))?;
    if request.parameters["interactive"] != true {
        return Err(invalid("Interactive is the only mode supported currently."));
    }
    let place = match request.text("container") {
        Some(name) => task.containers.iter().position(|own| own == name),
        None => (task.containers.len() == 1).then_some(0),
    };
    let place = place.ok_or_else(|| invalid("Name one of the task's containers."))?;
    if !task.is_running() {
        return Err(invalid(
            "Execute command was not enabled when the task was run, or its agent is not running.",
        ));
    }
    let target = agent_name(task, id, place);
    let connected = host_of(cloud, &target).and_then(|host| Some((host.connection()?, host)));
    let (boot, host) = connected.ok_or_else(|| {
        Refusal::new(
            "TargetNotConnectedException",
            "The execute command failed due to an internal error.",
        )
    })?;
    let document = Document {
        work: Work::Terminal(Some(request.required("command")?.to_owned())),
        kms_key: cloud.config.kms.then(|| KMS_KEY.to_owned()),
        run_as: Some("root".to_owned()),
        log_destinations: Vec::new(),
    };
    let starter =
        format!("arn:aws:sts::{ACCOUNT}:assumed-role/AWSServiceRoleForECS/ecs-execute-command");
    let ticket = ticket(
        cloud,
        &Session::start(cloud, &starter, &target, &host, boot, document),
    );
    Ok(json!({
        "clusterArn": arn(&format!("cluster/{}", task.cluster)),
        "taskArn": task_arn(task, id),
        "containerName": task.containers[place],
        "interactive": true,
        "session": {"sessionId": ticket["SessionId"], "streamUrl": ticket["StreamUrl"], "tokenValue": ticket["TokenValue"]},
    }))
}

fn page(request: &Request, name: &str, arns: BTreeSet<String>) -> Result<Value, Refusal> {
    let start = request.text("nextToken").map_or(Ok(0), str::parse::<usize>);
    let start = start.map_err(|_| invalid("The token is not valid."))?;
    let next = (start + MAX_PAGE < arns.len()).then(|| (start + MAX_PAGE).to_string());
    let page: Vec<String> = arns.into_iter().skip(start).take(MAX_PAGE).collect();
    Ok(json!({name: page, "nextToken": next}))
}

fn agent_name(task: &Task, id: &str, place: usize) -> String {
    format!("ecs:{}_{id}_{}", task.cluster, runtime_id(id, place))
}

fn runtime_id(task_id: &str, place: usize) -> String {
    format!("{task_id}-{}", 1000 + place)
}

fn task_arn(task: &Task, id: &str) -> String {
    arn(&format!("task/{}/{id}", task.cluster))
}

fn arn(resource: &str) -> String {
    format!("arn:aws:ecs:{REGION}:{ACCOUNT}:{resource}")
}

/// The name in a name or an ARN.
pub(crate) fn last_part(reference: &str) -> &str {
    reference.rsplit('/').next().unwrap_or(reference)
}

fn invalid(message: &str) -> Refusal {
    Refusal::new("InvalidParameterException", message)
}
