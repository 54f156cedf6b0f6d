//! The signals that ask a process to stop.

use std::io;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::os::signals::Stop;

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` where it was ignored from the start, as under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_hangup_ignored())
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
        })
    }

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
