//! macOS, which lists all TCP sockets as it does for netstat.

use std::{io, ptr};

use super::tables::{Socket, find_on_macos};
use super::{Ends, Owner};

#[expect(clippy::unnecessary_wraps, reason = "every system has this signature")]
pub(super) fn owner(ends: Ends) -> io::Result<Owner> {
    let own = rustix::process::geteuid().as_raw();
    Ok(match find(ends) {
        Some(Socket { user, .. }) if user != 0 && user != own => {
            Owner::Other(format!("uid {user}"))
        }
        _ => Owner::Trusted,
    })
}

pub(super) fn has_closed(ends: Ends) -> bool {
    find(ends).is_some_and(|socket| !socket.is_held)
}

#[expect(unsafe_code, reason = "sysctl is offered only in C")]
fn find(ends: Ends) -> Option<Socket> {
    let name = c"net.inet.tcp.pcblist_n".as_ptr();
    let mut size = 0;
    // SAFETY: the name ends in NUL, and without a buffer the call only sets the size.
    unsafe { libc::sysctlbyname(name, ptr::null_mut(), &raw mut size, ptr::null_mut(), 0) };
    // The list may grow meanwhile.
    size *= 2;
    let mut table = vec![0_u8; size];
    let buffer = table.as_mut_ptr().cast();
    // SAFETY: the buffer has the size that is given.
    unsafe { libc::sysctlbyname(name, buffer, &raw mut size, ptr::null_mut(), 0) };
    find_on_macos(table.get(..size)?, ends)
}
