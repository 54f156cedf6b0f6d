//! Where a local port listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use adit_core::{Cause, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// A local address, and who may connect to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listen {
    pub host: String,
    /// 0 for any that is free.
    pub port: u16,
    /// Whether other users of this computer may connect to a loopback port.
    pub any_user: bool,
}

impl Default for Listen {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".to_owned(),
            port: 0,
            any_user: false,
        }
    }
}

impl Listen {
    /// Opens the port.
    pub async fn bind(&self) -> Result<TcpListener> {
        let Self { host, port, .. } = self;
        let refuse = |error: io::Error| {
            let hint = match error.kind() {
                io::ErrorKind::AddrInUse => "Choose another local port, or 0 for any that is free.",
                io::ErrorKind::PermissionDenied => {
                    "Ports below 1024 need privileges. Choose a higher one."
                }
                _ => "Give an address of this computer, such as 127.0.0.1.",
            };
            Error::caused(format!("cannot listen on {host}:{port}"), &error)
                .with_cause(Cause::CannotListen)
                .hint(hint)
        };
        let addresses = tokio::net::lookup_host((host.as_str(), *port))
            .await
            .map_err(refuse)?;
        let address = addresses
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| refuse(io::ErrorKind::NotFound.into()))?;
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        };
        socket
            .and_then(|socket| {
                crate::os::allow_rebinding(&socket)?;
                socket.bind(address)?;
                socket.listen(BACKLOG)
            })
            .map_err(refuse)
    }
}

/// Returns where a client on this computer connects to, for a port that listens on every address.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_port_in_use_is_not_bound_again() {
        let first = Listen::default().bind().await.unwrap();
        let same = Listen {
            port: first.local_addr().unwrap().port(),
            ..Listen::default()
        };
        let error = same.bind().await.unwrap_err();
        assert_eq!(error.cause(), Some(Cause::CannotListen));
    }
}
