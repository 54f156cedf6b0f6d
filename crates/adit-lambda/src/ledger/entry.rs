//! Reading and writing one invocation's record.
//!
//! Parameter Store takes about three writes a second from a whole account, so every step here waits
//! out throttling. A repeat never lets a second call through: the claim only creates, a record is
//! overwritten only by its owner, and a delete is repeated only after a refusal.

use std::time::{Duration, SystemTime};

use adit_aws::{Aws, Service, explain, is_throttling, never_sent};
use adit_core::{Effect, Error, ErrorKind, Reporter, Result};
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::operation::put_parameter::builders::PutParameterFluentBuilder;
use aws_sdk_ssm::types::ParameterType;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{FORMAT, Ledger, Record, State};
use crate::retry::{Retry, SHORT_TIMEOUT};
use crate::{Function, Reply, interruption, not_started, unless_interrupted};

/// How long one request may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// The least time that a step is given, since another run's record takes a moment to become visible.
const MIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a write goes on after an interrupt. Stopping at once could leave a record that blocks
/// the next run.
const MAX_TIME_AFTER_INTERRUPT: Duration = Duration::from_secs(10);

/// One invocation's parameter in the ledger.
pub(crate) struct Entry<'a> {
    /// A client without retries, so that each failure speaks of one request.
    ssm: aws_sdk_ssm::Client,
    parameter: String,
    function: &'a Function,
    /// The record with which this run claims the call.
    own: Record,
    /// How long each step may take.
    timeout: Duration,
    reporter: &'a dyn Reporter,
    interrupted: &'a CancellationToken,
}

