//! The calls that start, resume and end sessions.

use std::time::Duration;

use adit_aws::{Service, explain, is_throttling, never_sent};
use adit_core::{Error, ErrorKind, Result, duration};
use adit_remote::{InstanceId, Target};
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
use crate::session::{PREFERENCES_DOCUMENT, StartRequest, Ticket};

const START_TIMEOUT: Duration = Duration::from_secs(30);

impl Api for Client {
    fn region(&self) -> &str {
        self.aws.region()
    }

    fn instances<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<Vec<Instance>>> {
        Box::pin(self.describe(Some(target)))
    }

    fn is_disconnected<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(async move {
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
            let mut call = self
                .ssm_once
                .start_session()
                .target(request.instance.as_str())
                .set_document_name(request.document.clone())
                .set_reason(reason.map(str::to_owned));
            for (name, value) in &request.parameters {
                call = call.parameters(*name, vec![value.clone()]);
            }
            let Ok(reply) = timeout(START_TIMEOUT, self.send(|| call.clone().send())).await else {
                let summary = format!("AWS did not answer in {}", duration::format(START_TIMEOUT));
                return Err(unanswered(
                    request,
                    Error::new(ErrorKind::Unreachable, summary),
                ));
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
                .encryption_context("aws:ssm:TargetId", instance.as_str());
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
        (_, ErrorKind::Credentials) if adit_aws::is_expired(failure) => Refusal::Permanent(cause),
        _ if is_throttling(failure) => Refusal::Throttled(error),
        (Some(_), ErrorKind::Unreachable) => Refusal::Transient(error),
        (None, _) if !never_sent(failure) => unanswered(request, cause),
        _ => Refusal::Permanent(error),
    }
}

/// Returns the refusal for a call that may have started a session.
fn unanswered(request: &StartRequest, cause: Error) -> Refusal {
    let error = cannot_start(request, cause);
    Refusal::Permanent(
        error.detail("If AWS did start one, it is unused and ends at the idle timeout."),
    )
}

fn cannot_start(request: &StartRequest, cause: Error) -> Error {
    cause.context(format!("cannot start a session with {}", request.instance))
}

/// Returns a ticket if the reply has all its parts. A session that has timed out gets no token.
fn ticket(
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
