//! Calling a Lambda function at most once.
//!
//! Start at [`Invocation`]. A call is repeated only where AWS's answer proves that the function did
//! not start. This crate must never know of Terraform or the terminal. It is internal to adit and
//! offers no stable interface.

mod call;
mod function;
mod ledger;
mod payload;

use std::time::Duration;

use adit_aws::Aws;
use adit_core::{Effect, Error, ErrorKind, Reporter, Result};
use tokio_util::sync::CancellationToken;

use crate::call::Failure;
pub use crate::function::Function;
pub use crate::ledger::Ledger;
use crate::ledger::{Book, State};
pub use crate::payload::Payload;

/// How long a function is given to become callable, unless the invocation has a timeout.
const USUAL_PATIENCE: Duration = Duration::from_mins(5);

pub struct Invocation {
    pub function: Function,
    pub payload: Payload,
    /// For the function to become callable, and again for its reply. By default the reply is given
    /// the function's own timeout.
    pub timeout: Option<Duration>,
    /// Makes it at most once across runs, too.
    pub ledger: Option<Ledger>,
}

#[derive(Debug, Default)]
pub struct Reply {
    /// `None` if the ledger shows that an earlier run made the call.
    pub result: Option<String>,
    pub executed_version: Option<String>,
    pub request_id: Option<String>,
}

impl Invocation {
    /// An error with [`Effect::Unknown`] means that the function may have run.
    pub async fn run(
        &self,
        aws: &Aws,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Reply> {
        let outcome = Box::pin(self.attempt(aws, reporter, interrupted)).await;
        reporter.progress_done();
        outcome.map_err(|error| self.payload.masker().mask_error(error))
    }

    async fn attempt(
        &self,
        aws: &Aws,
        reporter: &dyn Reporter,
        interrupted: &CancellationToken,
    ) -> Result<Reply> {
        let book = match &self.ledger {
            Some(ledger) => Some(Book::open(aws, ledger, &self.function).await?),
            None => None,
        };
        if let Some(book) = &book
            && let Some(earlier) = book.earlier_success(reporter).await?
        {
            return Ok(earlier);
        }
        let patience = self.timeout.unwrap_or(USUAL_PATIENCE);
        let ready = interrupted
            .run_until_cancelled(Box::pin(self.function.await_ready(aws, patience, reporter)))
            .await;
        let own_limit = ready
            .unwrap_or_else(|| Err(interruption()))
            .map_err(not_started)?;
        if let Some(book) = &book
            && let Some(earlier) = book.claim(reporter).await?
        {
            return Ok(earlier);
        }

        let outcome = Box::pin(call::invoke(
            aws,
            self,
            patience,
            self.timeout.unwrap_or(own_limit),
            reporter,
            interrupted,
        ))
        .await;
        if let Some(book) = &book {
            let recorded = match &outcome {
                Ok(reply) => book.record(State::Succeeded, reply).await,
                Err(Failure::NotStarted(_)) => book.release().await,
                Err(Failure::Failed(_, reply)) => book.record(State::Failed, reply).await,
                Err(Failure::Unknown(_)) => Ok(()),
            };
            if let Err(error) = recorded {
                reporter.warn(
                    &error.context(
                        "the ledger still shows the call as started, which blocks another",
                    ),
                );
            }
        }
        outcome.map_err(|failure| match failure {
            Failure::NotStarted(error) => not_started(error),
            Failure::Failed(error, _) => error.with_effect(Effect::Started),
            Failure::Unknown(error) => error
                .with_effect(Effect::Unknown)
                .context(format!("it is unknown whether {} ran", self.function))
                .detail("The request may have arrived, so adit did not send it again.")
                .hint(self.function.log_hint()),
        })
    }
}

fn interruption() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted")
}

fn not_started(error: Error) -> Error {
    error.detail("The function was not started.")
}
