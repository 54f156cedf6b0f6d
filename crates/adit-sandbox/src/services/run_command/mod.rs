//! Run Command's API, with the document AWS-RunShellScript.

mod command;
mod invocation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use self::command::{Command, Job};
use self::invocation::Invocation;
use super::{STALE_FOR, fleet};
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Instance, Request};

/// In seconds, for both `TimeoutSeconds` and `executionTimeout`.
const DEFAULT_TIMEOUT: u64 = 3600;
const MAX_INSTANCE_IDS: usize = 50;

/// Every command that was sent, by its id.
#[derive(Default)]
pub(super) struct Commands(Mutex<BTreeMap<String, Arc<Command>>>);

pub(super) fn call(cloud: &Arc<Cloud>, request: &Request) -> Result<Value, Refusal> {
    let operation = request.split_action().1;
    if operation == "SendCommand" {
        return send(cloud, request);
    }
    let commands = cloud.services.commands.0.lock();
    let command = commands.get(request.text("CommandId").unwrap_or_default());
    let visible = command.filter(|command| command.sent.elapsed() > STALE_FOR);
    let invocations = visible
        .map(|command| command.invocations().clone())
        .unwrap_or_default();
    match operation {
        "CancelCommand" => {
            command
                .ok_or_else(|| Refusal::new("InvalidCommandId", "There is no such command"))?
                .cancel();
            Ok(json!({}))
        }
        "ListCommands" => {
            Ok(json!({"Commands": Vec::from_iter(visible.map(|command| command.summary()))}))
        }
        "ListCommandInvocations" => list(request, invocations),
        "GetCommandInvocation" => invocations
            .get(request.required("InstanceId")?)
            .map(Invocation::description)
            .ok_or_else(|| Refusal::new("InvocationDoesNotExist", "")),
        _ => Err(Refusal::unknown(request)),
    }
}

/// The registered instances that a SendCommand request names or matches.
pub(crate) fn targets(cloud: &Cloud, request: &Request) -> Result<Vec<Arc<Instance>>, Refusal> {
    let mut instances = match request.parameters["InstanceIds"].as_array() {
        Some(ids) if ids.len() > MAX_INSTANCE_IDS => {
            return Err(Refusal::invalid("InstanceIds holds more than 50"));
        }
        Some(ids) if !ids.is_empty() => {
            fleet::matching(cloud, &json!([{"Key": "InstanceIds", "Values": ids}]))?
        }
        _ => fleet::matching(cloud, &request.parameters["Targets"])?,
    };
    instances.retain(|instance| instance.registered_power().is_some());
    Ok(instances)
}

fn send(cloud: &Arc<Cloud>, request: &Request) -> Result<Value, Refusal> {
    if request.required("DocumentName")? != "AWS-RunShellScript" {
        return Err(Refusal::new(
            "InvalidDocument",
            "The sandbox has only AWS-RunShellScript",
        ));
    }
    let instances = targets(cloud, request)?;
    let limit = |name, default| {
        let text = request.text(name).unwrap_or(default);
        let percent = text
            .strip_suffix('%')
            .map(|share| Ok(share.parse::<usize>()? * instances.len() / 100));
        percent
            .unwrap_or_else(|| text.parse())
            .map_err(|_| Refusal::invalid(format!("{name} is not valid")))
    };
    let delivery_timeout = request.parameters["TimeoutSeconds"].as_u64();
    let delivery_timeout = delivery_timeout.unwrap_or(DEFAULT_TIMEOUT);
    if !(30..=2_592_000).contains(&delivery_timeout) {
        return Err(Refusal::invalid(
            "TimeoutSeconds must be between 30 and 2592000",
        ));
    }
    let parameters = &request.parameters["Parameters"];
    let lines = parameters["commands"].as_array().into_iter().flatten();
    // The agent takes a timeout outside this range for a mistake.
    let execution_timeout = parameters["executionTimeout"][0]
        .as_str()
        .and_then(|text| text.parse().ok())
        .filter(|seconds| (5..=172_800).contains(seconds));
    let job = Job {
        script: lines
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join("\n"),
        concurrency: limit("MaxConcurrency", "50")?.max(1),
        max_errors: limit("MaxErrors", "0")?,
        delivery_timeout: Duration::from_secs(delivery_timeout),
        execution_timeout: Duration::from_secs(execution_timeout.unwrap_or(DEFAULT_TIMEOUT)),
    };

    let command = Command::start(cloud, job, instances);
    let reply = json!({"Command": command.summary()});
    let mut commands = cloud.services.commands.0.lock();
    commands.insert(command.id.clone(), command);
    Ok(reply)
}

fn list(
    request: &Request,
    mut invocations: BTreeMap<String, Invocation>,
) -> Result<Value, Refusal> {
    if let Some(wanted) = request.text("InstanceId") {
        invocations.retain(|instance, _| instance == wanted);
    }
    for filter in request.parameters["Filters"]
        .as_array()
        .into_iter()
        .flatten()
    {
        if filter["key"] != "Status" {
            let message = format!("The sandbox cannot filter by {}", filter["key"]);
            return Err(Refusal::new("InvalidFilterKey", message));
        }
        let wanted = filter["value"].as_str().unwrap_or_default();
        invocations.retain(|_, invocation| invocation.has_status(wanted));
    }
    let row = |(instance, invocation): (&String, &Invocation)| {
        let mut row = invocation.row(instance);
        if request.parameters["Details"] != true {
            row["CommandPlugins"] = json!([]);
        }
        row
    };
    request.page(
        "CommandInvocations",
        invocations.iter().map(row).collect(),
        50,
    )
}
