//! The signals that ask a command to stop.

use adit_core::{Error, Result};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// SIGINT, SIGTERM and SIGHUP. From its creation on, they no longer end the process by themselves.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` where it was ignored from the start, as under `nohup`.
    hangup: Option<Signal>,
}

impl StopSignals {
    /// Starts to catch them.
    pub fn listen() -> Result<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Error::caused("cannot handle signals", &error));
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: (!is_hangup_ignored())
                .then(|| listen(SignalKind::hangup()))
                .transpose()?,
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
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => Stop::Hangup,
        }
    }
}

#[expect(unsafe_code, reason = "only C can ask what a signal does")]
fn is_hangup_ignored() -> bool {
    // SAFETY: all zeroes are a valid sigaction, and with no new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A signal that asks to stop, with its POSIX number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}
