//! Linux, which answers for one socket through netlink.

use std::fmt::Write as _;
use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::{Ends, Owner};

const FIN_WAIT1: u8 = 4;
const LISTEN: u8 = 10;

struct Peer {
    state: u8,
    user: u32,
    /// Whether a process still holds it.
    is_held: bool,
}

pub(super) fn owner(Ends { peer, local }: Ends) -> io::Result<Owner> {
    // A socket that its program has closed shows as root's, at once on kernels before 6.17.
    let is_telling = |peer: &Peer| {
        peer.is_held || peer.user != 0 || (peer.state == FIN_WAIT1 && kernel() >= vec![6, 17])
    };
    Ok(match find(peer, local)?.filter(is_telling) {
        Some(peer) if peer.user == 0 || peer.user == rustix::process::geteuid().as_raw() => {
            Owner::Trusted
        }
        Some(peer) => Owner::Other(format!("uid {}", peer.user)),
        None => Owner::Unknown,
    })
}

pub(super) fn has_closed(Ends { peer, local }: Ends) -> bool {
    match find(peer, local) {
        Ok(Some(found)) => !found.is_held,
        Ok(None) => peer.ip().is_loopback(),
        Err(_) => false,
    }
}

fn kernel() -> Vec<u32> {
    let name = rustix::system::uname();
    name.release()
        .to_string_lossy()
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect()
}

/// Fails only for want of descriptors.
fn find(peer: SocketAddr, local: SocketAddr) -> io::Result<Option<Peer>> {
    let found = match ask_netlink(peer, local) {
        Ok(found) => Some(found),
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE)
            ) =>
        {
            return Err(error);
        }
        Err(_) => search_proc(peer, local),
    };
    Ok(found.filter(|found| found.state != LISTEN))
}

/// Sends one `inet_diag_req_v2` for exactly this socket, where `/proc` would list them all.
fn ask_netlink(peer: SocketAddr, local: SocketAddr) -> io::Result<Peer> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    let address = |address: SocketAddr| {
        let mut bytes = octets(address.ip());
        bytes.resize(16, 0);
        bytes
    };
    let family = if peer.is_ipv4() { 2 } else { 10 };
    let request = [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &1_u16.to_ne_bytes(), // a request
        &[0; 8],
        &[family, 6, 0, 0], // TCP
        &[0xff; 4],         // in any state
        &peer.port().to_be_bytes(),
        &local.port().to_be_bytes(),
        &address(peer),
        &address(local),
        &[0; 4],    // on any interface
        &[0xff; 8], // with any cookie
    ]
    .concat();
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let mut reply = [0; 512];
    let (length, _) = rustix::net::recv(&socket, &mut reply[..], RecvFlags::DONTWAIT)?;
    if length < 88 || reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| reply[at + index]));
    Ok(Peer {
        state: reply[17],
        user: number(80),
        is_held: number(84) != 0,
    })
}

/// Looks in `/proc`, for kernels and sandboxes without sock_diag.
fn search_proc(peer: SocketAddr, local: SocketAddr) -> Option<Peer> {
    let spell = |ip: IpAddr, port: u16| {
        let mut text = String::new();
        for word in octets(ip).as_chunks().0 {
            let _ = write!(text, "{:08X}", u32::from_ne_bytes(*word));
        }
        format!("{text}:{port:04X}")
    };
    let as_v6: fn(IpAddr) -> IpAddr = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().into(),
        IpAddr::V6(_) => ip,
    };
    [
        ("/proc/net/tcp", std::convert::identity as fn(_) -> _),
        ("/proc/net/tcp6", as_v6),
    ]
    .into_iter()
    .find_map(|(table, form)| {
        let ends = format!(
            "{} {} ",
            spell(form(peer.ip()), peer.port()),
            spell(form(local.ip()), local.port())
        );
        let text = std::fs::read_to_string(table).ok()?;
        let fields: Vec<&str> = text
            .split_once(&ends)?
            .1
            .split_whitespace()
            .take(7)
            .collect();
        let [state, _, _, _, user, _, inode] = fields[..] else {
            return None;
        };
        Some(Peer {
            state: u8::from_str_radix(state, 16).ok()?,
            user: user.parse().ok()?,
            is_held: inode != "0",
        })
    })
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_sources_know_the_owner_of_a_half_closed_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        for found in [
            ask_netlink(peer, local).unwrap(),
            search_proc(peer, local).unwrap(),
        ] {
            assert_eq!(
                (found.user, found.is_held),
                (rustix::process::geteuid().as_raw(), true)
            );
        }
    }
}
