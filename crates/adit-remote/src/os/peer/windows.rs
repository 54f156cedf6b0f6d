//! Windows, which lists the process that made each TCP socket.

use std::io;
use std::sync::Once;

use socket2::{SockRef, Socket};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::net::TcpStream;
use windows_sys::Win32::Foundation::{ERROR_INSUFFICIENT_BUFFER, NO_ERROR};
use windows_sys::Win32::NetworkManagement::IpHelper::{
    GetExtendedTcpTable, TCP_TABLE_OWNER_PID_CONNECTIONS,
};
use windows_sys::Win32::Networking::WinSock::{AF_INET, AF_INET6};

use super::tables::find_on_windows;
use super::{Ends, Owner};

#[expect(clippy::unnecessary_wraps, reason = "every system has this signature")]
pub(super) fn owner(ends: Ends) -> io::Result<Owner> {
    let find = |family| find_on_windows(&table(family)?, family == AF_INET6, ends);
    let Some(peer) = find(AF_INET).or_else(|| find(AF_INET6)) else {
        return Ok(Owner::Trusted);
    };
    let [own, peer] = [std::process::id(), peer].map(Pid::from_u32);
    let Ok(mut system) = System::new() else {
        return Ok(Owner::Trusted);
    };
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own, peer]),
        false,
        ProcessRefreshKind::nothing().with_user(UpdateKind::Always),
    );
    // The user of another's process cannot be read, and so differs from this one too.
    Ok(match system.process(own).zip(system.process(peer)) {
        Some((own, other)) if own.user_id() != other.user_id() => {
            Owner::Other(format!("process {peer}, {}", other.name().display()))
        }
        _ => Owner::Trusted,
    })
}

#[expect(unsafe_code, reason = "Windows offers this only in C")]
fn table(family: u16) -> Option<Vec<u8>> {
    let mut size: u32 = 16 << 10;
    loop {
        let mut words = vec![0_u32; size.div_ceil(4) as usize];
        let buffer = words.as_mut_ptr().cast();
        let class = TCP_TABLE_OWNER_PID_CONNECTIONS;
        // SAFETY: the buffer is aligned, and has at least the size that is given.
        match unsafe { GetExtendedTcpTable(buffer, &raw mut size, 0, family.into(), class, 0) } {
            NO_ERROR => return Some(words.iter().flat_map(|word| word.to_le_bytes()).collect()),
            ERROR_INSUFFICIENT_BUFFER => size = size.checked_mul(2)?,
            _ => return None,
        }
    }
}

/// Asks the peer itself whether it has closed, since the table shows a closed socket like a half-closed one.
///
/// It sends one byte of urgent data, which is not part of what a program reads. A closed socket answers with a reset.
pub(super) struct Probe {
    socket: Option<Socket>,
    sent: Once,
}

impl Probe {
    pub fn new(stream: &TcpStream) -> Self {
        Self {
            socket: SockRef::from(stream).try_clone().ok(),
            sent: Once::new(),
        }
    }

    /// Returns whether the peer has reset the connection. The first call sends the byte.
    pub fn is_refused(&self) -> bool {
        let Some(socket) = &self.socket else {
            return false;
        };
        self.sent.call_once(|| drop(socket.send_out_of_band(&[0])));
        (socket.send(&[])).is_err_and(|error| crate::relay::has_peer_left(&error))
    }
}
