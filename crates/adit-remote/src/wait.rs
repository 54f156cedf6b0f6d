//! The time that a booting instance is given.

use std::time::Duration;

use adit_core::{Backoff, Cause, Error, Result, duration};
use tokio::time::{Instant, sleep};

use crate::Context;

const MIN_PAUSE: Duration = Duration::from_millis(400);
const MAX_PAUSE: Duration = Duration::from_secs(3);

/// One deadline for all the steps that reach an instance.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    start: Instant,
    /// `None` where the user has no say in it.
    length: Option<Duration>,
}

impl Wait {
    /// Starts the time that the user has allowed.
    pub fn new(length: Duration) -> Self {
        Self {
            start: Instant::now(),
            length: Some(length),
        }
    }

    /// Allows one attempt. Unlike a wait of zero, its errors do not advise a longer one.
    pub fn none() -> Self {
        Self {
            start: Instant::now(),
            length: None,
        }
    }

    /// Returns the same wait, ended early if it is longer than `limit`.
    pub fn at_most(self, limit: Duration) -> Self {
        Self {
            length: self.length.map(|length| length.min(limit)),
            ..self
        }
    }

    /// Returns the time that remains.
    pub fn left(self) -> Duration {
        let length = self.length.unwrap_or_default();
        length.saturating_sub(self.start.elapsed())
    }

    /// Returns the pauses for one loop of attempts within this wait.
    pub fn retries(self, context: &Context) -> Retries<'_> {
        Retries {
            wait: self,
            context,
            backoff: Backoff::new(MIN_PAUSE, MAX_PAUSE),
        }
    }
}

/// The pauses between attempts, which end when their [`Wait`] does.
pub struct Retries<'a> {
    wait: Wait,
    context: &'a Context,
    backoff: Backoff,
}

impl Retries<'_> {
    /// Sleeps before another attempt, or gives `error` back once the time is up.
    pub async fn pause(&mut self, awaited: &str, error: Error) -> Result<()> {
        let left = self.wait.left();
        if left.is_zero() {
            return Err(self.give_up(error));
        }
        tracing::debug!("trying again: {error}");
        self.context.progress(&format!("waiting for {awaited}"));
        let delay = self.backoff.next_delay().min(left);
        let pause = async {
            sleep(delay).await;
            Ok(())
        };
        self.context.interruptible(pause).await
    }

    /// Returns whether the time is up, so that the next attempt is the last.
    pub fn is_last(&self) -> bool {
        self.wait.left().is_zero()
    }

    fn give_up(&self, error: Error) -> Error {
        let Some(length) = self.wait.length else {
            return error;
        };
        if length.is_zero() {
            let hint = match error.cause() {
                Some(Cause::NoAnswer) => "To keep trying, give --wait 10m (in Terraform, `wait`).",
                _ => "If it is still booting, give it time with --wait 10m (in Terraform, `wait`).",
            };
            return error.hint(hint);
        }
        let error = error.detail(format!("Waited {}.", duration::format(length)));
        if error.cause() != Some(Cause::NotConnected) {
            return error;
        }
        error.hint(
            "An agent whose first call fails sleeps for 5 minutes or more. If the same apply creates the \
             instance's route, endpoints or role policy, name them in the instance's depends_on.",
        )
    }
}
