//! The calls that differ between operating systems.

pub(crate) mod files;
pub(crate) mod peer;
pub(crate) mod pty;

use std::io;

use tokio::net::TcpStream;

/// Undoes `set_zero_linger`, so that closing the stream delivers what it holds and is no reset.
pub(crate) fn close_gently(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, None);
}

/// Returns whether the process or the system has run out of file descriptors.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}
