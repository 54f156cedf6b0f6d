//! Loopback ports for tests that run side by side.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Mutex;

use socket2::{Domain, Socket, Type};

/// A port that nothing listens on, and that no other test will be given.
pub fn free_port() -> u16 {
    // Holding the UDP port of the same number is a claim that tests in other processes see.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    loop {
        // Below the range from which the kernel picks for port 0 and for outgoing connections.
        let address = (Ipv4Addr::LOCALHOST, fastrand::u16(25_001..32_768));
        if let (Ok(claim), Ok(_)) = (UdpSocket::bind(address), TcpListener::bind(address)) {
            CLAIMS.lock().unwrap().push(claim);
            return address.1;
        }
    }
}

/// A port that refuses connections for as long as this value lives.
pub struct ClosedPort(Socket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())
            .unwrap();
        Self(socket)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().as_socket().unwrap().port()
    }
}
