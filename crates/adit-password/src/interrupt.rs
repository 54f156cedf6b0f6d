//! How long a rotation goes on after Ctrl-C.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Reporter, duration};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// How long a rotation that has something at stake goes on after an interrupt.
const MAX_TIME_AFTER_INTERRUPT: Duration = Duration::from_mins(1);

/// The user's wish to stop, and what stopping at once would cost.
#[derive(Default)]
pub(crate) struct Interrupt {
    token: CancellationToken,
    stake: watch::Sender<Stake>,
}

/// What is lost if the rotation is dropped now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stake {
    #[default]
    Nothing,
    /// The next run would have to wait out this one's lease.
    Lease,
    /// The server may have a password that is not the secret's current one, and no other.
    Logins,
}

impl Interrupt {
    /// Creates one that is requested by cancelling `token`.
    pub fn new(token: CancellationToken) -> Self {
        Self {
            token,
            stake: watch::Sender::default(),
        }
    }

    /// Returns whether the user has asked to stop.
    pub fn is_requested(&self) -> bool {
        self.token.is_cancelled()
    }

    /// Returns what is at stake now.
    pub fn stake(&self) -> Stake {
        *self.stake.borrow()
    }

    /// Records what is at stake from now on.
    pub fn set_stake(&self, stake: Stake) {
        self.stake.send_replace(stake);
    }

    /// Returns when the rotation is to be dropped: after a request, once nothing is at stake or
    /// its time is up.
    pub async fn given_up(&self, reporter: &dyn Reporter) {
        self.token.cancelled().await;
        let mut stakes = self.stake.subscribe();
        let settled = async {
            let _ = stakes.wait_for(|stake| *stake != Stake::Lease).await;
            if self.stake() == Stake::Logins {
                reporter.warn(&Error::failed(format!(
                    "the password has been sent, and logins would fail if the rotation stopped now, so it goes on for up to {}",
                    duration::format(MAX_TIME_AFTER_INTERRUPT)
                )));
                let _ = stakes.wait_for(|stake| *stake == Stake::Nothing).await;
            }
        };
        let _ = tokio::time::timeout(MAX_TIME_AFTER_INTERRUPT, settled).await;
    }
}

/// Returns the error of a rotation that stopped because it was asked to.
pub(crate) fn interruption() -> Error {
    Error::new(ErrorKind::Interrupted, "the rotation was interrupted")
}
