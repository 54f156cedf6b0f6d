//! Calling a Lambda function at most once.
//!
//! Start at [`Invocation`]. A call is repeated only where AWS's answer proves that the function did
//! not start. This crate must never know of Terraform or the terminal. It is internal to adit and
//! offers no stable interface.

mod call;
mod function;
mod json;
mod ledger;
mod payload;
mod reply;
mod retry;

use std::time::Duration;

use adit_aws::Aws;
use adit_core::{Effect, Error, ErrorKind, Reporter, Result};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::call::CallError;
pub use crate::function::Function;
pub use crate::ledger::Ledger;
use crate::ledger::{Entry, State};
pub use crate::payload::Payload;
pub use crate::reply::Reply;

/// How long each step around the call may wait, unless the invocation has a timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// One call of a function.
pub struct Invocation {
    /// The function to call.
    pub function: Function,
    /// The JSON that it is given.
    pub payload: Payload,
    /// How long each step may take: using the ledger, waiting for the function to become callable,
    /// and its reply. By default the reply is given the function's own timeout, and the others five
    /// minutes.
    pub timeout: Option<Duration>,
    /// Where to record the call, so that no later run repeats it.
    pub ledger: Option<Ledger>,
}

impl Invocation {
    /// Calls the function, unless the ledger shows an earlier call.
    ///
    /// An error has [`Effect::Started`] if the function ran and failed, and [`Effect::Unknown`] if
    /// it may have run, now or in an earlier run.
    pub async fn run(
        &self,
        aws: &Aws,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Reply> {
        let span = tracing::info_span!("invocation", function = %self.function);
        let outcome = Box::pin(self.run_steps(aws, reporter, interrupted))
            .instrument(span.clone())
            .await;
        reporter.progress_done();
        outcome.map_err(|error| {
            // A function's own message may hold any secret, also one that adit was not told of.
            tracing::info!(parent: &span, kind = ?error.kind(), effect = ?error.effect(), "failed");
            self.payload.masker().mask_error(error)
        })
    }

    async fn run_steps(
        &self,
        aws: &Aws,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Reply> {
        // The ledger is there too, so that a function has one record wherever it is called from.
        let aws = &aws.in_region(self.function.region().unwrap_or(aws.region()))?;
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let entry = match &self.ledger {
            Some(ledger) => {
                let function = &self.function;
                Some(Entry::open(aws, ledger, function, timeout, reporter, interrupted).await?)
            }
            None => None,
        };
        if let Some(entry) = &entry
            && let Some(earlier) = entry.earlier_success().await?
        {
            return Ok(earlier);
        }
        let readiness = Box::pin(self.function.await_ready(aws, timeout, reporter));
        let max_run_time = unless_interrupted(interrupted, readiness)
            .await
            .map_err(not_started)?;
        if let Some(entry) = &entry
            && let Some(earlier) = entry.claim().await?
        {
            return Ok(earlier);
        }

        let outcome = Box::pin(call::invoke(
            aws,
            self,
            timeout,
            self.timeout.unwrap_or(max_run_time),
            reporter,
            interrupted,
        ))
        .await;
        if let Some(entry) = &entry {
            let recorded = match &outcome {
                Ok(reply) => entry.record(State::Succeeded, reply).await,
                Err(CallError::NotStarted(_)) => entry.release().await,
                Err(CallError::Failed(_, reply)) => entry.record(State::Failed, reply).await,
                Err(CallError::Unknown(_)) => Ok(()),
            };
            if let Err(error) = recorded {
                let consequence =
                    "the ledger still shows the call as started, which blocks another";
                reporter.warn(&error.context(consequence));
            }
        }
        outcome.map_err(|failure| match failure {
            CallError::NotStarted(error) => not_started(error),
            CallError::Failed(error, _) => error.with_effect(Effect::Started),
            CallError::Unknown(error) => error
                .with_effect(Effect::Unknown)
                .context(format!("it is unknown whether {} ran", self.function))
                .detail("The request may have arrived, so adit did not send it again.")
                .hint(self.function.log_hint()),
        })
    }
}

/// Runs a step that may be dropped at any point, until it ends or the user interrupts.
async fn unless_interrupted<T>(
    interrupted: &CancellationToken,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = interrupted.run_until_cancelled(step).await;
    outcome.unwrap_or_else(|| Err(interruption()))
}

fn interruption() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted")
}

fn not_started(error: Error) -> Error {
    error.detail("The function was not started.")
}
