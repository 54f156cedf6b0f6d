//! The signals that ask a command to stop.

use adit_core::{Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// SIGINT, SIGTERM and SIGHUP. From its creation on, they no longer end the process by themselves.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl StopSignals {
    /// Starts to catch them.
    pub fn listen() -> Result<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Error::caused("cannot handle signals", &error));
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: listen(SignalKind::hangup())?,
        })
    }

    /// Returns a token that the first of them cancels.
    pub fn into_token(mut self) -> CancellationToken {
        let token = CancellationToken::new();
        let guard = token.clone().drop_guard();
        tokio::spawn(async move {
            self.next().await;
            drop(guard);
        });
        token
    }

    /// Waits for one of them.
    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.interrupt.recv() => Stop::Interrupt,
            _ = self.terminate.recv() => Stop::Terminate,
            _ = self.hangup.recv() => Stop::Hangup,
        }
    }
}

/// A signal that asks to stop, with its POSIX number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}
