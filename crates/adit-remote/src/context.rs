//! Who is told about a piece of work, and what can stop it.

use adit_core::{Error, ErrorKind, Result, SharedReporter};
use tokio_util::sync::CancellationToken;

/// The caller's side of any work: its reporter, and whether the user has asked to stop.
#[derive(Clone)]
pub struct Context {
    reporter: SharedReporter,
    interrupted: CancellationToken,
}

impl Context {
    /// Creates a context that has not been interrupted.
    pub fn new(reporter: SharedReporter) -> Self {
        Self {
            reporter,
            interrupted: CancellationToken::new(),
        }
    }

    /// Returns a context with another reporter, which is interrupted together with this one.
    pub fn reporting_to(&self, reporter: SharedReporter) -> Self {
        Self {
            reporter,
            interrupted: self.interrupted.clone(),
        }
    }

    /// Returns a context that an interruption of this one does not reach. Tunnels and clean-up
    /// need that, because they must go on while an interrupted run finishes.
    pub fn uninterrupted(&self) -> Self {
        Self::new(self.reporter.clone())
    }

    /// Makes waits, commands and copies end soon, tidily and with an error.
    pub fn interrupt(&self) {
        self.interrupted.cancel();
    }

    /// Returns whether the user has asked to stop.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.is_cancelled()
    }

    /// Waits for an interruption, and returns the error that reports it.
    pub async fn interruption(&self) -> Error {
        self.interrupted.cancelled().await;
        Error::new(ErrorKind::Interrupted, "interrupted")
    }

    /// Runs `work` unless it is interrupted. The work must be safe to drop at any point.
    pub async fn interruptible<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.interruption() => Err(error),
            outcome = Box::pin(work) => outcome,
        }
    }

    /// Tells the user what is being waited for.
    pub fn progress(&self, message: &str) {
        self.reporter.progress(message);
    }

    /// Tells the user that the last wait is over.
    pub fn progress_done(&self) {
        self.reporter.progress_done();
    }

    /// Tells the user of a choice that was made for them.
    pub fn note(&self, message: &str) {
        self.reporter.note(message);
    }

    /// Shows a warning while the work goes on.
    pub fn warn(&self, warning: &Error) {
        self.reporter.warn(warning);
    }
}
