//! Starting a session in a container.

use adit_aws::{Service, explain};
use adit_core::{Error, ErrorKind};
use adit_remote::InstanceId;
use aws_sdk_ecs::error::ProvideErrorMetadata;
use tokio::time::timeout;

use super::Client;
use super::session::{START_TIMEOUT, cannot_start, general_refusal, ticket, timed_out, unanswered};
use crate::Container;
use crate::api::Refusal;
use crate::session::{StartRequest, Ticket};

impl Client {
    /// Returns Session Manager's name for a machine. For a container that may take a call, which
    /// also shows whether it is ready.
    pub(super) async fn agent_name(&self, instance: &InstanceId) -> Result<String, Refusal> {
        if instance.container_parts().is_some() && !self.containers.lock().contains_key(instance) {
            self.check_container(instance).await?;
        }
        Ok(self.known_agent_name(instance))
    }

    /// Does the same for a machine that has a session already.
    pub(super) fn known_agent_name(&self, instance: &InstanceId) -> String {
        let containers = self.containers.lock();
        let name = containers
            .get(instance)
            .and_then(|each| each.agent_name.clone());
        name.unwrap_or_else(|| instance.to_string())
    }

    /// Calls ExecuteCommand once, with the request's `command`.
    pub(super) async fn execute_command(&self, request: &StartRequest) -> Result<Ticket, Refusal> {
        let command = request.parameters.first().map(|(_, command)| command);
        let Some(([cluster, task, container], command)) =
            request.instance.container_parts().zip(command)
        else {
            let error = Error::usage("that document is ECS's own, and cannot be named");
            return Err(Refusal::Permanent(error));
        };
        let call = aws_sdk_ecs::Client::new(&self.aws.config_without_retries(Service::Ecs))
            .execute_command()
            .cluster(cluster)
            .task(task)
            .container(container)
            .command(command)
            .interactive(true);
        let failure = match timeout(START_TIMEOUT, self.send(|| call.clone().send())).await {
            Ok(Ok(reply)) => {
                let session = reply.session;
                return session
                    .and_then(|each| ticket(each.session_id, each.token_value, each.stream_url))
                    .ok_or_else(|| {
                        unanswered(request, Error::failed("AWS's reply is incomplete"))
                    });
            }
            Ok(Err(failure)) => failure,
            Err(_) => return Err(timed_out(request)),
        };
        let cause = explain("ecs:ExecuteCommand", &failure);
        match failure.code() {
            Some("TargetNotConnectedException") => Err(Refusal::NotConnected),
            // ECS says this of a task that has stopped since it was found, among much else.
            Some("InvalidParameterException") => {
                self.check_container(&request.instance).await?;
                let hint = format!("Run `adit doctor --target {}`.", request.instance);
                Err(Refusal::Permanent(cannot_start(request, cause).hint(hint)))
            }
            _ => Err(general_refusal(request, &failure, cause)),
        }
    }

    /// Asks ECS whether a session can be started in a container.
    async fn check_container(&self, instance: &InstanceId) -> Result<(), Refusal> {
        match self.container(instance).await {
            Ok(Some(container)) if container.is_ready() => Ok(()),
            Ok(Some(container))
                if container.exec_status == Container::EXEC_OFF && !container.is_gone() =>
            {
                Err(Refusal::Permanent(container.exec_is_off()))
            }
            Ok(_) => Err(Refusal::NotConnected),
            Err(error) if error.kind() == ErrorKind::Unreachable => Err(Refusal::Transient(error)),
            Err(error) => Err(Refusal::Permanent(error)),
        }
    }
}
