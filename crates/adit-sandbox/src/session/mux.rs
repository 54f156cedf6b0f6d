//! The agent's smux server: no half-close, no window for a stream, and one dial at a time.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::link::{Input, Link, Outcome};
use super::{port, wire};

const SYN: u8 = 0;
const FIN: u8 = 1;
const PSH: u8 = 2;
const NOP: u8 = 3;
const MAX_BODY: usize = 32_768;
/// Shared by all streams, so one stalled destination can block the others.
const RECEIVE_BUDGET: usize = 4 << 20;
/// Frames for the client queue in a local socket, where a busy stream delays the others.
const SOCKET_BUFFER: usize = 160 << 10;
const CONNECT_FAILED: [u8; 4] = [0, 0, 0, 3];

type Piece = (Bytes, OwnedSemaphorePermit);
type Opened = (u32, mpsc::UnboundedReceiver<Piece>);

#[derive(Clone)]
struct Frames(Arc<Mutex<DuplexStream>>);

impl Frames {
    async fn write(&self, command: u8, stream: u32, body: &[u8]) {
        let frame = [
            &[1, command],
            &body.len().to_le_bytes()[..2],
            &stream.to_le_bytes(),
            body,
        ]
        .concat();
        let _ = self.0.lock().await.write_all(&frame).await;
    }
}

pub(super) async fn run(
    link: &Link,
    destination: SocketAddr,
    keepalive: bool,
    input: Input,
) -> Outcome {
    let (writer, reader) = tokio::io::duplex(SOCKET_BUFFER);
    let frames = Frames(Arc::new(Mutex::new(writer)));
    let (opened, to_dial) = mpsc::unbounded_channel();
    let nops = async {
        loop {
            sleep(Duration::from_secs(10)).await;
            frames.write(NOP, 0, &[]).await;
        }
    };
    let silence = if keepalive {
        Duration::from_secs(30)
    } else {
        Duration::MAX
    };
    tokio::select! {
        () = port::pump(link, reader) => Ok(()),
        () = dial_each(link, destination, to_dial, &frames) => Ok(()),
        () = nops, if keepalive => Ok(()),
        outcome = receive(input, opened, silence) => outcome,
    }
}

async fn receive(
    mut input: Input,
    opened: mpsc::UnboundedSender<Opened>,
    silence: Duration,
) -> Outcome {
    let budget = Arc::new(Semaphore::new(RECEIVE_BUDGET));
    let mut streams = HashMap::new();
    let mut pending = BytesMut::new();
    while let Ok(Some((kind, payload))) = timeout(silence, input.recv()).await {
        match kind {
            wire::FLAG if payload[..] == port::TERMINATE => break,
            wire::DATA => pending.extend_from_slice(&payload),
            _ => {}
        }
        while let Some(mut header) = pending.get(..8) {
            let (version, command, length, id) = (
                header.get_u8(),
                header.get_u8(),
                header.get_u16_le(),
                header.get_u32_le(),
            );
            if pending.len() < 8 + usize::from(length) {
                break;
            }
            let body = Bytes::copy_from_slice(&pending.split_to(8 + usize::from(length))[8..]);
            match (version, command) {
                (1, SYN) => {
                    let (sender, receiver) = mpsc::unbounded_channel();
                    streams.insert(id, sender);
                    let _ = opened.send((id, receiver));
                }
                (1, FIN) => drop(streams.remove(&id)),
                (1, PSH) => {
                    let share = Arc::clone(&budget).acquire_many_owned(length.into()).await;
                    if let (Some(stream), Ok(share)) = (streams.get(&id), share) {
                        let _ = stream.send((body, share));
                    }
                }
                (1, NOP) => {}
                _ => return Err("smux: invalid protocol".into()),
            }
        }
    }
    Ok(())
}

async fn dial_each(
    link: &Link,
    destination: SocketAddr,
    mut to_dial: mpsc::UnboundedReceiver<Opened>,
    frames: &Frames,
) {
    let mut streams = JoinSet::new();
    while let Some((id, upload)) = to_dial.recv().await {
        while streams.try_join_next().is_some() {}
        if let Ok(connection) = port::dial(link, destination).await {
            streams.spawn(carry(id, connection, upload, frames.clone()));
        } else {
            link.send(wire::FLAG, &CONNECT_FAILED).await;
            frames.write(FIN, id, &[]).await;
        }
    }
}

/// The end of either direction ends both, and a reply that was still to come is lost.
async fn carry(
    id: u32,
    mut connection: TcpStream,
    mut upload: mpsc::UnboundedReceiver<Piece>,
    frames: Frames,
) {
    let (mut reader, mut writer) = connection.split();
    let mut up = std::pin::pin!(async {
        while let Some((piece, _share)) = upload.recv().await {
            if writer.write_all(&piece).await.is_err() {
                break;
            }
        }
    });
    let (mut buffer, mut up_ended) = (vec![0; MAX_BODY], false);
    while !up_ended {
        let count = tokio::select! {
            () = &mut up => break,
            read = reader.read(&mut buffer) => match read {
                Ok(count @ 1..) => count,
                _ => break,
            },
        };
        // A frame that was begun has to be finished.
        let mut writing = std::pin::pin!(frames.write(PSH, id, &buffer[..count]));
        tokio::select! {
            () = &mut writing => {}
            () = &mut up => {
                up_ended = true;
                writing.await;
            }
        }
    }
    frames.write(FIN, id, &[]).await;
}
