//! StartSession: paced, retried where that is safe, and never left without its TerminateSession.

use std::time::Duration;

use adit_aws::{explain, is_expired, is_throttling, never_sent};
use adit_core::{Cause, Error, ErrorKind, Result, duration};
use aws_sdk_ssm::error::ProvideErrorMetadata;
use aws_sdk_ssm::types::ConnectionStatus;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Session, Ticket, driver};
use crate::{InstanceId, Remote, Wait};

/// An account may start three sessions a second.
const SPACING: Duration = Duration::from_millis(340);
const BURST: u32 = 3;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const THROTTLED_FOR_AT_MOST: Duration = Duration::from_mins(2);
const OTHER_RETRIES: u32 = 2;

#[derive(Clone, Debug)]
pub struct Request {
    pub instance: InstanceId,
    /// `None` for the account's own shell preferences.
    pub document: Option<String>,
    /// CloudTrail records these, so they never hold a secret.
    pub parameters: Vec<(&'static str, String)>,
}

#[derive(Default)]
pub(crate) struct StartPace(Mutex<Option<Instant>>);

/// The right to call StartSession once, now.
pub(crate) struct Slot(());

impl StartPace {
    /// First come, first served. A caller that gives up uses no slot.
    pub async fn slot(&self) -> Slot {
        let mut used_until = self.0.lock().await;
        let begins = used_until.map_or(Instant::now(), |until| until.max(Instant::now()));
        if let Some(allowed) = begins
            .checked_sub(SPACING * (BURST - 1))
            .filter(|allowed| *allowed > Instant::now())
        {
            sleep_until(allowed).await;
        }
        *used_until = Some(begins + SPACING);
        Slot(())
    }
}

/// Why no session was started.
enum Refused {
    NotConnected(Error),
    Throttled(Error),
    Passing(Error),
    Final(Error),
}

impl Remote {
    pub async fn start_session(&self, request: &Request, wait: Wait) -> Result<Session> {
        let slot = self.shared.start_pace.slot().await;
        self.start_session_in(slot, request, wait).await
    }

    /// For a line of shell on a terminal.
    pub fn terminal_request(&self, instance: &InstanceId, line: &str) -> Request {
        let document = self
            .settings()
            .command_document
            .as_deref()
            .unwrap_or("AWS-StartInteractiveCommand");
        // In a container the agent splits the command into words, and uses no shell.
        let command = if instance.is_container() {
            format!(
                "sh -c {}",
                String::from_utf8_lossy(&crate::runner::quote(line))
            )
        } else {
            line.to_owned()
        };
        Request {
            instance: instance.clone(),
            document: Some(document.to_owned()),
            parameters: vec![("command", command)],
        }
    }

    /// Takes over a session that another program started.
    pub fn adopt_session(&self, instance: &str, ticket: Ticket) -> Session {
        let (session, ends) = Session::new(InstanceId(instance.to_owned()));
        self.shared
            .sessions
            .spawn(driver::run(self.clone(), ticket, ends));
        session
    }

    pub(crate) async fn start_session_in(
        &self,
        mut slot: Slot,
        request: &Request,
        wait: Wait,
    ) -> Result<Session> {
        let (mut failures, mut throttled_since) = (0, None);
        loop {
            match self.attempt(slot, request).await {
                Ok(session) => {
                    self.reporter.progress_done();
                    return Ok(session);
                }
                Err(Refused::NotConnected(error)) => {
                    self.await_connection(&request.instance, wait, error)
                        .await?
                }
                Err(Refused::Throttled(error)) => {
                    let waited = throttled_since.get_or_insert_with(Instant::now).elapsed();
                    if waited > THROTTLED_FOR_AT_MOST {
                        return Err(error);
                    }
                    self.reporter
                        .progress("waiting for AWS, which is throttling new sessions");
                    sleep(
                        (waited / 2)
                            .clamp(SPACING, Duration::from_secs(8))
                            .mul_f64(fastrand::f64()),
                    )
                    .await;
                }
                Err(Refused::Passing(_)) if failures < OTHER_RETRIES => failures += 1,
                Err(Refused::Passing(error) | Refused::Final(error)) => return Err(error),
            }
            slot = self.shared.start_pace.slot().await;
        }
    }

