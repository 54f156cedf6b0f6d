//! What a channel knows of the SSH client that opened it.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result};
use russh::server::Handle;
use tokio_util::sync::CancellationToken;

use super::provisioner::Scripts;
use crate::{Host, Login, Remote, Wait};

/// Who logged in, where to, and whether they are still there.
pub(super) struct Client {
    pub remote: Remote,
    pub wait: Duration,
    pub login: Result<Login>,
    pub scripts: Arc<Scripts>,
    pub handle: Handle,
    /// Cancelled when the client closes the channel or the connection.
    pub hung_up: CancellationToken,
}

impl Client {
    /// Returns the login's host, connected, so that a failure to get there shows at the first step.
    pub async fn host(&self) -> Result<Host> {
        let connect = async {
            let host = self
                .remote
                .host(&self.login.clone()?, Wait::new(self.wait))
                .await?;
            host.connect().await.map(|()| host)
        };
        tokio::select! {
            host = Box::pin(connect) => host,
            error = self.hang_up() => Err(error),
        }
    }

    /// Waits for the client to go, and returns the error that reports it.
    pub async fn hang_up(&self) -> Error {
        self.hung_up.cancelled().await;
        Error::new(ErrorKind::Interrupted, "the SSH client has gone")
    }
}
