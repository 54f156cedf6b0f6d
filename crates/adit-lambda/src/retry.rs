//! The pauses between attempts at one step, and the deadline of that step.

use std::time::Duration;

use adit_core::{Backoff, Error, Reporter};
use tokio::time::{Instant, sleep};

const MIN_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// The timeout for a failure that may well be for good: a network that is down, or a role that
/// Lambda cannot assume yet.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(20);

/// Paces the attempts at one step. The caller decides which failures may be repeated.
pub(crate) struct Retry<'a> {
    /// What is waited for, as in "waiting to call f".
    step: String,
    reporter: &'a dyn Reporter,
    start: Instant,
    delays: Backoff,
}

impl<'a> Retry<'a> {
    /// Starts the clock of a step.
    pub fn new(step: String, reporter: &'a dyn Reporter) -> Self {
        Self {
            step,
            reporter,
            start: Instant::now(),
            delays: Backoff::new(MIN_DELAY, MAX_DELAY),
        }
    }

    /// Sleeps before the next attempt, or gives `error` back once the step has taken `timeout`.
    pub async fn pause(&mut self, error: Error, timeout: Duration) -> Result<(), Error> {
        self.pause_at_least(Duration::ZERO, error, timeout).await
    }

    /// Does as [`pause`](Self::pause) does, where AWS has asked for a delay of `min_delay`.
    pub async fn pause_at_least(
        &mut self,
        min_delay: Duration,
        error: Error,
        timeout: Duration,
    ) -> Result<(), Error> {
        let left = timeout.saturating_sub(self.start.elapsed());
        if left <= min_delay {
            return Err(error);
        }
        let delay = self.delays.next_delay().clamp(min_delay, left);
        // The summary is adit's own text. AWS's message, which could quote the payload, is a detail.
        tracing::info!(%error, ?delay, "trying again to {}", self.step);
        self.reporter
            .progress(&format!("waiting to {}: {error}", self.step));
        sleep(delay).await;
        Ok(())
    }
}
