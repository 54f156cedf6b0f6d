//! Finding the containers of ECS.

use adit_aws::{Service, explain};
use adit_core::{Error, ErrorKind, Result};
use adit_remote::{ContainerName, InstanceId};
use aws_sdk_ecs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ecs::types::{Task, TaskDefinition};

use super::Client;
use crate::{Container, Instance, similar};

/// The most tasks that one call describes.
const PAGE_SIZE: usize = 100;
/// How the containers begin that AWS adds to a task by itself.
const SIDECARS: [&str; 2] = ["ecs-service-connect-", "aws-guardduty-agent-"];
const MAX_NAMED: usize = 5;

impl Client {
    /// Lists the containers of every cluster, oldest task first within each.
    pub async fn all_containers(&self) -> Result<Vec<Container>> {
        let mut containers = Vec::new();
        for cluster in self.clusters().await? {
            let tasks = self.list_tasks(&cluster, None).await?;
            containers.extend(self.describe_tasks(&cluster, &tasks).await?);
        }
        Ok(containers)
    }

    /// Lists every container of a service's tasks or of one task, oldest task first.
    pub async fn task_containers(&self, name: &ContainerName) -> Result<Vec<Container>> {
        let tasks = match name.task() {
            Some(task) => vec![task.to_owned()],
            None => self.list_tasks(&name.cluster, Some(&name.service)).await?,
        };
        self.describe_tasks(&name.cluster, &tasks).await
    }

    /// Lists the container that `name` means in each of its tasks, ready or not.
    pub async fn named_containers(&self, name: &ContainerName) -> Result<Vec<Container>> {
        let mut containers = self.task_containers(name).await?;
        if !containers.is_empty() {
            let meant = choose(name, &containers)?;
            containers.retain(|container| container.name == meant);
        }
        Ok(containers)
    }

    /// Lists those of them in which a session can be started. It fails if waiting cannot bring one.
    pub(super) async fn ready_containers(&self, name: &ContainerName) -> Result<Vec<Instance>> {
        let containers = self.named_containers(name).await?;
        let is_off = |container: &Container| container.exec_status == Container::EXEC_OFF;
        if let Some(first) = containers.first()
            && containers.iter().all(is_off)
        {
            return Err(first.exec_is_off());
        }
        let ready = containers.iter().filter(|container| container.is_ready());
        Ok(ready.map(Container::to_instance).collect())
    }

    /// Says why `name` has no container that is ready.
    pub(super) async fn describe_unready(&self, name: &ContainerName) -> String {
        let containers = self.named_containers(name).await.unwrap_or_default();
        if containers.is_empty() {
            let services = self.services(&name.cluster).await;
            if name.task().is_some() || services.contains(&name.service) {
                return "It has no running task.".to_owned();
            }
            let similar = similar::sentence(&name.service, &services);
            return format!("ECS lists no task for it. {similar}");
        }
        let describe = |each: &Container| {
            format!(
                "The task {} is {}, and its agent is {}.",
                each.task, each.task_status, each.exec_status
            )
        };
        let lines: Vec<String> = containers.iter().take(MAX_NAMED).map(describe).collect();
        lines.join("\n")
    }

    /// Describes the container that an id with slashes names, or gives `None` if ECS has forgotten it.
    pub async fn container(&self, id: &InstanceId) -> Result<Option<Container>> {
        let Some([cluster, task, _]) = id.container_parts() else {
            return Ok(None);
        };
        self.containers.lock().remove(id);
        match self.describe_tasks(cluster, &[task.to_owned()]).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            described => Ok(described?.into_iter().find(|each| each.id == *id)),
        }
    }

    /// Describes the task definition with this ARN.
    pub async fn task_definition(&self, arn: &str) -> Result<Option<TaskDefinition>> {
        let call = self.ecs().describe_task_definition().task_definition(arn);
        let reply = self.send(|| call.clone().send()).await;
        let reply = reply.map_err(|failure| explain("ecs:DescribeTaskDefinition", &failure))?;
        Ok(reply.task_definition)
    }

    fn ecs(&self) -> aws_sdk_ecs::Client {
        aws_sdk_ecs::Client::new(&self.aws.config(Service::Ecs))
    }

    async fn clusters(&self) -> Result<Vec<String>> {
        let call = self.ecs().list_clusters();
        let arns = self
            .send(|| call.clone().into_paginator().items().send().try_collect())
            .await
            .map_err(|failure| explain("ecs:ListClusters", &failure))?;
        let mut names: Vec<String> = arns.iter().map(|arn| last_part(arn)).collect();
        names.sort();
        Ok(names)
    }

    /// Lists a cluster's services for a message, or none if that fails.
    async fn services(&self, cluster: &str) -> Vec<String> {
        let call = self.ecs().list_services().cluster(cluster).max_results(100);
        let arns = call.into_paginator().items().send().try_collect().await;
        let arns = arns.unwrap_or_default();
        arns.iter().map(|arn| last_part(arn)).collect()
    }

    async fn list_tasks(&self, cluster: &str, service: Option<&str>) -> Result<Vec<String>> {
        let call = self
            .ecs()
            .list_tasks()
            .cluster(cluster)
            .set_service_name(service.map(str::to_owned));
        let reply = self
            .send(|| call.clone().into_paginator().items().send().try_collect())
            .await;
        match (reply, service) {
            (Ok(tasks), _) => Ok(tasks),
            (Err(failure), Some(service)) if failure.code() == Some("ServiceNotFoundException") => {
                let summary = format!("the ECS cluster {cluster} has no service {service}");
                Err(Error::new(ErrorKind::NotFound, summary)
                    .detail(similar::sentence(service, &self.services(cluster).await))
                    .hint("`adit ls --ecs` lists the containers."))
            }
            (Err(failure), _) => Err(self.explain_in(cluster, "ecs:ListTasks", failure).await),
        }
    }

    /// Describes tasks, and leaves out those that ECS no longer knows.
    async fn describe_tasks(&self, cluster: &str, ids: &[String]) -> Result<Vec<Container>> {
        let mut tasks = Vec::new();
        for page in ids.chunks(PAGE_SIZE) {
            let call = self.ecs().describe_tasks().cluster(cluster);
            let call = call.set_tasks(Some(page.to_vec()));
            match self.send(|| call.clone().send()).await {
                Ok(reply) => tasks.extend(reply.tasks.unwrap_or_default()),
                Err(failure) => {
                    return Err(self.explain_in(cluster, "ecs:DescribeTasks", failure).await);
                }
            }
        }
        tasks.sort_by_key(|task| (task.created_at, task.task_arn.clone()));
        let containers: Vec<_> = tasks
            .iter()
            .flat_map(|task| containers(cluster, task))
            .collect();
        let ready = containers.iter().filter(|container| container.is_ready());
        self.containers
            .lock()
            .extend(ready.map(|container| (container.id.clone(), container.clone())));
        Ok(containers)
    }

    async fn explain_in<E>(&self, cluster: &str, action: &str, failure: SdkError<E>) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        if failure.code() != Some("ClusterNotFoundException") {
            return explain(action, &failure);
        }
        let known = self.clusters().await.unwrap_or_default();
        let summary = format!("there is no ECS cluster {cluster} in {}", self.aws.region());
        Error::new(ErrorKind::NotFound, summary)
            .detail(similar::sentence(cluster, &known))
            .hint("`adit ls --ecs` lists the containers. Check the region and the account.")
    }
}

