//! Waiting: for a change to show, and for AWS to recover. Every wait ends at the rotation's timeout.

use std::time::Duration;

use adit_core::{Backoff, Error, ErrorKind, Result, duration};

use super::Machine;
use crate::server::Server;
use crate::store::{Secret, SecretStore, is_transient};

/// The shortest time between two polls of a server. RDS throttles each account as a whole.
pub(super) const MIN_POLL_DELAY: Duration = Duration::from_secs(2);
/// The longest time between two polls. Logins fail until a poll has seen the change, so it is short.
const MAX_POLL_DELAY: Duration = Duration::from_secs(8);
/// How long a call is retried while no rotation is pending. Nothing is at stake then, and an
/// endpoint that cannot be reached at all should not take the whole timeout to report.
const MAX_OUTAGE_BEFORE_CLAIM: Duration = Duration::from_secs(30);

/// Returns the delays between polls, and between the attempts at a call that failed.
pub(super) fn poll_delays() -> Backoff {
    Backoff::new(MIN_POLL_DELAY, MAX_POLL_DELAY)
}

impl<W: SecretStore, S: Server> Machine<'_, W, S> {
    /// Makes a call, and repeats it while AWS throttles, fails or cannot be reached. The call must
    /// be safe to repeat, which all are but [`Server::send`].
    pub(super) async fn retry<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let start = self.store.clock();
        let mut delays = poll_delays();
        loop {
            let error = match call().await {
                Err(error) if is_transient(&error) => error,
                outcome => return outcome,
            };
            if !self.is_pending && self.elapsed_since(start) >= MAX_OUTAGE_BEFORE_CLAIM {
                return Err(error);
            }
            self.pause_after(&error, delays.next_delay()).await?;
        }
    }

    /// Describes the secret, waiting out an outage.
    pub(super) async fn describe_secret(&self) -> Result<Secret> {
        self.retry(|| self.store.describe_secret()).await
    }

    /// Moves a label by compare-and-swap, waiting out an outage. It also gives `false` if an
    /// earlier attempt, whose reply was lost, had moved the label.
    pub(super) async fn move_label(
        &self,
        label: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<bool> {
        let is_moved = self
            .retry(|| self.store.move_label(label, from, to))
            .await?;
        tracing::debug!(label, from, to, is_moved, "asked to move a label");
        Ok(is_moved)
    }

    /// Sleeps after a call has failed for a reason that may pass. At the timeout it fails instead,
    /// and gives that reason.
    pub(super) async fn pause_after(&self, error: &Error, delay: Duration) -> Result<()> {
        let error = self.masker.mask_error(error.clone());
        self.pause("AWS to recover", delay)
            .await
            .map_err(|timed_out| timed_out.detail(format!("{error:#}")))?;
        tracing::info!(%error, ?delay, "trying again");
        Ok(())
    }

    /// Sleeps until the next poll of the server is due, or fails if the timeout has passed.
    pub(super) async fn pause_until_next_poll(&mut self, awaited: &str) -> Result<()> {
        let delay = self.poll_delays.next_delay();
        self.pause(awaited, delay).await
    }

    /// Sleeps until `time` has passed since the clock read `since`, or fails at the timeout.
    pub(super) async fn pause_until(
        &self,
        awaited: &str,
        since: Duration,
        time: Duration,
    ) -> Result<()> {
        loop {
            let left = time.saturating_sub(self.elapsed_since(since));
            if left.is_zero() {
                return Ok(());
            }
            self.pause(awaited, left.min(MIN_POLL_DELAY)).await?;
        }
    }

    /// Says what is awaited and sleeps, or fails if the timeout has passed.
    pub(super) async fn pause(&self, awaited: &str, delay: Duration) -> Result<()> {
        if self.time_left().is_zero() {
            let summary = format!(
                "gave up waiting for {awaited} after {}",
                duration::format(self.rotation.timeout)
            );
            return Err(Error::new(ErrorKind::TimedOut, summary).hint(crate::RUN_AGAIN));
        }
        tracing::debug!(?delay, "waiting for {awaited}");
        self.reporter.progress(&format!("waiting for {awaited}"));
        self.store.sleep(delay).await;
        Ok(())
    }

    /// Returns how much of the rotation's timeout is left.
    pub(super) fn time_left(&self) -> Duration {
        let elapsed = self.elapsed_since(self.started);
        self.rotation.timeout.saturating_sub(elapsed)
    }

    /// Returns the time since an earlier reading of the clock.
    pub(super) fn elapsed_since(&self, earlier: Duration) -> Duration {
        self.store.clock().saturating_sub(earlier)
    }
}
