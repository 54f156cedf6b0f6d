//! Port sessions: where they lead, and the basic mode that carries one connection.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::document::Work;
use super::link::{Input, Link, Outcome, READ_SIZE};
use super::{mux, version, wire};

/// How long Linux tries to connect. The agent sets no limit of its own.
const DIAL_TIMEOUT: Duration = Duration::from_secs(127);
const DISCONNECT: [u8; 4] = [0, 0, 0, 1];
pub(super) const TERMINATE: [u8; 4] = [0, 0, 0, 2];

pub(super) async fn run(link: &Link, client_version: &str, mut input: Input) -> Outcome {
    let client = version(client_version);
    let agent = version(&link.session.cloud.config.agent_version);
    match &link.session.document.work {
        Work::PortForwarding { host, port, .. } => {
            let destination = SocketAddr::new(resolve(host.as_deref())?, *port);
            if client >= version("1.1.70") && agent > version("3.0.196.0") {
                let keepalive = client <= version("1.2.331.0") || agent <= version("3.1.1511.0");
                return mux::run(link, destination, keepalive, input).await;
            }
            // The client is not told of a connection's end. Its next data dials again, and nothing
            // else does, so a destination that speaks first is never heard a second time.
            let mut first = Bytes::new();
            while let Ok(End::Connection) = basic(link, destination, first, &mut input).await
                && let Some(data) = next_data(&mut input).await
            {
                first = data;
            }
        }
        // After a failed dial the real worker crashes, and gives no reason.
        Work::Ssh(port) => {
            let destination = (Ipv4Addr::LOCALHOST, *port).into();
            drop(basic(link, destination, Bytes::new(), &mut input).await);
        }
        _ => {}
    }
    Ok(())
}

/// Loopback only. The names of the sandbox's databases lead there too.
fn resolve(host: Option<&str>) -> Outcome<IpAddr> {
    let host = host.unwrap_or("localhost");
    match host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => Ok(address),
        Err(_) if host.rsplit('.').next() == Some("localhost") => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => Err(format!(
            "lookup {host}: no such host (the sandbox reaches loopback only)"
        )),
    }
}

pub(super) async fn dial(link: &Link, destination: SocketAddr) -> io::Result<TcpStream> {
    if link.session.instance.blocks(destination.port()) {
        tokio::time::sleep(DIAL_TIMEOUT).await;
        return Err(io::ErrorKind::TimedOut.into());
    }
    let stream = TcpStream::connect(destination).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(super) async fn pump(link: &Link, mut source: impl AsyncRead + Unpin) {
    let mut buffer = [0; READ_SIZE];
    while let Ok(count @ 1..) = source.read(&mut buffer).await {
        link.send_paced(&buffer[..count]).await;
    }
}

/// What has ended in basic mode.
enum End {
    Connection,
    Session,
}

/// Dials, writes `first`, and carries that one connection.
async fn basic(
    link: &Link,
    destination: SocketAddr,
    first: Bytes,
    input: &mut Input,
) -> io::Result<End> {
    let (reader, mut writer) = dial(link, destination).await?.into_split();
    let upload = async {
        drop(writer.write_all(&first).await);
        loop {
            match input.recv().await {
                Some((wire::DATA, data)) => drop(writer.write_all(&data).await),
                Some((wire::FLAG, flag)) if flag[..] == DISCONNECT => return End::Connection,
                Some((wire::FLAG, flag)) if flag[..] == TERMINATE => return End::Session,
                Some(_) => {}
                None => return End::Session,
            }
        }
    };
    tokio::select! {
        () = pump(link, reader) => Ok(End::Connection),
        end = upload => Ok(end),
    }
}

/// Waits for the client's next data, or returns `None` if it ends the session first.
async fn next_data(input: &mut Input) -> Option<Bytes> {
    loop {
        match input.recv().await? {
            (wire::DATA, data) => return Some(data),
            (wire::FLAG, flag) if flag[..] == TERMINATE => return None,
            _ => {}
        }
    }
}
