//! Local ports that lead to a server on loopback.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use adit_remote::transport::Local;
use adit_remote::tunnel::Listen;
use adit_remote::{Forward, Route, Tunnel};
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::support::{Machine, Userland, noise, wait_until, within_deadline};

async fn tunnel_to(machine: &Machine, server: SocketAddr) -> Tunnel {
    let host = Some(server.ip().to_string());
    let route = Route::new(Local::target(), host, server.port(), Duration::ZERO);
    let forward = Forward::new(&machine.remote, route).unwrap();
    Tunnel::open(&Listen::default(), forward).await.unwrap()
}

/// A tunnel and the server behind it.
struct Setup {
    machine: Machine,
    tunnel: Tunnel,
    server: TcpListener,
}

impl Setup {
    async fn new() -> Self {
        let machine = Machine::new(Userland::Dash);
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            tunnel: tunnel_to(&machine, server.local_addr().unwrap()).await,
            machine,
            server,
        }
    }

    /// Returns the client's end and the server's end of a new connection.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.tunnel.address()).await.unwrap();
        let (served, _) = within_deadline(self.server.accept()).await.unwrap();
        (client, served)
    }
}

async fn read_all(stream: &mut TcpStream) -> Result<Vec<u8>, ErrorKind> {
    let mut bytes = Vec::new();
    match within_deadline(stream.read_to_end(&mut bytes)).await {
        Ok(_) => Ok(bytes),
        Err(error) => Err(error.kind()),
    }
}

#[tokio::test]
async fn a_reply_arrives_after_the_client_has_closed_its_half() {
    let setup = Setup::new().await;
    let (mut client, mut served) = setup.connect().await;
    client.write_all(b"request").await.unwrap();
    client.shutdown().await.unwrap();
    assert_eq!(read_all(&mut served).await.unwrap(), b"request");

    let reply = noise(1 << 20);
    let answer = async {
        served.write_all(&reply).await.unwrap();
        served.shutdown().await.unwrap();
    };
    let (received, ()) = tokio::join!(read_all(&mut client), answer);
    assert!(received.unwrap() == reply);
    assert_eq!(setup.machine.warnings(), []);
}

#[tokio::test]
async fn connections_do_not_mix() {
    let setup = Setup::new().await;
    let mut pairs = Vec::new();
    for number in 0..20 {
        pairs.push((vec![number; 100_000], setup.connect().await));
    }
    join_all(
        pairs
            .into_iter()
            .map(async |(content, (mut client, mut served))| {
                let send = async {
                    served.write_all(&content).await.unwrap();
                    served.shutdown().await.unwrap();
                };
                let (received, ()) = tokio::join!(read_all(&mut client), send);
                assert!(received.unwrap() == content);
            }),
    )
    .await;
}

#[tokio::test]
async fn a_destination_that_breaks_gives_no_clean_end() {
    let setup = Setup::new().await;
    let (mut client, mut served) = setup.connect().await;
    served.write_all(b"x").await.unwrap();
    within_deadline(client.read_u8()).await.unwrap();
    served.set_zero_linger().unwrap();
    drop(served);
    assert_eq!(read_all(&mut client).await, Err(ErrorKind::ConnectionReset));
    wait_until(|| !setup.machine.warnings().is_empty()).await;
}

#[tokio::test]
async fn a_tunnel_that_is_dropped_gives_no_clean_end() {
    let setup = Setup::new().await;
    let (mut client, _served) = setup.connect().await;
    drop(setup.tunnel);
    assert_eq!(read_all(&mut client).await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn closing_delivers_what_a_client_has_already_sent() {
    let setup = Setup::new().await;
    let (mut client, mut served) = setup.connect().await;
    let (_idle, _idle_served) = setup.connect().await;
    let content = noise(30_000);
    client.write_all(&content).await.unwrap();
    drop(client);
    within_deadline(setup.tunnel.close()).await.unwrap();
    assert!(read_all(&mut served).await.unwrap() == content);
}

#[tokio::test]
async fn a_destination_that_refuses_is_reported_and_the_tunnel_goes_on() {
    let machine = Machine::new(Userland::Dash);
    // A port that is bound and does not listen refuses, and no other test can take it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let tunnel = tunnel_to(&machine, socket.local_addr().unwrap()).await;
    let mut client = TcpStream::connect(tunnel.address()).await.unwrap();
    assert_eq!(read_all(&mut client).await, Err(ErrorKind::ConnectionReset));
    wait_until(|| !machine.warnings().is_empty()).await;
    let warning = machine.warnings().remove(0);
    assert!(warning.summary().contains("refused"), "{warning:#}");

    let setup = Setup {
        machine,
        tunnel,
        server: socket.listen(1).unwrap(),
    };
    let (mut client, mut served) = setup.connect().await;
    served.write_all(b"hello").await.unwrap();
    drop(served);
    assert_eq!(read_all(&mut client).await.unwrap(), b"hello");
}
