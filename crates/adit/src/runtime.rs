//! The async runtime that every front end runs on.

use adit_core::{Error, Result};

/// Runs `work` to its end on this thread. One is enough, since a session moves under a megabyte a second.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::caused("cannot start", &error))?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may be blocked on stdin for ever.
    runtime.shutdown_background();
    outcome
}
