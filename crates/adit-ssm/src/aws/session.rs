//! The calls that start, resume and end sessions.

use std::collections::BTreeMap;
use std::time::Duration;

use adit_aws::{Service, explain, is_throttling, never_sent};
use adit_core::{Error, ErrorKind, Result, duration};
use adit_remote::{Context, InstanceId, Target};
use adit_session::KeyRequest;
use adit_session::cipher::DATA_KEY_LENGTH;
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::operation::start_session::StartSessionError;
use aws_sdk_ssm::types::ConnectionStatus;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::{Client, socket};
use crate::Instance;
use crate::api::{Api, DataKey, Refusal, WebSocket};
use crate::session::{ECS_DOCUMENT, PREFERENCES_DOCUMENT, StartRequest, Ticket};

pub(super) const START_TIMEOUT: Duration = Duration::from_secs(30);

impl Api for Client {
    fn region(&self) -> &str {
        self.aws.region()
    }

    fn instances<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<Vec<Instance>>> {
        Box::pin(self.describe(Some(target)))
    }

    fn names(&self) -> BoxFuture<'_, BTreeMap<String, String>> {
        Box::pin(async move { Client::names(self, None).await.unwrap_or_default() })
    }

    fn explain_no_match<'a>(&'a self, target: &'a Target, error: Error) -> BoxFuture<'a, Error> {
        Box::pin(self.add_near_matches(target, error))
    }

    fn is_absent<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, bool> {
        Box::pin(async move { self.ec2_instances(target).await == Ok(Some(Vec::new())) })
    }

    fn start_stopped<'a>(
        &'a self,
        target: &'a Target,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Option<InstanceId>>> {
        Box::pin(self.start_one(target, context))
    }

    fn is_disconnected<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            if instance.container_parts().is_some() {
                return false;
            }
            let call = self.ssm.get_connection_status().target(instance.as_str());
            let reply = call.send().await;
            reply.is_ok_and(|reply| reply.status == Some(ConnectionStatus::NotConnected))
        })
    }

    fn start<'a>(
        &'a self,
        request: &'a StartRequest,
        reason: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Ticket, Refusal>> {
        Box::pin(async move {
            let target = Box::pin(self.agent_name(&request.instance)).await?;
            if request.document.as_deref() == Some(ECS_DOCUMENT) {
                return Box::pin(self.execute_command(request)).await;
            }
            let mut call = self
                .ssm_once
                .start_session()
                .target(target)
                .set_document_name(request.document.clone())
                .set_reason(reason.map(str::to_owned));
            for (name, value) in &request.parameters {
                call = call.parameters(*name, vec![value.clone()]);
            }
            let Ok(reply) = timeout(START_TIMEOUT, self.send(|| call.clone().send())).await else {
                return Err(timed_out(request));
            };
            let reply = reply.map_err(|failure| refusal(request, &failure))?;
            ticket(reply.session_id, reply.token_value, reply.stream_url)
                .ok_or_else(|| unanswered(request, Error::failed("AWS's reply is incomplete")))
        })
    }

    fn resume<'a>(&'a self, session_id: &'a str) -> BoxFuture<'a, Result<Option<Ticket>>> {
        Box::pin(async move {
            let call = self.ssm.resume_session().session_id(session_id);
            match self.send(|| call.clone().send()).await {
                Ok(reply) => Ok(ticket(
                    reply.session_id,
                    reply.token_value,
                    reply.stream_url,
                )),
                Err(failure) if failure.code() == Some("DoesNotExistException") => Ok(None),
                Err(failure) => Err(explain("ssm:ResumeSession", &failure)),
            }
        })
    }

    fn terminate<'a>(&'a self, session_id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let call = self.ssm.terminate_session().session_id(session_id);
            let reply = self.send(|| call.clone().send()).await;
            reply
                .map(drop)
                .map_err(|failure| explain("ssm:TerminateSession", &failure))
        })
    }

    fn open_socket<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<WebSocket>> {
        Box::pin(socket::open(&self.aws, url))
    }

    fn data_key<'a>(
        &'a self,
        request: KeyRequest,
        session_id: &'a str,
        instance: &'a InstanceId,
    ) -> BoxFuture<'a, Result<DataKey>> {
        Box::pin(async move {
            let KeyRequest { key_id, challenge } = request;
            let mut call = aws_sdk_kms::Client::new(&self.aws.config(Service::Kms))
                .generate_data_key()
                .key_id(&key_id)
                .set_number_of_bytes(DATA_KEY_LENGTH.try_into().ok())
                .encryption_context("aws:ssm:SessionId", session_id)
                .encryption_context("aws:ssm:TargetId", self.known_agent_name(instance));
            if let Some(challenge) = challenge {
                call = call.encryption_context("aws:ssm:RandomChallenge", challenge);
            }
            let reply = call.send().await.map_err(|failure| {
                explain("kms:GenerateDataKey", &failure).context(format!(
                    "this account encrypts sessions with the KMS key {key_id}"
                ))
            })?;
            Ok(DataKey {
                plain: reply.plaintext.unwrap_or_default().into_inner(),
                encrypted: reply.ciphertext_blob.unwrap_or_default().into_inner(),
            })
        })
    }
}

