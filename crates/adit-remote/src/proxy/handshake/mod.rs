//! What a client says to a proxy before its own data: where it wants to go, and who it is.
//!
//! This module uses nothing else of its crate, so that the fuzzer can include it by its path.

mod http;
mod socks;

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::time::timeout;

/// How long a client has to send its request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Enough for a whole SOCKS request.
const BUFFER_SIZE: usize = 1024;
const SOCKS_4: u8 = 4;
const SOCKS_5: u8 = 5;
const TLS_HANDSHAKE: u8 = 22;

/// The proxy, as a handshake sees it.
pub trait Gateway: Sync {
    type Pipe: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Returns whether a client must give a user name and a password.
    fn needs_login(&self) -> bool;

    /// Returns whether this login is good.
    fn accepts(&self, username: &str, password: &str) -> bool;

    /// Connects to a destination. The host is the client's own text, unchecked.
    fn open(&self, host: &str, port: u16) -> impl Future<Output = Result<Self::Pipe>> + Send;

    /// Tells the user why a client was refused.
    fn warn(&self, warning: &Error);
}

/// A connection that the client has been told of.
pub struct Opened<P> {
    pub pipe: P,
    /// What the client has already sent for the destination.
    pub early: Vec<u8>,
}

/// Serves a client's request, in the protocol that its first byte shows.
///
/// It gives `None` when the client has had its whole answer, which may be a refusal. After an error
/// the client has not, and is to be reset.
pub async fn negotiate<G: Gateway>(
    gateway: &G,
    stream: &mut (impl AsyncRead + AsyncWrite + Send + Unpin),
) -> Result<Option<Opened<G::Pipe>>> {
    let mut stream = BufReader::with_capacity(BUFFER_SIZE, stream);
    let first = timeout(REQUEST_TIMEOUT, stream.fill_buf())
        .await
        .map_err(|_| unfinished())?;
    let mut opened = match first.ok().and_then(|bytes| bytes.first().copied()) {
        None => None,
        Some(SOCKS_5) => socks::serve(gateway, &mut stream).await,
        Some(SOCKS_4) => {
            gateway.warn(&misspoken("it speaks SOCKS4"));
            socks::refuse_version_4(&mut stream).await;
            None
        }
        Some(TLS_HANDSHAKE) => return Err(misspoken("it speaks TLS to the proxy itself")),
        Some(_) => http::serve(gateway, &mut stream).await?,
    };
    if let Some(opened) = &mut opened {
        opened.early.extend(stream.buffer());
    }
    Ok(opened)
}

fn misspoken(why: &str) -> Error {
    Error::usage(format!("the proxy cannot serve a client: {why}"))
        .hint("Give the client the proxy's address as socks5://, socks5h:// or http://.")
}

fn unfinished() -> Error {
    let limit = duration::format(REQUEST_TIMEOUT);
    misspoken(&format!("it sent no whole request in {limit}"))
}

fn bad_login() -> Error {
    Error::new(
        ErrorKind::Denied,
        "the proxy refused a client whose password is missing or wrong",
    )
    .hint("Give the client this run's `url` or `http_url`, or its `username` and `password`.")
}
