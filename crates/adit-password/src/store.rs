//! What the state machine asks of the secret store, which is its journal and its lock.

use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, Result, SecretString};

/// The label of the version that applications read.
pub(crate) const CURRENT: &str = "AWSCURRENT";
/// The label of the version that is being rotated in. It also serves as the lock.
pub(crate) const PENDING: &str = "AWSPENDING";
/// The label of the version that was current before.
pub(crate) const PREVIOUS: &str = "AWSPREVIOUS";
/// The label that a new version is stored under. Without any label it would become current.
pub(crate) const STAGED: &str = "ADITSTAGED";

/// Time and randomness: the system's, or a simulation's.
pub(crate) trait Clock: Sync {
    /// Returns a monotonic time, from any start.
    fn clock(&self) -> Duration;
    /// Lets `time` pass on [`clock`](Self::clock).
    fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send;
    /// Fills `bytes` with randomness that is fit for a password.
    fn random(&self, bytes: &mut [u8]);
}

/// One secret in Secrets Manager, or its simulation, with the clock that its leases run on.
///
/// Reads may be stale, so only [`move_label`](Self::move_label) decides between two runs.
pub(crate) trait SecretStore: Clock {
    /// Returns the secret's labels and AWS's time.
    fn describe_secret(&self) -> impl Future<Output = Result<Secret>> + Send;
    /// Returns a version of the secret, or `None` if it is not visible yet.
    fn read(&self, version: &str) -> impl Future<Output = Result<Option<Version>>> + Send;
    /// Adds a version under [`STAGED`]. It is safe to repeat.
    fn put(&self, version: &str, text: &SecretString) -> impl Future<Output = Result<()>> + Send;
    /// Moves a label by compare-and-swap. Returns `false` if the label was not on `from`.
    fn move_label(
        &self,
        label: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> impl Future<Output = Result<bool>> + Send;
}

/// Returns whether a call failed because it was throttled, or its service failed or could not be
/// reached, so that the same call may work later.
pub(crate) fn is_transient(error: &Error) -> bool {
    error.kind() == ErrorKind::Unreachable
}

/// Where a secret's labels are. Reading them needs no right to its value.
#[derive(Clone, Debug)]
pub(crate) struct Secret {
    pub current: Option<String>,
    pub pending: Option<String>,
    pub previous: Option<String>,
    /// The time by AWS's clock, rounded down to a second.
    pub now: SystemTime,
}

/// One version of the secret.
#[derive(Clone)]
pub(crate) struct Version {
    pub text: SecretString,
    pub created: SystemTime,
}
