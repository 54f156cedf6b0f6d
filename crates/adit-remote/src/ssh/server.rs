//! What all connections of one SSH server share.

use std::time::Duration;

use adit_core::SecretString;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Login, Remote};

pub(super) struct Server {
    pub remote: Remote,
    /// How long each instance is given to boot.
    pub wait: Duration,
    pub access: Access,
    pub channels: TaskTracker,
    pub closed: CancellationToken,
}

impl Server {
    pub fn new(remote: &Remote, wait: Duration, access: Access) -> Self {
        Self {
            remote: remote.clone(),
            wait,
            access,
            channels: TaskTracker::new(),
            closed: CancellationToken::new(),
        }
    }
}

/// Who may log in, and where to.
pub(super) enum Access {
    /// Whoever has the password. The login name picks the instance.
    Password(SecretString),
    /// No password, and one instance. The login name is the user, unless this names one.
    Only(Login),
}
