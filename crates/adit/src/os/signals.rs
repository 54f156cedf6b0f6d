//! The signals that ask a command to stop.

use adit_core::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::system::signals::Signals;

/// SIGINT, SIGTERM and SIGHUP, or the console's events that stand for them. From its creation on,
/// they no longer end the process by themselves.
pub struct StopSignals(Signals);

impl StopSignals {
    /// Starts to catch them.
    pub fn listen() -> Result<Self> {
        let signals = Signals::listen().map(Self);
        signals.map_err(|error| Error::caused("cannot handle signals", &error))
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
        self.0.next().await
    }
}

/// A signal that asks to stop, with its POSIX number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}
