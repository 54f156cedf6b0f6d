//! All that the state machine asks of the world: one method for each AWS call, a login, and time.

use std::time::{Duration, SystemTime};

use adit_core::{Error, Result, SecretString};

use crate::Target;

pub(crate) const CURRENT: &str = "AWSCURRENT";
pub(crate) const PENDING: &str = "AWSPENDING";

/// Reads may be stale. Only [`move_label`](Self::move_label) decides anything.
pub(crate) trait Backend: Sync {
    /// Monotonic, from any start.
    fn clock(&self) -> Duration;
    fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send;
    fn random(&self, bytes: &mut [u8]);

    fn describe_secret(&self) -> impl Future<Output = Result<Secret>> + Send;
    /// `None` if it is not visible yet.
    fn read(&self, version: &str) -> impl Future<Output = Result<Option<Version>>> + Send;
    /// Adds a version under a label of adit's own. Safe to repeat.
    fn put(&self, version: &str, text: &SecretString) -> impl Future<Output = Result<()>> + Send;
    /// A compare-and-swap: `false` if the label was not on `from`.
    fn move_label(
        &self,
        label: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> impl Future<Output = Result<bool>> + Send;

    fn describe_server(&self, target: &Target) -> impl Future<Output = Result<Server>> + Send;
    /// One attempt, given up after `limit`.
    fn send(
        &self,
        target: &Target,
        change: Change<'_>,
        limit: Duration,
    ) -> impl Future<Output = Sent> + Send;
    /// What RDS has logged of password resets since then.
    fn resets(
        &self,
        target: &Target,
        since: SystemTime,
    ) -> impl Future<Output = Result<Vec<Reset>>> + Send;

    fn can_log_in(&self) -> bool;
    /// An error means that the server gave no verdict.
    fn log_in(&self, server: &Server, password: &str) -> impl Future<Output = Result<bool>> + Send;
}

#[derive(Clone, Debug)]
pub(crate) struct Secret {
    pub current: Option<String>,
    pub pending: Option<String>,
    /// By AWS's clock, rounded down to a second.
    pub now: SystemTime,
}

#[derive(Clone)]
pub(crate) struct Version {
    pub text: SecretString,
    pub created: SystemTime,
}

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
    pub token_modified: Option<SystemTime>,
}

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// For RDS the only password. A cache keeps the old one beside it.
    Introduce { new: &'a str, old: Option<&'a str> },
    /// Makes it a cache's only password.
    Retire { keep: &'a str },
}

pub(crate) enum Sent {
    Accepted,
    /// Not applied, and worth another try.
    Busy(Error),
    /// Not applied.
    Refused(Error),
    Unknown(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Done,
    Failed(String),
}
