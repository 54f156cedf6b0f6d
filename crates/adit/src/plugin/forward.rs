//! The stand-in's local port or socket.

use std::sync::Arc;

use adit_core::{Cause, Error, Reporter, Result};
use adit_remote::transport::Pipe;
use adit_remote::tunnel::{Listen, relay_tcp};
use adit_ssm::port::{self, Mux};
use adit_ssm::session::{Established, PortMode, Session};
use tokio::net::{TcpListener, TcpStream};

use crate::console::Console;

/// Serves a local port or socket until the session ends, and returns the reason for that.
///
/// Like the official plugin, and unlike `adit tunnel`, this lets every local user connect.
pub(super) async fn forward(
    session: Session,
    destination: String,
    console: &Arc<Console>,
) -> Result<String> {
    let id = session.id.clone();
    let (listener, _socket_file) = listen(&session.established, &id, console).await?;
    crate::os::allow_many_connections();
    console.data("Waiting for connections...")?;
    if session.established.port_mode() == Some(PortMode::Basic) {
        let peer = accept(&listener).await?;
        carry(port::whole(session, destination), peer).await?;
        return Ok(String::new());
    }
    let mux = Mux::new(session, destination);
    let mut is_first = true;
    loop {
        let peer = tokio::select! {
            peer = accept(&listener) => peer?,
            end = mux.ended() => return Ok(end.details().join(" ")),
        };
        if std::mem::take(&mut is_first) {
            console.data(format!("\nConnection accepted for session [{id}]"))?;
        }
        let pipe = Arc::clone(&mux).open().await?;
        let console = Arc::clone(console);
        tokio::spawn(async move {
            carry(pipe, peer)
                .await
                .inspect_err(|error| console.warn(error))
        });
    }
}

enum Listener {
    Port(TcpListener),
    #[cfg(unix)]
    Socket(tokio::net::UnixListener),
}

enum Peer {
    Port(TcpStream),
    #[cfg(unix)]
    Socket(tokio::net::UnixStream),
}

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
        #[cfg(windows)]
        return Err(Error::usage(format!(
            "cannot listen on {path}: on Windows adit opens only ports"
        )));
        #[cfg(unix)]
        {
            let listener = tokio::net::UnixListener::bind(path).map_err(refuse)?;
            console.data(format!("Unix socket {path} opened for sessionId {id}."))?;
            let file = tempfile::TempPath::try_from_path(path).ok();
            return Ok((Listener::Socket(listener), file));
        }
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
    Ok((Listener::Port(listener), None))
}

async fn accept(listener: &Listener) -> Result<Peer> {
    match listener {
        Listener::Port(port) => port.accept().await.map(|(stream, _)| Peer::Port(stream)),
        #[cfg(unix)]
        Listener::Socket(socket) => socket
            .accept()
            .await
            .map(|(stream, _)| Peer::Socket(stream)),
    }
    .map_err(|error| Error::caused("cannot accept a connection", &error))
}

async fn carry(pipe: Box<dyn Pipe>, peer: Peer) -> Result<()> {
    match peer {
        Peer::Port(stream) => relay_tcp(pipe, stream).await,
        #[cfg(unix)]
        Peer::Socket(mut stream) => {
            let (reader, writer) = stream.split();
            let never = tokio_util::sync::CancellationToken::new();
            let relayed = adit_remote::relay::relay(pipe, reader, writer, || false, &never);
            relayed.await.map(drop)
        }
    }
}
