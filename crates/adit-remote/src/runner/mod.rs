//! Commands on an instance that has no sshd, run by `runner.sh` inside a terminal session.
//!
//! That file describes the protocol. Start at [`Host`] and [`Command`].

mod command;
mod job;
mod lines;
mod linger;
mod output;
mod pool;
mod shell;
mod start;
mod wire;

use std::future::pending;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::command::Command;
pub use self::job::never_started;
pub use self::output::{Capture, Captured};
pub(crate) use self::pool::{Lease, Pool};
pub use self::shell::quote;
pub(crate) use self::shell::without_comments;
use crate::{InstanceId, Login, Remote, Wait};

/// An instance, and the user that commands run as.
#[derive(Clone)]
pub struct Host {
    pub(crate) remote: Remote,
    instance: InstanceId,
    user: Option<String>,
    wait: Wait,
}

/// A command's three streams.
pub struct Streams<'a> {
    pub stdin: &'a mut (dyn AsyncRead + Send + Unpin),
    pub stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
    pub stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
}

impl Remote {
    /// `wait` covers finding the instance now and connecting to it later.
    pub async fn host(&self, login: &Login, wait: Wait) -> Result<Host> {
        Ok(self.host_by_id(
            self.resolve(&login.target, wait).await?,
            login.user.clone(),
            wait,
        ))
    }

    pub fn host_by_id(&self, instance: InstanceId, user: Option<String>, wait: Wait) -> Host {
        Host {
            remote: self.clone(),
            instance,
            user,
            wait,
        }
    }
}

impl Host {
    pub fn instance(&self) -> &InstanceId {
        &self.instance
    }

    pub fn with_wait(&self, wait: Wait) -> Self {
        Self {
            wait,
            ..self.clone()
        }
    }

    /// Makes sure that a session is ready for the next command.
    pub async fn connect(&self) -> Result<()> {
        self.lease().await.map(drop)
    }

    /// Ends the sessions that are kept for this instance's next command.
    pub fn disconnect(&self) {
        self.remote.shared.idle_runners.forget(&self.instance);
    }

    /// Runs the command once, and returns its exit status: 128 + n after signal n.
    ///
    /// An error with [`Effect::Unknown`] means that it may have run, or may still be running.
    pub async fn run(&self, command: &Command, streams: Streams<'_>) -> Result<u8> {
        self.run_until(command, streams, pending()).await
    }

    /// When `cancel` gives an error, the command's process group is ended and that error returned.
    pub async fn run_until(
        &self,
        command: &Command,
        streams: Streams<'_>,
        cancel: impl Future<Output = Error> + Send,
    ) -> Result<u8> {
        let mut cancel = std::pin::pin!(cancel);
        let mut lease = tokio::select! {
            lease = self.lease() => lease,
            error = &mut cancel => Err(error),
        }
        .map_err(never_started)?;
        lease.run(command, streams, cancel).await
    }
}

/// The error of a command that has run for too long, when it has.
async fn time_limit(limit: Option<Duration>) -> Error {
    let Some(limit) = limit else {
        return pending().await;
    };
    tokio::time::sleep(limit).await;
    Error::new(
        ErrorKind::TimedOut,
        format!(
            "the command did not finish within {}",
            duration::format(limit)
        ),
    )
    .hint("If it needs longer, raise the timeout.")
}
