//! What a channel knows of the SSH client that opened it.

use std::sync::Arc;

use adit_core::{Error, ErrorKind, Result};
use russh::server::Handle;
use tokio_util::sync::CancellationToken;

use super::provisioner::Scripts;
use super::server::Server;
use crate::filesystem::Filesystem;
use crate::{Host, Login, Wait};

/// Who logged in, where to, and whether they are still there.
#[derive(Clone)]
pub(super) struct Client {
    pub server: Arc<Server>,
    pub login: Result<Login>,
    /// The connection's uploaded script, on a server that is there for provisioners.
    pub scripts: Option<Arc<Scripts>>,
    /// Whether it has come to such a server with the SSH library that provisioners use.
    pub is_provisioner_library: bool,
    pub handle: Handle,
    /// Cancelled when the client closes the channel or the connection.
    pub hung_up: CancellationToken,
}

impl Client {
    /// Returns the login's host. Nothing is started on it yet.
    pub async fn host(&self) -> Result<Host> {
        let login = self.login.clone()?;
        let host = self.server.remote.host(&login, Wait::new(self.server.wait));
        self.while_there(host).await
    }

    /// Runs `work` unless the client goes. The work must be safe to drop at any point.
    pub async fn while_there<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = Box::pin(work) => outcome,
            error = self.hang_up() => Err(error),
        }
    }

    /// Waits for the client to go, and returns the error that reports it.
    pub async fn hang_up(&self) -> Error {
        self.hung_up.cancelled().await;
        Error::new(ErrorKind::Interrupted, "the SSH client has gone")
    }

    /// Makes any chmod that was put off for a script which the client has not run after all.
    pub async fn settle_script(&self, files: &Filesystem) {
        if let Some(chmod) = self
            .scripts
            .as_ref()
            .and_then(|scripts| scripts.take_chmod())
            && let Err(error) = files.send(chmod).await
        {
            let warning = error.context("cannot make an upload executable");
            self.server.remote.context().warn(&warning);
        }
    }

    /// Does what [`settle_script`](Self::settle_script) does, where no files are being served.
    pub async fn settle_script_on(&self, host: &Host) {
        if self.owes_chmod()
            && let Ok(files) = Filesystem::open(host, "adit: chmod an upload".to_owned()).await
        {
            self.settle_script(&files).await;
            files.close().await;
        }
    }

    /// Returns whether a chmod has been put off.
    pub fn owes_chmod(&self) -> bool {
        self.scripts
            .as_ref()
            .is_some_and(|scripts| scripts.owes_chmod())
    }
}
