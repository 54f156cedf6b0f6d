//! A local port whose connections lead to a [`Forward`].

mod excuse;
mod listen;
mod peer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use adit_core::{Error, Result, duration};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::excuse::Opening;
pub use self::listen::{Listen, reachable};
use crate::forward::{Connection, Forward};

const DRAIN_TIMEOUT: Duration = Duration::from_mins(2);
const LINGER: Duration = Duration::from_secs(2);

/// Dropping it closes the port and breaks its connections. [`close`](Self::close) is gentler.
pub struct Tunnel {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: AbortOnDropHandle<()>,
}

struct Shared {
    forward: Arc<Forward>,
    connections: TaskTracker,
    last_used: Mutex<Instant>,
    closing: CancellationToken,
    dropped: CancellationToken,
}

impl Tunnel {
    /// Binds the port. No session is started until one is needed.
    pub async fn open(listen: &Listen, forward: Arc<Forward>) -> Result<Self> {
        let listener = listen.bind().await?;
        let address = listener
            .local_addr()
            .map_err(|error| Error::caused("cannot listen", &error))?;
        let is_loopback = address.ip().to_canonical().is_loopback();
        if !is_loopback {
            let warning = Error::failed(format!(
                "anyone who can reach {address} can reach {}",
                forward.route().destination()
            ));
            forward.warn(&warning.hint("Listen on 127.0.0.1 to keep the tunnel to yourself."));
        }
        let shared = Arc::new(Shared {
            forward,
            connections: TaskTracker::new(),
            last_used: Mutex::new(Instant::now()),
            closing: CancellationToken::new(),
            dropped: CancellationToken::new(),
        });
        let acceptor =
            tokio::spawn(Arc::clone(&shared).accept(listener, is_loopback && !listen.any_user));
        Ok(Self {
            address,
            shared,
            acceptor: AbortOnDropHandle::new(acceptor),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn forward(&self) -> &Arc<Forward> {
        &self.shared.forward
    }

    /// For how long it has had no connection.
    pub fn idle_time(&self) -> Duration {
        if self.shared.connections.is_empty() {
            self.shared.last_used.lock().elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// Delivers what peers have already sent: a program may exit with megabytes still in its
    /// socket. Connections that are merely open are not waited for.
    pub async fn close(mut self) -> Result<()> {
        self.shared.closing.cancel();
        let _ = (&mut self.acceptor).await;
        self.shared.connections.close();
        timeout(DRAIN_TIMEOUT, self.shared.connections.wait())
            .await
            .map_err(|_| {
                let destination = self.shared.forward.route().destination();
                Error::failed(format!(
                    "data for {destination} was still undelivered {} after the tunnel closed",
                    duration::format(DRAIN_TIMEOUT)
                ))
            })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.shared.dropped.cancel();
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, own_user_only: bool) {
        loop {
            let accepted = tokio::select! {
                biased;
                accepted = listener.accept() => accepted,
                () = self.closing.cancelled() => return,
            };
            match accepted {
                Ok((stream, _)) => match own_user_only.then(|| peer::check_owner(&stream)) {
                    Some(Err(error)) => self.reset(&stream, &error),
                    _ => drop(self.connections.spawn(Arc::clone(&self).serve(stream))),
                },
                // Out of descriptors, most likely. The connection waits in the backlog.
                Err(error) => {
                    self.forward.warn(
                        &Error::caused("cannot accept a connection", &error)
                            .hint("Raise `ulimit -n`."),
                    );
                    if self
                        .closing
                        .run_until_cancelled(sleep(Duration::from_secs(1)))
                        .await
                        .is_none()
                    {
                        return;
                    }
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) {
        let mut opening = Opening::default();
        let work = async {
            let given_up = async {
                self.closing.cancelled().await;
                sleep(LINGER).await;
            };
            let connection = tokio::select! {
                connection = Box::pin(self.forward.open()) => connection?,
                () = given_up => return Err(Error::failed("the tunnel closed before the instance was reached")),
            };
            carry_noting(connection, &mut stream, &self.closing, &mut opening).await
        };
        match self.dropped.run_until_cancelled(work).await {
            Some(Ok(())) => {}
            Some(Err(error)) if opening.excuse(&mut stream, &error).await => {
                self.forward.warn(&error)
            }
            Some(Err(error)) => self.reset(&stream, &error),
            None => drop(stream.set_zero_linger()),
        }
        *self.last_used.lock() = Instant::now();
    }

    /// A reset, because an orderly close would pass for the destination's own.
    fn reset(&self, stream: &TcpStream, why: &Error) {
        self.forward.warn(why);
        let _ = stream.set_zero_linger();
    }
}

/// [`Connection::carry`] for a TCP peer.
pub async fn carry(
    connection: Connection,
    stream: &mut TcpStream,
    closing: &CancellationToken,
) -> Result<()> {
    carry_noting(connection, stream, closing, &mut Opening::default()).await
}

async fn carry_noting(
    connection: Connection,
    stream: &mut TcpStream,
    closing: &CancellationToken,
    opening: &mut Opening,
) -> Result<()> {
    let _ = stream.set_nodelay(true);
    let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
    let (reader, writer) = stream.split();
    let Opening {
        first_bytes,
        is_answered,
    } = opening;
    let reader = InspectReader::new(reader, |bytes| {
        first_bytes.extend(bytes.iter().take(8 - first_bytes.len()))
    });
    let writer = InspectWriter::new(writer, |_| *is_answered = true);
    let is_gone = || ends.is_none_or(|(peer, local)| peer::has_closed(peer, local));
    connection.carry(reader, writer, is_gone, closing).await?;
    // Closing with unread input would reset the connection, and take the unread reply with it.
    let _ = stream.shutdown().await;
    let _ = closing
        .run_until_cancelled(timeout(
            LINGER,
            tokio::io::copy(stream, &mut tokio::io::sink()),
        ))
        .await;
    Ok(())
}
