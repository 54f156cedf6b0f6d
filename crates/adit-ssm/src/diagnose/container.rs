//! The usual reasons why ECS Exec fails.

use adit_core::{Cause, Error, ErrorKind, text};
use adit_remote::{ContainerName, InstanceId};
use adit_session::handshake::Version;

use super::Obstacle;
use crate::{Account, Container};

const MIN_PLATFORM_VERSION: &str = "1.4.0";
const ROLE_HINT: &str = "The task's role, not its execution role, needs ssmmessages:CreateControlChannel, \
                         CreateDataChannel, OpenControlChannel and OpenDataChannel.";

/// Checks the task and its definition, and returns the container that a session would be started in.
pub(super) async fn check(
    account: &Account,
    name: &ContainerName,
    passed: &mut Vec<String>,
) -> Result<InstanceId, Obstacle> {
    let containers = account
        .client
        .named_containers(name)
        .await
        .map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::NotFound => "ecs-not-found",
                ErrorKind::Usage => "target-ambiguous",
                ErrorKind::Denied => "lookup-denied",
                _ => "aws-network",
            };
            Obstacle { cause, error }
        })?;
    let best = containers
        .iter()
        .filter(|container| !container.is_gone())
        .min_by_key(|each| (!each.is_ready(), each.exec_status == Container::EXEC_OFF));
    let Some(container) = best else {
        return obstacle(
            "ecs-no-task",
            format!("ecs:{}/{} has no running task", name.cluster, name.service),
            "Check the name, the service's desired count, and why its last task stopped.",
        );
    };
    passed.push(format!(
        "task: {}, {}",
        container.task, container.task_status
    ));
    if let Some(version) = &container.platform_version
        && Version::from(version.as_str()) < Version::from(MIN_PLATFORM_VERSION)
        && container.exec_status != "RUNNING"
    {
        return obstacle(
            "ecs-platform-too-old",
            format!(
                "the task runs on Fargate {version}, and ECS Exec needs {MIN_PLATFORM_VERSION}"
            ),
            "Set the platform version to LATEST, and start the task again.",
        );
    }
    if container.exec_status == Container::EXEC_OFF {
        return Err(Obstacle {
            cause: "ecs-exec-off",
            error: container.exec_is_off(),
        });
    }
    passed.push("ECS Exec: turned on".to_owned());
    check_definition(account, container, passed).await?;
    if !container.is_ready() {
        let summary = format!(
            "the ECS Exec agent in {} is {}",
            container.name, container.exec_status
        );
        let reason = container.exec_reason.as_deref().unwrap_or_default();
        return Err(Obstacle {
            cause: "ecs-agent-not-running",
            error: Error::failed(summary).detail(text::printable(reason)).hint(
                "If the task is starting, wait and check again. Otherwise start a new task, and see that it has memory to spare. \
                 On EC2, the container agent must be 1.50.2 or later.",
            ),
        });
    }
    passed.push(format!("agent: running in {}", container.name));
    Ok(container.id.clone())
}

/// Names what is left to blame when ECS's agent runs and Session Manager has not heard of it.
pub(super) fn explain_session_failure(obstacle: Obstacle) -> Obstacle {
    if obstacle.error.cause() != Some(Cause::NotConnected) {
        return obstacle;
    }
    let error = obstacle
        .error
        .without_hints()
        .hint(ROLE_HINT)
        .hint("The task needs a route to ssmmessages on port 443 over IPv4: a NAT gateway, a public address or a VPC endpoint.")
        .hint("AWS_ACCESS_KEY_ID in the container's environment makes the agent use those keys in place of the role.");
    Obstacle {
        cause: "ecs-not-connected",
        error,
    }
}

async fn check_definition(
    account: &Account,
    container: &Container,
    passed: &mut Vec<String>,
) -> Result<(), Obstacle> {
    let definition = match account
        .client
        .task_definition(&container.task_definition)
        .await
    {
        Ok(Some(definition)) => definition,
        Ok(None) => return Ok(()),
        // Sessions do not need this permission.
        Err(error) => {
            let warning = error.context("the task definition is not checked");
            account.context().warn(&warning);
            return Ok(());
        }
    };
    let mut definitions = definition.container_definitions().iter();
    let own = definitions.find(|each| each.name() == Some(&container.name));
    // Where the agent runs all the same, volumes give it the room that it needs.
    if own.is_some_and(|own| own.readonly_root_filesystem == Some(true)) && !container.is_ready() {
        return obstacle(
            "ecs-read-only-root",
            format!(
                "the root file system of {} is read-only, and the agent must write to it",
                container.name
            ),
            "Set readonlyRootFilesystem to false in the task definition, and start the task again.",
        );
    }
    match definition.task_role_arn() {
        Some(role) => passed.push(format!("task role: {role}")),
        // On EC2 the agent falls back on the instance's role.
        None if container.platform_version.is_none() => {}
        None => {
            let warning = Error::failed(
                "the task definition names no task role, which Fargate needs for ECS Exec",
            );
            account.context().warn(&warning.hint(ROLE_HINT));
        }
    }
    if definition
        .pid_mode()
        .is_some_and(|mode| mode.as_str() == "task")
    {
        account.context().warn(&Error::failed(
            "the task's containers share their processes (pidMode), so ECS Exec works in only one of them",
        ));
    }
    Ok(())
}

fn obstacle<T>(cause: &'static str, summary: String, hint: &str) -> Result<T, Obstacle> {
    let error = Error::failed(summary).hint(hint);
    Err(Obstacle { cause, error })
}