/// Sorts a failed StartSession by whether it may be sent again.
fn refusal(request: &StartRequest, failure: &SdkError<StartSessionError>) -> Refusal {
    let cause = explain("ssm:StartSession", failure);
    let error = cannot_start(request, cause.clone());
    let document = request.document.as_deref().unwrap_or(PREFERENCES_DOCUMENT);
    match (failure.code(), cause.kind()) {
        (Some("TargetNotConnected"), _) => Refusal::NotConnected,
        (Some("InvalidDocument"), _) => Refusal::Permanent(error.hint(format!(
            "Check that the session document {document} exists in this region."
        ))),
        (_, ErrorKind::Denied) => Refusal::Permanent(error.hint(format!(
            "The policy must name both the instance and the document {document}."
        ))),
        _ => general_refusal(request, failure, cause),
    }
}

/// Sorts the failures that any call which starts a session can have.
pub(super) fn general_refusal<E>(
    request: &StartRequest,
    failure: &SdkError<E>,
    cause: Error,
) -> Refusal
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let error = cannot_start(request, cause.clone());
    match (failure.code(), cause.kind()) {
        (_, ErrorKind::Credentials) if adit_aws::is_expired(failure) => Refusal::Permanent(cause),
        _ if is_throttling(failure) => Refusal::Throttled(error),
        (None, _) if !never_sent(failure) => unanswered(request, cause),
        (_, ErrorKind::Unreachable) => Refusal::Transient(error),
        _ => Refusal::Permanent(error),
    }
}

/// Returns the refusal for a call that got no answer in time.
pub(super) fn timed_out(request: &StartRequest) -> Refusal {
    let summary = format!("AWS did not answer in {}", duration::format(START_TIMEOUT));
    unanswered(request, Error::new(ErrorKind::Unreachable, summary))
}

/// Returns the refusal for a call that may have started a session.
pub(super) fn unanswered(request: &StartRequest, cause: Error) -> Refusal {
    let error = cannot_start(request, cause);
    Refusal::Permanent(
        error.detail("If AWS did start one, it is unused and ends at the idle timeout."),
    )
}

pub(super) fn cannot_start(request: &StartRequest, cause: Error) -> Error {
    cause.context(format!("cannot start a session with {}", request.instance))
}

/// Returns a ticket if the reply has all its parts. A session that has timed out gets no token.
pub(super) fn ticket(
    session_id: Option<String>,
    token: Option<String>,
    url: Option<String>,
) -> Option<Ticket> {
    Some(Ticket {
        session_id: session_id?,
        token: token.filter(|token| !token.is_empty())?.into(),
        url: url?,
    })
}
