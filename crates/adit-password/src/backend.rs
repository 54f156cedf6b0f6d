//! All that the state machine asks of the world: one method for each AWS call, a login, and time.

use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, Result, SecretString};

use crate::Target;

/// The label of the version that applications read.
pub(crate) const CURRENT: &str = "AWSCURRENT";
/// The label of the version that is being rotated in. It also serves as the lock.
pub(crate) const PENDING: &str = "AWSPENDING";

/// The world outside the state machine: AWS, or its simulation.
///
/// Reads may be stale, so only [`move_label`](Self::move_label) decides between two runs.
pub(crate) trait Backend: Sync {
    /// Returns a monotonic time, from any start.
    fn clock(&self) -> Duration;
    /// Lets `time` pass on [`clock`](Self::clock).
    fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send;
    /// Fills `bytes` with randomness that is fit for a password.
    fn random(&self, bytes: &mut [u8]);

    /// Returns the secret's labels and AWS's time.
    fn describe_secret(&self) -> impl Future<Output = Result<Secret>> + Send;
    /// Returns a version of the secret, or `None` if it is not visible yet.
    fn read(&self, version: &str) -> impl Future<Output = Result<Option<Version>>> + Send;
    /// Adds a version under a label of adit's own. It is safe to repeat.
    fn put(&self, version: &str, text: &SecretString) -> impl Future<Output = Result<()>> + Send;
    /// Moves a label by compare-and-swap. Returns `false` if the label was not on `from`.
    fn move_label(
        &self,
        label: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Returns the server's state. One whose password cannot be changed is an error.
    fn describe_server(&self, target: &Target) -> impl Future<Output = Result<Server>> + Send;
    /// Makes one attempt to change the server's password, and gives it up after `timeout`.
    fn send(
        &self,
        target: &Target,
        change: Change<'_>,
        timeout: Duration,
    ) -> impl Future<Output = SendOutcome> + Send;
    /// Returns the password resets that RDS has logged from `since` on.
    fn resets(
        &self,
        target: &Target,
        since: SystemTime,
    ) -> impl Future<Output = Result<Vec<Reset>>> + Send;

    /// Returns whether the user gave a way to reach the server.
    fn can_log_in(&self) -> bool;
    /// Returns whether the server accepts the password. An error means that it gave no verdict.
    fn log_in(&self, server: &Server, password: &str) -> impl Future<Output = Result<bool>> + Send;
}

/// Returns whether a call failed because AWS throttled it, failed or could not be reached, so that
/// the same call may work later.
pub(crate) fn is_transient(error: &Error) -> bool {
    error.kind() == ErrorKind::Unreachable
}

/// Where a secret's labels are. Reading them needs no right to its value.
#[derive(Clone, Debug)]
pub(crate) struct Secret {
    pub current: Option<String>,
    pub pending: Option<String>,
    /// The time by AWS's clock, rounded down to a second.
    pub now: SystemTime,
}

/// One version of the secret.
#[derive(Clone)]
pub(crate) struct Version {
    pub text: SecretString,
    pub created: SystemTime,
}

/// What AWS says of a database or a cache.
#[derive(Clone, Debug, Default)]
pub(crate) struct Server {
    pub engine: String,
    pub user: Option<String>,
    pub address: Option<(String, u16)>,
    pub status: String,
    /// Whether it is in a state that takes a new password.
    pub is_usable: bool,
    /// Whether a password change has been accepted and not yet applied.
    pub is_changing: bool,
    /// When a replication group's AUTH token was last changed.
    pub token_modified: Option<SystemTime>,
}

/// A change of the server's passwords.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// Sets a new password. For RDS it is the only one, and a cache keeps the old one beside it.
    Introduce { new: &'a str, old: Option<&'a str> },
    /// Makes this a cache's only password.
    Retire { keep: &'a str },
}

/// What the reply to a [`Change`] proves.
pub(crate) enum SendOutcome {
    /// AWS accepted it, and may yet reject it when it applies it.
    Accepted,
    /// It was not applied, and is worth another try.
    Busy(Error),
    /// It was not applied, and would be refused again.
    Refused(Error),
    /// It may have been applied.
    Unknown(Error),
}

/// An event in which RDS reports the result of a password reset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Done,
    Failed(String),
}
