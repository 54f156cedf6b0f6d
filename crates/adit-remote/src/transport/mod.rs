//! The seam between what adit does on a machine and how it gets there.
//!
//! The cut is at the byte stream. Above it nothing knows AWS, and below it nothing knows commands
//! or files. adit-ssm implements it with Session Manager, and [`Local`] with this computer.

#[cfg(test)]
pub(crate) mod echo;
mod local;
mod route;

use std::io;
use std::sync::Arc;

use adit_core::{Error, ErrorKind, Result, text};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::local::Local;
pub use self::route::{Connections, MAX_SESSIONS, Route};
use crate::{Context, InstanceId, Target, Wait};

/// The most sessions that a container has at one time, for commands and tunnels together.
pub const MAX_CONTAINER_SESSIONS: usize = 2;

/// The way to a set of machines.
pub trait Transport: Send + Sync {
    /// Finds the one machine that `target` names.
    fn resolve<'a>(
        &'a self,
        target: &'a Target,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>>;

    /// Returns whether the machine is known to run Windows.
    fn is_windows<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool>;

    /// Returns a source of TCP connections along `route`. Nothing is started until it is used.
    fn dialer(&self, route: Route, context: Context) -> Arc<dyn Dialer>;

    /// Returns how many processes the machine runs at one time, if there is a limit.
    ///
    /// [`launcher`](Self::launcher) waits while that many run, so work that holds that many must
    /// not wait for another.
    fn max_processes(&self, _instance: &InstanceId) -> Option<usize> {
        None
    }

    /// Waits until a process may be started on the machine.
    ///
    /// This is a step of its own because starts are rationed, and a caller that gives up here
    /// has spent nothing.
    fn launcher<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>>;
}

/// Connections to one destination. What it pools for them ends when it and they are dropped.
pub trait Dialer: Send + Sync {
    /// Sets up the way ahead of any connection, which proves that it can be done.
    fn prepare(&self, wait: Wait) -> BoxFuture<'_, Result<()>>;

    /// Returns whether a connection could be opened without waiting for the machine.
    fn is_ready(&self) -> bool;

    /// Opens a connection. A destination that refuses may show only at the first read.
    fn dial(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>>;

    /// Opens a connection, and waits until the destination is known to take connections.
    fn dial_confirmed(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        self.dial()
    }

    /// Finds out whether the destination takes connections, by making an empty one if the way is
    /// ready and nothing has shown that lately.
    fn check(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Returns the machine that the newest way leads through, if there has been one.
    fn instance(&self) -> Option<InstanceId> {
        None
    }
}

/// One TCP connection from a machine.
///
/// A read gives EOF only for an orderly end. Any loss is an error, which [`pipe_error`] unwraps.
pub trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {
    /// Returns whether replies still arrive after a shutdown. If not, a shutdown delivers what was
    /// written and then ends both directions.
    fn can_half_close(&self) -> bool;
}

/// Returns adit's own error from inside a [`Pipe`]'s.
pub fn pipe_error(error: io::Error) -> Error {
    error
        .downcast()
        .unwrap_or_else(|other| Error::caused("the connection broke", &other))
}

/// The right to start one process now.
pub trait Launcher: Send {
    /// Starts the program on a terminal.
    fn spawn<'a>(
        self: Box<Self>,
        program: Terminal<'a>,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Process>>;
}

/// What is started on a terminal.
#[derive(Clone, Copy, Debug)]
pub enum Terminal<'a> {
    /// A line of shell. It may be recorded, so it holds no secret. It may be started again if the
    /// machine does not answer, so it must do nothing until it is given input.
    Line(&'a str),
    /// The shell that the machine's owners have chosen.
    DefaultShell,
    /// What a session document of this name runs. It is never started twice.
    Document(&'a str),
}

/// A program on a terminal. Dropping its output hangs up on it.
pub struct Process {
    pub input: Box<dyn ProcessInput>,
    pub output: Box<dyn ProcessOutput>,
    /// Text that the machine wants a person to read first. It is often empty.
    pub notice: String,
}

/// The keyboard of a [`Process`]. Once the process has ended its methods do nothing, and the
/// output has the reason.
pub trait ProcessInput: Send + Sync {
    /// Sends bytes, and waits while the machine is behind. If it is cancelled, none were sent.
    ///
    /// Nothing is lost on the way, but Session Manager can deliver a part twice.
    fn send(&self, data: Bytes) -> BoxFuture<'_, ()>;

    /// Sets the terminal's size.
    fn resize(&self, columns: u16, rows: u16) -> BoxFuture<'_, ()>;
}

/// The screen of a [`Process`].
pub trait ProcessOutput: Send {
    /// Waits for the next event, and is safe to cancel. An error or a close is the last.
    fn next(&mut self) -> BoxFuture<'_, Result<ProcessEvent>>;

    /// Returns whether the process is known to have ended.
    fn is_over(&self) -> bool;
}

/// Something that a [`Process`] did.
#[derive(Debug)]
pub enum ProcessEvent {
    Stdout(Bytes),
    /// Error output, from the few kinds of session that keep it apart.
    Stderr(Bytes),
    /// The exit code, from the few kinds of session that report one. The agent's is -1 after a signal.
    Exited(i32),
    /// All output has arrived. The reason is often empty.
    Closed(String),
}

/// Returns the error for a session that closed while it was still needed.
pub fn session_ended(instance: &InstanceId, reason: &str) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format!("the session with {instance} has ended"),
    )
    .detail(text::printable(reason))
}
