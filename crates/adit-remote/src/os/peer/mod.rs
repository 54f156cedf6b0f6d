//! What the system knows of the other end of a loopback connection.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", windows, test))]
mod tables;
#[cfg(windows)]
mod windows;

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpStream;

#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(target_os = "macos")]
use self::macos as system;
#[cfg(windows)]
use self::windows as system;

/// Whose a connection is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// This process's own user, or root.
    Trusted,
    /// Someone else, with what is known of them.
    Other(String),
    Unknown,
}

/// A connection's two addresses.
#[derive(Clone, Copy)]
struct Ends {
    peer: SocketAddr,
    local: SocketAddr,
}

impl Ends {
    fn of(stream: &TcpStream) -> Option<Self> {
        let canonical =
            |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Some(Self {
            peer: canonical(stream.peer_addr().ok()?),
            local: canonical(stream.local_addr().ok()?),
        })
    }
}

/// Asks whose a connection is. An error means that there is no descriptor to ask with, so that the
/// answer has to wait.
///
/// Only Linux is sure to list every connection. Elsewhere one that is not listed is trusted.
pub(crate) fn owner(stream: &TcpStream) -> io::Result<Owner> {
    Ends::of(stream).map_or(Ok(Owner::Unknown), system::owner)
}

/// Returns a function that tells a full close from a half-close, which look alike on the connection
/// itself. Call it only once the peer's input has ended.
pub(crate) fn close_detector(stream: &TcpStream) -> impl Fn() -> bool + use<> {
    let ends = Ends::of(stream);
    #[cfg(windows)]
    let probe = system::Probe::new(stream);
    #[cfg(windows)]
    return move || ends.is_none() || probe.is_refused();
    #[cfg(unix)]
    move || ends.is_none_or(system::has_closed)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::Shutdown;
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio::time::{sleep, timeout};

    use super::*;

    async fn connect() -> (std::net::TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (client, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_connection_of_this_user_is_trusted() {
        let (_client, accepted) = connect().await;
        assert_eq!(owner(&accepted).unwrap(), Owner::Trusted);
    }

    #[tokio::test]
    async fn a_close_is_noticed() {
        let (client, mut accepted) = connect().await;
        let has_closed = close_detector(&accepted);
        drop(client);
        assert_eq!(accepted.read(&mut [0]).await.unwrap(), 0);
        let noticed = async {
            while !has_closed() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(Duration::from_secs(10), noticed).await.unwrap();
    }

    #[tokio::test]
    async fn a_half_close_is_no_close_and_its_reply_is_unchanged() {
        let (mut client, mut accepted) = connect().await;
        let has_closed = close_detector(&accepted);
        client.shutdown(Shutdown::Write).unwrap();
        for piece in [b"a", b"b", b"c"] {
            accepted.write_all(piece).await.unwrap();
            assert!(!has_closed());
            sleep(Duration::from_millis(20)).await;
        }
        accepted.shutdown().await.unwrap();
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        assert_eq!(reply, "abc");
    }
}