impl<'a> Entry<'a> {
    /// Works out the parameter's name, without reading or writing it.
    pub async fn open(
        aws: &Aws,
        ledger: &Ledger,
        function: &'a Function,
        timeout: Duration,
        reporter: &'a dyn Reporter,
        interrupted: &'a CancellationToken,
    ) -> Result<Self> {
        // A function has one key, whether it is given by name or by ARN.
        let other_account = match function.account() {
            Some(account) if account != aws.identity().await?.account => Some(account),
            _ => None,
        };
        let own = Record {
            format: FORMAT,
            state: State::Started,
            nonce: uuid::Uuid::new_v4().to_string(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            request_id: None,
            executed_version: None,
        };
        Ok(Self {
            ssm: aws_sdk_ssm::Client::new(&aws.config_without_retries(Service::Ssm)),
            parameter: ledger.parameter(function, other_account),
            function,
            own,
            timeout: timeout.max(MIN_TIMEOUT),
            reporter,
            interrupted,
        })
    }

    /// Returns the reply of an earlier call that succeeded, or `None` if there is no record. Any
    /// other record is an error.
    pub async fn earlier_success(&self) -> Result<Option<Reply>> {
        let mut retry = Retry::new("read the ledger".to_owned(), self.reporter);
        let stored = unless_interrupted(self.interrupted, self.read(&mut retry))
            .await
            .map_err(not_started)?;
        match stored {
            Some(text) => self.interpret(&text),
            None => Ok(None),
        }
    }

    /// Writes this run's record and returns `None`, after which the call may be made. If another
    /// run was quicker, the result is that of [`Self::earlier_success`].
    pub async fn claim(&self) -> Result<Option<Reply>> {
        let mut may_be_written = false;
        let created = self
            .despite_interrupt(self.create(&mut may_be_written))
            .await;
        match created {
            Ok(Some(text)) => self.interpret(&text),
            Ok(None) => {
                tracing::info!(parameter = self.parameter, "claimed the call in the ledger");
                Ok(None)
            }
            Err(error) if may_be_written => Err(not_started(error)
                .detail("The ledger may show the call as started, which would block another.")
                .hint(self.how_to_allow())),
            Err(error) => Err(not_started(error)),
        }
    }

    /// Creates the parameter, or returns the value that it already has. That value is this run's
    /// own if the reply to an earlier attempt was lost.
    async fn create(&self, may_be_written: &mut bool) -> Result<Option<String>> {
        let mut retry = Retry::new("write the ledger".to_owned(), self.reporter);
        loop {
            let was_in_doubt = std::mem::replace(may_be_written, true);
            let Err(failure) = send("ssm:PutParameter", self.put(&self.own).send()).await else {
                return Ok(None);
            };
            *may_be_written = was_in_doubt || failure.reason == Reason::Unknown;
            if failure.reason == Reason::Refused && !*may_be_written {
                return Err(self.cannot("write", failure.error));
            }
            // Reads are eventually consistent, so finding nothing only means another attempt.
            if (failure.reason == Reason::Exists || *may_be_written)
                && let Some(text) = self.read(&mut retry).await?
            {
                return Ok(Some(text));
            }
            let retry_timeout = self.timeout_before_call(failure.reason);
            let pause = retry.pause(self.cannot("write", failure.error), retry_timeout);
            if *may_be_written {
                pause.await?;
            } else {
                unless_interrupted(self.interrupted, pause).await?;
            }
        }
    }

    /// Overwrites this run's record with the outcome of its call.
    pub async fn record(&self, state: State, reply: &Reply) -> Result<()> {
        let record = Record {
            state,
            request_id: reply.request_id.clone(),
            executed_version: reply.executed_version.clone(),
            ..self.own.clone()
        };
        let mut retry = Retry::new("record the outcome".to_owned(), self.reporter);
        self.despite_interrupt(async {
            let overwrite = || self.put(&record).overwrite(true).send();
            while let Err(failure) = send("ssm:PutParameter", overwrite()).await {
                if failure.reason == Reason::Refused {
                    return Err(failure.error);
                }
                retry.pause(failure.error, self.timeout).await?;
            }
            tracing::info!(?state, "recorded the outcome in the ledger");
            Ok(())
        })
        .await
    }

    /// Deletes this run's record, which is right only if the function is proved not to have started.
    pub async fn release(&self) -> Result<()> {
        let mut retry = Retry::new("remove the record".to_owned(), self.reporter);
        self.despite_interrupt(async {
            let delete = || self.ssm.delete_parameter().name(&self.parameter).send();
            while let Err(failure) = send("ssm:DeleteParameter", delete()).await {
                // If this delete may have worked, another could remove the next run's record.
                if !matches!(failure.reason, Reason::Throttled | Reason::NoConnection) {
                    return Err(failure.error);
                }
                retry.pause(failure.error, self.timeout).await?;
            }
            tracing::info!("removed the record from the ledger");
            Ok(())
        })
        .await
        .map_err(|error| error.hint(self.how_to_allow()))
    }

    /// Returns the parameter's value, or `None` if it does not exist or is not visible yet.
    async fn read(&self, retry: &mut Retry<'_>) -> Result<Option<String>> {
        loop {
            let request = self.ssm.get_parameter().name(&self.parameter);
            let failure = match send("ssm:GetParameter", request.send()).await {
                Ok(reply) => return Ok(reply.parameter.and_then(|parameter| parameter.value)),
                Err(failure) if failure.reason == Reason::NotFound => return Ok(None),
                Err(failure) => failure,
            };
            let retry_timeout = self.timeout_before_call(failure.reason);
            retry
                .pause(self.cannot("read", failure.error), retry_timeout)
                .await?;
        }
    }

    fn put(&self, record: &Record) -> PutParameterFluentBuilder {
        self.ssm
            .put_parameter()
            .name(&self.parameter)
            .r#type(ParameterType::String)
            .value(serde_json::json!(record).to_string())
    }

    /// Returns for how long a failure is retried while the function has not been called.
    fn timeout_before_call(&self, reason: Reason) -> Duration {
        match reason {
            Reason::Throttled | Reason::Unknown | Reason::Exists => self.timeout,
            Reason::NoConnection => self.timeout.min(SHORT_TIMEOUT),
            Reason::Refused | Reason::NotFound => Duration::ZERO,
        }
    }

    /// Runs a write until it ends, or until [`MAX_TIME_AFTER_INTERRUPT`] after an interrupt.
    async fn despite_interrupt<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let given_up = async {
            self.interrupted.cancelled().await;
            sleep(MAX_TIME_AFTER_INTERRUPT).await;
        };
        tokio::select! {
            outcome = Box::pin(write) => outcome,
            () = given_up => Err(interruption()),
        }
    }