    /// The call is made by the session's own task, which ends the session if the caller has gone.
    async fn attempt(&self, _: Slot, request: &Request) -> Result<Session, Refused> {
        let interrupted = || Refused::Final(Error::new(ErrorKind::Interrupted, "interrupted"));
        if self.shared.closing.is_cancelled() {
            return Err(interrupted());
        }
        let (session, ends) = Session::new(request.instance.clone());
        let (tell, told) = oneshot::channel();
        let (remote, request) = (self.clone(), request.clone());
        self.shared.sessions.spawn(async move {
            match Box::pin(remote.call_start(&request)).await {
                Ok(ticket) => {
                    let _ = tell.send(Ok(()));
                    driver::run(remote, ticket, ends).await;
                }
                Err(refused) => drop(tell.send(Err(refused))),
            }
        });
        told.await.map_err(|_| interrupted())?.map(|()| session)
    }

    async fn call_start(&self, request: &Request) -> Result<Ticket, Refused> {
        let Request {
            instance,
            document,
            parameters,
        } = request;
        let mut call = self
            .shared
            .ssm_once
            .start_session()
            .target(instance.as_str());
        call = call
            .set_document_name(document.clone())
            .set_reason(self.settings().reason.clone());
        for (name, value) in parameters {
            call = call.parameters(*name, vec![value.clone()]);
        }
        let doing = format!("cannot start a session with {instance}");
        let unanswered = |error: Error| {
            Refused::Final(
                error
                    .context(&doing)
                    .detail("If AWS did start one, it is unused and ends at the idle timeout."),
            )
        };
        let late = || {
            Error::new(
                ErrorKind::Unreachable,
                format!("AWS did not answer in {}", duration::format(CALL_TIMEOUT)),
            )
        };
        let failure = match timeout(CALL_TIMEOUT, call.send())
            .await
            .map_err(|_| unanswered(late()))?
        {
            Ok(reply) => {
                return Ticket::new(reply.session_id, reply.token_value, reply.stream_url)
                    .ok_or_else(|| unanswered(Error::failed("AWS's reply is incomplete")));
            }
            Err(failure) => failure,
        };

        let error = explain("ssm:StartSession", &failure);
        let document = document.as_deref().unwrap_or("SSM-SessionManagerRunShell");
        Err(match (failure.code(), error.kind()) {
            (Some("TargetNotConnected"), _) => Refused::NotConnected(self.not_connected(instance)),
            (Some("InvalidDocument"), _) => Refused::Final(error.context(doing).hint(format!(
                "Check that the session document {document} exists in this region."
            ))),
            (_, ErrorKind::Denied) => Refused::Final(error.context(doing).hint(format!(
                "The policy must name both the instance and the document {document}."
            ))),
            _ if is_throttling(&failure) => Refused::Throttled(error.context(doing)),
            _ if is_expired(&failure) => {
                self.aws().forget_credentials().await;
                Refused::Passing(error)
            }
            (Some(_), ErrorKind::Unreachable) => Refused::Passing(error.context(doing)),
            (None, _) if !never_sent(&failure) => unanswered(error),
            _ => Refused::Final(error.context(doing)),
        })
    }

    fn not_connected(&self, instance: &InstanceId) -> Error {
        let summary = format!(
            "{instance} is not connected to Session Manager in {} (TargetNotConnected)",
            self.aws().region()
        );
        Error::new(ErrorKind::Unreachable, summary).with_cause(Cause::NotConnected)
            .detail("AWS says this of an instance that is booting or stopped, and also of a wrong id, region or account.")
            .hint(format!("Run `adit doctor --target {instance}`."))
    }

    /// Asking for the status does not spend the account's session starts.
    async fn await_connection(
        &self,
        instance: &InstanceId,
        wait: Wait,
        error: Error,
    ) -> Result<()> {
        loop {
            wait.pause(
                self,
                &format!("{instance} to connect to Session Manager"),
                error.clone(),
            )
            .await?;
            match self
                .shared
                .ssm
                .get_connection_status()
                .target(instance.as_str())
                .send()
                .await
            {
                Ok(reply)
                    if reply.status == Some(ConnectionStatus::NotConnected)
                        && !wait.left().is_zero() => {}
                // Without the right to ask, StartSession has to tell.
                _ => return Ok(()),
            }
        }
    }
}

impl Ticket {
    pub(super) fn new(
        session_id: Option<String>,
        token: Option<String>,
        url: Option<String>,
    ) -> Option<Self> {
        Some(Self {
            session_id: session_id?,
            token: token.filter(|token| !token.is_empty())?.into(),
            url: url?,
        })
    }
}
