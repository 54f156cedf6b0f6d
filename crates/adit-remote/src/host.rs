//! One instance, as a place to run commands.

use std::future::pending;
use std::pin::pin;

use adit_core::{Error, Result};

use crate::runner::{Lease, terminal};
use crate::transport::Process;
use crate::{Command, Context, InstanceId, Remote, Streams, TerminalSettings, Wait, never_started};

/// An instance, and the user that commands run as. [`Remote::host`] makes one.
#[derive(Clone)]
pub struct Host {
    pub(crate) remote: Remote,
    pub(crate) instance: InstanceId,
    pub(crate) user: Option<String>,
    pub(crate) wait: Wait,
}

impl Host {
    /// Returns the instance's id.
    pub fn instance(&self) -> &InstanceId {
        &self.instance
    }

    /// Returns how many commands it runs at one time, if there is a limit. Further ones wait.
    pub fn max_processes(&self) -> Option<usize> {
        self.remote.transport.max_processes(&self.instance)
    }

    /// Returns the same host with another deadline for connecting.
    pub fn with_wait(&self, wait: Wait) -> Self {
        Self {
            wait,
            ..self.clone()
        }
    }

    /// Returns the same host for clean-up, which ignores an interruption and waits for no boot.
    pub fn for_clean_up(&self) -> Self {
        Self {
            remote: self.remote.uninterrupted(),
            ..self.with_wait(Wait::none())
        }
    }

    /// Makes sure that a runner is ready for the next command.
    pub async fn connect(&self) -> Result<()> {
        Lease::new(self).await.map(drop)
    }

    /// Ends the runners that are kept for this instance's next command.
    pub fn disconnect(&self) {
        self.remote.runners.forget(&self.instance);
    }

    /// Runs the command once, and returns its exit status, which is 128 + n after signal n.
    ///
    /// An error's [`effect`](Error::effect) says whether the command ran.
    pub async fn run(&self, command: &Command, streams: Streams<'_>) -> Result<u8> {
        self.run_until(command, streams, pending()).await
    }

    /// Like [`run`](Self::run), but when `cancel` gives an error, the command and all that it has
    /// started in its session are ended, and that error is returned.
    pub async fn run_until(
        &self,
        command: &Command,
        streams: Streams<'_>,
        cancel: impl Future<Output = Error> + Send,
    ) -> Result<u8> {
        let mut cancel = pin!(cancel);
        let lease = tokio::select! {
            lease = Lease::new(self) => lease,
            error = &mut cancel => Err(error),
        };
        let mut lease = lease.map_err(never_started)?;
        lease.run(command, streams, cancel).await
    }

    /// Starts the command once, on a terminal. Its output ends with the exit code.
    ///
    /// The command's time limit is the caller's to keep: dropping the process hangs up on it.
    pub async fn run_on_terminal(
        &self,
        command: &Command,
        settings: &TerminalSettings,
    ) -> Result<Process> {
        Box::pin(terminal::start(self, command, settings)).await
    }

    /// Returns the context in which its work is reported and interrupted.
    pub fn context(&self) -> &Context {
        self.remote.context()
    }
}
