//! SOCKS5 (RFC 1928), with its password login (RFC 1929).

use std::net::{Ipv4Addr, SocketAddr};

use adit_core::{Cause, Error, ErrorKind, Result};
use fast_socks5::server::{Socks5ServerProtocol, SocksServerError, states};
use fast_socks5::util::target_addr::TargetAddr;
use fast_socks5::{ReplyError, Socks5Command};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Gateway, Opened, REQUEST_TIMEOUT, bad_login, misspoken, unfinished};

/// The address from which the instance connects, which the agent does not report.
const UNKNOWN_SOURCE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
const REJECTED_IN_VERSION_4: [u8; 8] = [0, 0x5b, 0, 0, 0, 0, 0, 0];

type Request<S> = (
    Socks5ServerProtocol<S, states::CommandRead>,
    Socks5Command,
    TargetAddr,
);

/// Reads a request and answers it. The cause of a refusal goes to the gateway.
pub(super) async fn serve<G: Gateway>(
    gateway: &G,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<Opened<G::Pipe>> {
    let outcome = connect(gateway, stream).await;
    outcome.inspect_err(|error| gateway.warn(error)).ok()?
}

/// Tells a SOCKS4 client that its request is rejected.
pub(super) async fn refuse_version_4(mut stream: impl AsyncWrite + Unpin) {
    let _ = stream.write_all(&REJECTED_IN_VERSION_4).await;
}

/// Gives `None` if the client has gone by the time that the connection is made.
async fn connect<G: Gateway>(
    gateway: &G,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<Option<Opened<G::Pipe>>> {
    let request = timeout(REQUEST_TIMEOUT, read_request(gateway, stream))
        .await
        .map_err(|_| unfinished())?;
    let (reply, command, address) = request.map_err(|error| match error {
        SocksServerError::AuthMethodUnacceptable(_)
        | SocksServerError::AuthenticationRejected
        | SocksServerError::EmptyUsername
        | SocksServerError::EmptyPassword
            if gateway.needs_login() =>
        {
            bad_login()
        }
        other => misspoken("its SOCKS request is malformed").detail(other.to_string()),
    })?;
    if command != Socks5Command::TCPConnect {
        let _ = reply.reply_error(&ReplyError::CommandNotSupported).await;
        return Err(Error::usage(
            "the proxy cannot serve a client that asks for UDP or a listening port",
        )
        .detail("Session Manager carries only TCP connections that start on this side."));
    }
    let (host, port) = match address {
        TargetAddr::Ip(address) => (address.ip().to_string(), address.port()),
        TargetAddr::Domain(name, port) => (name, port),
    };
    match gateway.open(&host, port).await {
        Ok(pipe) => {
            let is_told = reply.reply_success(UNKNOWN_SOURCE).await.is_ok();
            let early = Vec::new();
            Ok(is_told.then_some(Opened { pipe, early }))
        }
        Err(error) => {
            let _ = reply.reply_error(&code(&error)).await;
            Err(error)
        }
    }
}

async fn read_request<S: AsyncRead + AsyncWrite + Unpin>(
    gateway: &impl Gateway,
    stream: S,
) -> Result<Request<S>, SocksServerError> {
    let protocol = if gateway.needs_login() {
        let check = |username: String, password: String| gateway.accepts(&username, &password);
        let (protocol, _) = Socks5ServerProtocol::accept_password_auth(stream, check).await?;
        protocol
    } else {
        Socks5ServerProtocol::accept_no_auth(stream).await?
    };
    protocol.read_command().await
}

fn code(error: &Error) -> ReplyError {
    match (error.cause(), error.kind()) {
        (Some(Cause::Refused), _) => ReplyError::ConnectionRefused,
        (Some(Cause::NotConnected | Cause::NoAnswer), _) => ReplyError::NetworkUnreachable,
        (_, ErrorKind::Denied) => ReplyError::ConnectionNotAllowed,
        (_, ErrorKind::Unreachable) => ReplyError::HostUnreachable,
        _ => ReplyError::GeneralFailure,
    }
}
