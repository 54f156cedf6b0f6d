//! An SSH server on this computer whose commands run on instances, so that programs which only
//! speak SSH need no sshd there.

mod channel;
mod client;
mod connection;
mod input;
mod provisioner;
mod scp;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, SecretString};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::Config;
use russh::{MethodKind, MethodSet};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::DropGuard;

use self::connection::Connection;
use self::server::{Access, Server};
use crate::tunnel::Listen;
use crate::{Login, Remote};

/// An SSH server on loopback, with a host key and a password made for it. The login name picks the instance.
/// Dropping it closes the port and ends its commands.
pub struct SshFront {
    pub address: SocketAddr,
    /// As in `known_hosts`.
    pub host_key: String,
    pub password: SecretString,
    _open: DropGuard,
}

impl SshFront {
    /// Opens the port. No instance is reached until someone runs something. Each instance is given `wait` to boot.
    pub async fn open(remote: &Remote, wait: Duration) -> Result<Self> {
        let listener = Listen::default().bind().await?;
        let address = listener
            .local_addr()
            .map_err(|error| Error::caused("cannot listen", &error))?;
        let mut seed = [0; 32];
        aws_lc_rs::rand::fill(&mut seed)
            .map_err(|error| Error::caused("cannot make a host key", &error))?;
        let config = config(&seed, MethodKind::Password);
        let host_key = config.keys[0]
            .public_key()
            .to_openssh()
            .map_err(|error| Error::caused("cannot make a host key", &error))?;
        let password = SecretString::from(crate::random_hex(24));
        let server = Arc::new(Server::new(
            remote,
            wait,
            Access::Password(password.clone()),
        ));
        let open = server.closed.clone().drop_guard();
        tokio::spawn(async move {
            while let Some(accepted) = server.closed.run_until_cancelled(listener.accept()).await {
                let Ok((stream, _)) = accepted else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                tokio::spawn(serve(Arc::clone(&server), Arc::clone(&config), stream));
            }
        });
        Ok(Self {
            address,
            host_key,
            password,
            _open: open,
        })
    }
}

/// Serves one connection that only the caller's own ssh can reach, so it asks for no password.
///
/// The host key depends on the target alone, which keeps `known_hosts` quiet. It guards nothing:
/// the far end of this connection is a pipe to this very process.
pub async fn serve_one<S>(remote: &Remote, login: Login, wait: Duration, stream: S) -> Result<()>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let seed = aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        format!("adit host key {}", login.target).as_bytes(),
    );
    let config = config(
        &std::array::from_fn(|index| seed.as_ref()[index]),
        MethodKind::None,
    );
    let server = Arc::new(Server::new(remote, wait, Access::Only(login)));
    let outcome = serve(Arc::clone(&server), config, stream).await;
    server.channels.close();
    server.channels.wait().await;
    outcome
}

/// Serves one connection until it or the server ends.
async fn serve<S>(server: Arc<Server>, config: Arc<Config>, stream: S) -> Result<()>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let hung_up = server.closed.child_token();
    let _on_exit = hung_up.drop_guard_ref();
    let connection = Connection::new(Arc::clone(&server), hung_up.clone());
    let session = russh::server::run_stream(config, stream, connection).await;
    let session = session.map_err(|error| Error::caused("the peer does not speak SSH", &error))?;
    let handle = session.handle();
    match server.closed.run_until_cancelled(session).await {
        None => drop(
            handle
                .disconnect(
                    russh::Disconnect::ByApplication,
                    "adit is closing".into(),
                    String::new(),
                )
                .await,
        ),
        Some(outcome) => tracing::debug!("an SSH connection ended: {outcome:?}"),
    }
    Ok(())
}

fn config(seed: &[u8; 32], method: MethodKind) -> Arc<Config> {
    Arc::new(Config {
        keys: vec![PrivateKey::from(Ed25519Keypair::from_seed(seed))],
        methods: MethodSet::from(&[method][..]),
        // Every client first asks which methods there are, and must not be made to wait for that.
        auth_rejection_time_initial: Some(Duration::ZERO),
        auth_rejection_time: Duration::from_millis(100),
        inactivity_timeout: None,
        ..Config::default()
    })
}
