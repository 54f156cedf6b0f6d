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
pub(crate) mod terminal;
mod wire;

use std::sync::Arc;

use adit_core::{Error, Result};

pub(crate) use self::pool::{Lease, Pool};
use crate::Command;
use crate::transport::ProcessInput;

/// A terminal on which the runner is ready for a job.
struct Runner {
    kind: Kind,
    input: Arc<dyn ProcessInput>,
    lines: lines::Lines,
    orders: orders::Orders,
    /// The number of the last job.
    jobs: u64,
    has_gzip: bool,
    /// The variables that its shell does not let anyone set.
    read_only: Vec<String>,
}

/// What a runner gives its commands for their streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Pipes,
    Terminal,
}

impl Runner {
    /// Refuses a command that its shell would fail on, where that would pass for the command's own failure.
    fn check(&self, command: &Command) -> Result<()> {
        let mut names = command.environment.iter().map(|(name, _)| name);
        match names.find(|name| self.read_only.contains(name)) {
            None => Ok(()),
            Some(name) => Err(Error::usage(format!(
                "the instance's shell keeps the variable {name} read-only"
            ))
            .hint("Give the variable another name.")),
        }
    }
}

/// Returns the error for a command's output that could not be written on this computer.
pub(crate) fn output_lost(error: &std::io::Error) -> Error {
    Error::caused("cannot keep the command's output", error)
}
