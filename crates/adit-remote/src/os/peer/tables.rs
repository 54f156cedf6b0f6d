//! The lists of TCP sockets that macOS and Windows give. They are read here as bytes, so that every system tests that.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::Ends;

fn field<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
    record.get(offset..)?.first_chunk().copied()
}

fn number(record: &[u8], offset: usize) -> Option<u32> {
    field(record, offset).map(u32::from_le_bytes)
}

fn address(ip: impl Into<IpAddr>, port: [u8; 2]) -> SocketAddr {
    SocketAddr::new(ip.into().to_canonical(), u16::from_be_bytes(port))
}

/// What macOS knows of a socket.
#[cfg(any(target_os = "macos", test))]
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Socket {
    pub user: u32,
    /// Whether a process still holds it.
    pub is_held: bool,
}

/// Finds the peer's socket in the sysctl `net.inet.tcp.pcblist_n`.
///
/// That is a header and then records, each with its length and kind first and padded to 8 bytes. A
/// connection's `xinpcb_n` comes before its `xsocket_n`. The offsets are XNU's, which packs to 4 bytes.
#[cfg(any(target_os = "macos", test))]
pub(super) fn find_on_macos(table: &[u8], ends: Ends) -> Option<Socket> {
    const XSO_SOCKET: u32 = 0x01;
    const XSO_INPCB: u32 = 0x10;
    const INP_IPV4: u8 = 0x01;
    const SS_NOFDREF: u8 = 0x01;

    let mut rest = table;
    let records = std::iter::from_fn(|| {
        let length = number(rest, 0).filter(|length| *length >= 8)? as usize;
        let record = rest.get(..length)?;
        rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        Some(record)
    });
    let mut is_wanted = false;
    for record in records.skip(1) {
        let end = |ip: usize, port: usize| {
            Some(if record.get(44)? & INP_IPV4 == 0 {
                address(
                    Ipv6Addr::from(field::<16>(record, ip)?),
                    field(record, port)?,
                )
            } else {
                address(
                    Ipv4Addr::from(field::<4>(record, ip + 12)?),
                    field(record, port)?,
                )
            })
        };
        match number(record, 4)? {
            XSO_INPCB => {
                is_wanted = (end(64, 18), end(48, 16)) == (Some(ends.peer), Some(ends.local))
            }
            XSO_SOCKET if is_wanted => {
                return Some(Socket {
                    user: number(record, 64)?,
                    is_held: record.get(26)? & SS_NOFDREF == 0,
                });
            }
            _ => {}
        }
    }
    None
}

/// Finds the process that holds the peer's socket, in a `MIB_TCPTABLE_OWNER_PID` or its IPv6 form.
#[cfg(any(windows, test))]
pub(super) fn find_on_windows(table: &[u8], is_ipv6: bool, ends: Ends) -> Option<u32> {
    let (size, near, far, process) = if is_ipv6 {
        (56, 0, 24, 52)
    } else {
        (24, 4, 12, 20)
    };
    let end = |row: &[u8], at: usize| {
        Some(if is_ipv6 {
            address(Ipv6Addr::from(field::<16>(row, at)?), field(row, at + 20)?)
        } else {
            address(Ipv4Addr::from(field::<4>(row, at)?), field(row, at + 4)?)
        })
    };
    let mut rows = table
        .get(4..)?
        .chunks_exact(size)
        .take(number(table, 0)? as usize);
    let row =
        rows.find(|row| (end(row, near), end(row, far)) == (Some(ends.peer), Some(ends.local)))?;
    // A socket that only lingers belongs to process 0.
    number(row, process).filter(|id| *id != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOPBACK: &[u8] = &[127, 0, 0, 1];

    fn ends(peer: &str, local: &str) -> Ends {
        Ends {
            peer: peer.parse().unwrap(),
            local: local.parse().unwrap(),
        }
    }

    fn record(length: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
        let mut record = vec![0; length];
        for (offset, bytes) in fields {
            record[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        record
    }

    #[test]
    fn the_table_of_macos_gives_the_clients_socket_and_not_the_listeners() {
        let connection = |own: u8, other: u8, user: u8, state: u8| {
            let addresses = [
                (0, &[104][..]),
                (4, &[0x10]),
                (17, &[other]),
                (19, &[own]),
                (44, &[1]),
                (60, LOOPBACK),
                (76, LOOPBACK),
            ];
            let socket = [(0, &[76][..]), (4, &[1]), (26, &[state]), (64, &[user])];
            let control = [(0, &[204][..]), (4, &[0x20])];
            [
                record(104, &addresses),
                record(80, &socket),
                record(208, &control),
            ]
            .concat()
        };
        let header = record(24, &[(0, &[24]), (4, &[1])]);
        let table = [
            header,
            connection(80, 7, 1, 2),
            connection(7, 80, 2, 2),
            connection(8, 80, 3, 3),
        ]
        .concat();
        let find = |table: &[u8], peer| find_on_macos(table, ends(peer, "127.0.0.1:80"));
        let socket = |user, is_held| Some(Socket { user, is_held });
        assert_eq!(find(&table, "127.0.0.1:7"), socket(2, true));
        assert_eq!(find(&table, "127.0.0.1:8"), socket(3, false));
        assert_eq!(find(&table, "127.0.0.2:7"), None);
        for length in 0..table.len() {
            assert_eq!(find(&table[..length], "127.0.0.1:9"), None);
        }
    }

    #[test]
    fn the_tables_of_windows_give_the_clients_process() {
        let row = |own: u8, other: u8, process: u8| {
            record(
                24,
                &[
                    (4, LOOPBACK),
                    (9, &[own]),
                    (12, LOOPBACK),
                    (17, &[other]),
                    (20, &[process]),
                ],
            )
        };
        let table = [
            vec![3, 0, 0, 0],
            row(80, 7, 1),
            row(7, 80, 2),
            row(8, 80, 0),
        ]
        .concat();
        let find = |peer| find_on_windows(&table, false, ends(peer, "127.0.0.1:80"));
        assert_eq!((find("127.0.0.1:7"), find("127.0.0.1:8")), (Some(2), None));

        // A client on a socket for both families is listed with mapped addresses.
        let mapped = &Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets()[..];
        let row = record(
            56,
            &[
                (0, mapped),
                (21, &[7]),
                (24, mapped),
                (45, &[80]),
                (52, &[9]),
            ],
        );
        let table = [vec![1, 0, 0, 0], row].concat();
        assert_eq!(
            find_on_windows(&table, true, ends("127.0.0.1:7", "127.0.0.1:80")),
            Some(9)
        );
    }
}