    /// Turns a stored record into `None` if it is this run's, the reply of an earlier success, or
    /// the error that blocks the call.
    fn interpret(&self, text: &str) -> Result<Option<Reply>> {
        let Self {
            function,
            parameter,
            ..
        } = self;
        let blocked = |what: String| {
            Error::failed(format!(
                "{function} was not called: the ledger shows {what}"
            ))
            .hint(function.log_hint())
            .hint(self.how_to_allow())
        };
        let record = serde_json::from_str::<Record>(text).ok();
        let Some(record) = record.filter(|record| record.format == FORMAT) else {
            return Err(blocked(format!(
                "a record in {parameter} that this version of adit cannot read"
            )));
        };
        let is_own = record.nonce == self.own.nonce;
        tracing::info!(parameter, state = ?record.state, is_own, "the ledger has a record");
        if is_own {
            return Ok(None);
        }
        let started = record.started;
        match record.state {
            State::Succeeded => {
                let note = Error::failed(format!(
                    "{function} was not called: the ledger shows a successful call at {started}"
                ));
                self.reporter.warn(&note.hint(self.how_to_allow()));
                Ok(Some(Reply {
                    result: None,
                    log: String::new(),
                    executed_version: record.executed_version,
                    request_id: record.request_id,
                }))
            }
            State::Failed => Err(blocked(format!("a call at {started} that failed"))),
            State::Started => {
                let error = blocked(format!("a call at {started} whose outcome is unknown"));
                Err(error.with_effect(Effect::Unknown))
            }
        }
    }

    fn cannot(&self, verb: &str, error: Error) -> Error {
        error.context(format!("cannot {verb} the ledger {}", self.parameter))
    }

    fn how_to_allow(&self) -> String {
        format!(
            "To allow another call, change the triggers, or run: aws ssm delete-parameter --name {}{}",
            self.parameter,
            self.function.region_flag()
        )
    }
}

/// A request to Parameter Store that failed.
struct RequestError {
    reason: Reason,
    error: Error,
}

/// Why a request failed. In every case but the last, it was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    /// The parameter exists already.
    Exists,
    /// The parameter does not exist.
    NotFound,
    /// The account's quota is used up, or another write to the parameter is under way.
    Throttled,
    /// AWS could not be reached.
    NoConnection,
    /// Anything else that would happen again, such as a missing permission.
    Refused,
    /// AWS failed, or its reply was lost.
    Unknown,
}

/// Waits for the reply to one request, and says why if it failed.
async fn send<T, E>(
    action: &str,
    request: impl Future<Output = Result<T, SdkError<E>>>,
) -> Result<T, RequestError>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let failure = match timeout(REQUEST_TIMEOUT, Box::pin(request)).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(failure)) => failure,
        Err(_) => {
            return Err(RequestError {
                reason: Reason::Unknown,
                error: Error::new(
                    ErrorKind::Unreachable,
                    format!("AWS did not answer {action}"),
                ),
            });
        }
    };
    let error = explain(action, &failure);
    let reason = match failure.code() {
        Some("ParameterAlreadyExists") => Reason::Exists,
        Some("ParameterNotFound") => Reason::NotFound,
        Some("TooManyUpdates") => Reason::Throttled,
        _ if is_throttling(&failure) => Reason::Throttled,
        _ if error.kind() != ErrorKind::Unreachable => Reason::Refused,
        _ if never_sent(&failure) => Reason::NoConnection,
        _ => Reason::Unknown,
    };
    tracing::debug!(action, ?reason, "a request to Parameter Store failed");
    Err(RequestError { reason, error })
}
