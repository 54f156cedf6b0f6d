//! Commands on an instance that has no sshd, run by `posix/runner.sh` on a terminal.
//!
//! That file describes the protocol. A [`Lease`] takes a runner from the [`Pool`] or starts one,
//! and runs each command on it as a `Job`.

mod drive;
mod job;
mod lines;
mod linger;
mod orders;
mod outlet;
mod pool;
mod start;
mod wire;

use adit_core::Error;

pub(crate) use self::pool::{Lease, Pool};
use crate::transport::ProcessInput;

/// A terminal on which the runner is ready for a job.
struct Runner {
    input: Box<dyn ProcessInput>,
    lines: lines::Lines,
    orders: orders::Orders,
    /// The number of the last job.
    jobs: u64,
    has_gzip: bool,
}

/// Returns the error for a command's output that could not be written on this computer.
pub(crate) fn output_lost(error: &std::io::Error) -> Error {
    Error::caused("cannot keep the command's output", error)
}
