//! How work below the front ends speaks to the user while it is still going.

use std::sync::Arc;

use crate::Error;

/// A [`Reporter`] that several tasks can hold.
pub type SharedReporter = Arc<dyn Reporter>;

/// Receives progress and warnings from work that is under way.
///
/// The command line writes them to stderr. The provider logs them, and keeps the warnings for its
/// diagnostics.
pub trait Reporter: Send + Sync {
    /// Says what is happening or being waited for. It may be shown briefly, or not at all.
    fn progress(&self, message: &str);

    /// Says that what the last [`progress`](Self::progress) announced is over.
    fn progress_done(&self) {}

    /// Tells of a choice that was made for the user, such as which instance is used.
    fn note(&self, message: &str) {
        self.progress(message);
    }

    /// Reports something that the user should read although the work goes on.
    fn warn(&self, warning: &Error);
}

/// A [`Reporter`] that discards everything, for callers that have nobody to tell.
pub struct Silent;

impl Reporter for Silent {
    fn progress(&self, _: &str) {}

    fn warn(&self, _: &Error) {}
}
