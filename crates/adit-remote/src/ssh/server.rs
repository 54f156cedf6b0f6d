//! What all connections of one SSH server share.

use std::time::Duration;

use adit_core::{Error, Result, SecretString};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::transport::Pipe;
use crate::{Destinations, Forward, Login, Remote, Route};

pub(super) struct Server {
    pub remote: Remote,
    /// How long each instance is given to boot.
    pub wait: Duration,
    pub access: Access,
    /// Whether a client that asks for a terminal gets one.
    pub has_terminals: bool,
    pub channels: TaskTracker,
    pub closed: CancellationToken,
}

impl Server {
    pub fn new(remote: &Remote, wait: Duration, access: Access, has_terminals: bool) -> Self {
        Self {
            remote: remote.clone(),
            wait,
            access,
            has_terminals,
            channels: TaskTracker::new(),
            closed: CancellationToken::new(),
        }
    }

    /// Opens a connection for a forwarding channel. As a jump host the server is asked for an
    /// instance. For one instance, it is asked for a host beyond it.
    pub async fn dial(&self, host: &str, port: u32) -> Result<Box<dyn Pipe>> {
        let port = port
            .try_into()
            .map_err(|_| Error::usage(format!("{port} is not a port")))?;
        match &self.access {
            Access::Password(_) => {
                let route = Route::single(host.parse()?, port, self.wait);
                Forward::new(&self.remote, route)?.open().await
            }
            Access::Only(_, destinations) => destinations.open(host, port).await,
        }
    }
}

/// Who may log in, and where to.
pub(super) enum Access {
    /// Whoever has the password. The login name picks the instance.
    Password(SecretString),
    /// No password, and one instance, with what it reaches. The login name is the user, unless
    /// this names one.
    Only(Login, Destinations),
}
