//! The calls that differ between operating systems.

#[cfg_attr(unix, path = "files/unix.rs")]
#[cfg_attr(windows, path = "files/windows.rs")]
pub(crate) mod files;
pub(crate) mod peer;
#[cfg(unix)]
pub(crate) mod pty;

use std::io;

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};

/// Undoes `set_zero_linger`, so that closing the stream delivers what it holds and is no reset.
pub(crate) fn close_gently(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(None);
}

/// Lets a port be bound while connections of an earlier run linger on it.
///
/// Windows allows that anyway. There the option would also let a port that is in use be bound again.
pub(crate) fn allow_rebinding(socket: &TcpSocket) -> io::Result<()> {
    socket.set_reuseaddr(cfg!(unix))
}