impl Container {
    /// Returns the error for a task that was started without ECS Exec.
    pub(crate) fn exec_is_off(&self) -> Error {
        let hint = match &self.service {
            Some(service) => format!(
                "Run `aws ecs update-service --cluster {} --service {service} --enable-execute-command \
                 --force-new-deployment`. In Terraform, the service's argument is `enable_execute_command`.",
                self.cluster
            ),
            None => "Run the task again with --enable-execute-command.".to_owned(),
        };
        Error::failed(format!(
            "the task {} was started without ECS Exec",
            self.task
        ))
        .detail("It cannot be turned on for a task that is running.")
        .hint(hint)
    }
}

/// Returns the name of the container that is meant: the one that is named, the only one, or the one
/// that is called like its service.
fn choose(name: &ContainerName, containers: &[Container]) -> Result<String> {
    let mut names: Vec<&str> = containers.iter().map(|each| each.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let prefix = format!("ecs:{}/{}", name.cluster, name.service);
    let own = names
        .iter()
        .filter(|name| !SIDECARS.iter().any(|sidecar| name.starts_with(sidecar)));
    let error = match (name.container.as_deref(), &own.collect::<Vec<_>>()[..]) {
        (Some(wanted), _) if names.contains(&wanted) => return Ok(wanted.to_owned()),
        (Some(wanted), _) => Error::usage(format!("{prefix} has no container {wanted}")),
        (None, [only]) => return Ok((**only).to_owned()),
        (None, _) if names.contains(&name.service.as_str()) => return Ok(name.service.clone()),
        (None, _) => Error::usage(format!("{prefix} has {} containers", names.len())),
    };
    Err(error
        .detail(format!("Its containers: {}.", names.join(", ")))
        .hint(format!("Name one, as in {prefix}/{}.", names[0])))
}

fn containers(cluster: &str, task: &Task) -> Vec<Container> {
    let id = last_part(task.task_arn().unwrap_or_default());
    let service = task
        .group()
        .and_then(|group| group.strip_prefix("service:"));
    let describe = |container: &aws_sdk_ecs::types::Container| {
        let name = container.name()?;
        // ExecuteCommandAgent is the only kind.
        let agent = container.managed_agents().first();
        let exec_status = if task.enable_execute_command {
            agent
                .and_then(|agent| agent.last_status())
                .unwrap_or("PENDING")
        } else {
            Container::EXEC_OFF
        };
        let interface = container.network_interfaces().first();
        Some(Container {
            id: InstanceId::new(format!("ecs:{cluster}/{id}/{name}")),
            cluster: cluster.to_owned(),
            service: service.map(str::to_owned),
            task: id.clone(),
            name: name.to_owned(),
            address: interface.and_then(|interface| interface.private_ipv4_address.clone()),
            task_status: task.last_status().unwrap_or_default().to_owned(),
            exec_status: exec_status.to_owned(),
            exec_reason: agent.and_then(|agent| agent.reason.clone()),
            agent_name: container
                .runtime_id()
                .map(|runtime| format!("ecs:{cluster}_{id}_{runtime}")),
            task_definition: task.task_definition_arn().unwrap_or_default().to_owned(),
            platform_version: task.platform_version.clone(),
        })
    };
    task.containers().iter().filter_map(describe).collect()
}

/// Returns the name or id at the end of an ARN.
fn last_part(arn: &str) -> String {
    arn.rsplit('/').next().unwrap_or(arn).to_owned()
}
