//! An SSH server on this computer whose commands run on instances, so that programs which only
//! speak SSH need no sshd there.

mod channel;
mod client;
mod config;
mod connection;
mod end_of_write;
mod forward;
mod input;
mod provisioner;
mod scp;
mod server;
mod sftp;
mod terminal;
mod words;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, SecretString};
use russh::MethodKind;
use russh::server::Config;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::DropGuard;

use self::config::{config, ecdsa_key, ed25519_key};
use self::connection::Connection;
use self::server::{Access, Server};
use crate::relay::has_peer_left;
use crate::tunnel::Listen;
use crate::{Destinations, Login, Remote};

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
    ///
    /// Without `has_terminals`, a command for which the client asks for a terminal gets none, so
    /// that a prompt fails and does not hang.
    pub async fn open(remote: &Remote, wait: Duration, has_terminals: bool) -> Result<Self> {
        let listener = Listen::default().bind().await?;
        let address = listener
            .local_addr()
            .map_err(|error| Error::caused("cannot listen", &error))?;
        let mut seed = [0; 32];
        aws_lc_rs::rand::fill(&mut seed)
            .map_err(|error| Error::caused("cannot make a host key", &error))?;
        // One key only: Go's clients would choose ECDSA, and then miss the key that they were given.
        let config = config(vec![ed25519_key(&seed)], &[MethodKind::Password]);
        let host_key = config.keys[0]
            .public_key()
            .to_openssh()
            .map_err(|error| Error::caused("cannot make a host key", &error))?;
        let password = SecretString::from(crate::random_hex(24));
        let server = Arc::new(Server::new(
            remote,
            wait,
            Access::Password(password.clone()),
            has_terminals,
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
    let seed = std::array::from_fn(|index| seed.as_ref()[index]);
    // Libraries such as paramiko never ask to be let in without a key or password, so any will do.
    let methods = [
        MethodKind::None,
        MethodKind::PublicKey,
        MethodKind::Password,
    ];
    let config = config(vec![ed25519_key(&seed), ecdsa_key(&seed)?], &methods);
    let destinations = Destinations::new(remote, login.target.clone(), wait);
    let server = Arc::new(Server::new(
        remote,
        wait,
        Access::Only(login, destinations),
        true,
    ));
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
    let session = session.map_err(|error| match &error {
        russh::Error::IO(cause) if !has_peer_left(cause) => broken(cause),
        _ => Error::caused("the peer does not speak SSH", &error),
    })?;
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
        Some(Err(russh::Error::IO(error))) if !has_peer_left(&error) => {
            return Err(broken(&error));
        }
        Some(outcome) => tracing::debug!("an SSH connection ended: {outcome:?}"),
    }
    Ok(())
}

fn broken(error: &std::io::Error) -> Error {
    Error::caused("the SSH connection broke", error)
}
