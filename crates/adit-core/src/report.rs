//! How work below the front ends speaks to the user while it is still going.

use std::sync::Arc;

use crate::Error;

pub type SharedReporter = Arc<dyn Reporter>;

/// The command line writes to stderr; the provider logs, and keeps warnings for its diagnostics.
pub trait Reporter: Send + Sync {
    /// What is happening or being waited for. It may be shown briefly, or not at all.
    fn progress(&self, message: &str);

    /// What the last [`progress`](Self::progress) announced is over.
    fn progress_done(&self) {}

    /// Something that the user should read although the work goes on.
    fn warn(&self, warning: &Error);
}

/// For callers that have nobody to tell.
pub struct Silent;

impl Reporter for Silent {
    fn progress(&self, _: &str) {}

    fn warn(&self, _: &Error) {}
}
