//! The stand-in's local port or socket.

use std::sync::Arc;

use adit_core::{Cause, Error, Reporter, Result};
use adit_remote::forward::{Connection, Mux};
use adit_remote::session::{Established, PortMode, Session};
use adit_remote::tunnel::{self, Listen};
use tokio::net::{TcpListener, UnixListener};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::cli::console::Console;

/// Like the official plugin, and unlike `adit tunnel`, this lets every local user connect.
pub(super) async fn forward(
    session: Session,
    mode: PortMode,
    established: &Established,
    destination: String,
    id: &str,
    console: &Arc<Console>,
) -> Result<String> {
    let (listener, _socket_file) = listen(established, id, console).await?;
    crate::platform::allow_many_connections();
    console.data("Waiting for connections...")?;
    let PortMode::Mux { needs_keepalive } = mode else {
        let peer = accept(&listener).await?;
        return carry(Connection::whole(session, destination), peer)
            .await
            .map(|()| String::new());
    };
    let mux = Mux::new(session, needs_keepalive, destination);
    let mut is_first = true;
    loop {
        let peer = tokio::select! {
            peer = accept(&listener) => peer?,
            end = mux.ended() => return Ok(end.details().join(" ")),
        };
        if std::mem::take(&mut is_first) {
            console.data(format!("\nConnection accepted for session [{id}]"))?;
        }
        let (connection, console) = (Arc::clone(&mux).open().await?, Arc::clone(console));
        tokio::spawn(async move {
            carry(connection, peer)
                .await
                .inspect_err(|error| console.warn(error))
        });
    }
}

type Listener = Either<TcpListener, UnixListener>;
type Peer = Either<tokio::net::TcpStream, tokio::net::UnixStream>;

async fn listen(
    established: &Established,
    id: &str,
    console: &Console,
) -> Result<(Listener, Option<tempfile::TempPath>)> {
    let refuse = |error: std::io::Error| {
        Error::caused("cannot listen", &error).with_cause(Cause::CannotListen)
    };
    if let Some(path) = established
        .property("localUnixSocket")
        .filter(|_| established.property("localConnectionType") == Some("unix"))
    {
        let listener = UnixListener::bind(path).map_err(refuse)?;
        console.data(format!("Unix socket {path} opened for sessionId {id}."))?;
        return Ok((
            Either::Right(listener),
            tempfile::TempPath::try_from_path(path).ok(),
        ));
    }
    let port = established
        .property("localPortNumber")
        .and_then(|port| port.parse().ok())
        .unwrap_or(0);
    let listener = Listen {
        port,
        ..Listen::default()
    }
    .bind()
    .await?;
    console.data(format!(
        "Port {} opened for sessionId {id}.",
        listener.local_addr().map_err(refuse)?.port()
    ))?;
    Ok((Either::Left(listener), None))
}

async fn accept(listener: &Listener) -> Result<Peer> {
    match listener {
        Either::Left(listener) => listener
            .accept()
            .await
            .map(|(stream, _)| Either::Left(stream)),
        Either::Right(listener) => listener
            .accept()
            .await
            .map(|(stream, _)| Either::Right(stream)),
    }
    .map_err(|error| Error::caused("cannot accept a connection", &error))
}

async fn carry(connection: Connection, peer: Peer) -> Result<()> {
    let never = CancellationToken::new();
    match peer {
        Either::Left(mut stream) => tunnel::carry(connection, &mut stream, &never)
            .await
            .inspect_err(|_| drop(stream.set_zero_linger())),
        Either::Right(mut stream) => {
            let (reader, writer) = stream.split();
            connection.carry(reader, writer, || false, &never).await
        }
    }
}
