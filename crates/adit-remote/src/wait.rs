//! The time that a booting instance is given.

use std::time::Duration;

use adit_core::{Error, duration};
use tokio::time::{Instant, sleep};

use crate::Remote;

const HINT: &str = "If it is still booting, give it time with --wait 5m (in Terraform, `wait`).";

/// One deadline for all the steps that reach an instance.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    start: Instant,
    /// `None` where the user has no say in it.
    length: Option<Duration>,
}

impl Wait {
    pub fn new(length: Duration) -> Self {
        Self {
            start: Instant::now(),
            length: Some(length),
        }
    }

    pub fn none() -> Self {
        Self {
            start: Instant::now(),
            length: None,
        }
    }

    pub fn left(self) -> Duration {
        self.length
            .unwrap_or_default()
            .saturating_sub(self.start.elapsed())
    }

    /// Sleeps before another attempt, or gives `error` back once the time is up.
    pub(crate) async fn pause(
        self,
        remote: &Remote,
        awaited: &str,
        error: Error,
    ) -> Result<(), Error> {
        let Some(length) = self.length else {
            return Err(error);
        };
        if length.is_zero() {
            return Err(error.hint(HINT));
        }
        if self.left().is_zero() {
            return Err(error.detail(format!("Waited {}.", duration::format(length))));
        }
        remote.reporter.progress(&format!("waiting for {awaited}"));
        let interval =
            (self.start.elapsed() / 10).clamp(Duration::from_millis(500), Duration::from_secs(3));
        remote
            .interruptible(async {
                sleep(interval.min(self.left())).await;
                Ok(())
            })
            .await
    }
}
