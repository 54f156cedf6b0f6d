//! Port sessions: where they lead, and the basic mode that carries one connection.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::document::Work;
use super::link::{Input, Link, Outcome, READ_SIZE};
use super::{mux, version, wire};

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
            // The client is not told of a connection's end. Its next data dials again.
            let mut first = None;
            while basic(link, destination, first, &mut input)
                .await
                .is_ok_and(|ended| !ended)
            {
                first = input
                    .recv()
                    .await
                    .filter(|(kind, _)| *kind == wire::DATA)
                    .map(|(_, data)| data);
            }
        }
        // After a failed dial the real worker crashes, and gives no reason.
        Work::Ssh(port) => {
            drop(basic(link, (Ipv4Addr::LOCALHOST, *port).into(), None, &mut input).await);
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

pub(super) async fn dial(destination: SocketAddr) -> io::Result<TcpStream> {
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

/// Returns whether the client ended the session.
async fn basic(
    link: &Link,
    destination: SocketAddr,
    first: Option<bytes::Bytes>,
    input: &mut Input,
) -> io::Result<bool> {
    let (reader, mut writer) = dial(destination).await?.into_split();
    let upload = async {
        writer.write_all(&first.unwrap_or_default()).await?;
        loop {
            match input.recv().await {
                Some((wire::DATA, data)) => drop(writer.write_all(&data).await),
                Some((wire::FLAG, flag)) => return Ok(flag[..] == TERMINATE),
                Some(_) => {}
                None => return Ok(true),
            }
        }
    };
    tokio::select! {
        () = pump(link, reader) => Ok(false),
        ended = upload => ended,
    }
}
