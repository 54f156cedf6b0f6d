//! A local port whose connections lead to a [`Forward`].

mod disconnect;
mod listen;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::disconnect::Opening;
pub use self::listen::{Listen, reachable};
use crate::Forward;
use crate::os;
use crate::os::peer::{self, Owner};
use crate::relay::{EndedBy, relay};
use crate::transport::Pipe;

const DRAIN_TIMEOUT: Duration = Duration::from_mins(2);
const LINGER: Duration = Duration::from_secs(2);
/// How long after a lack of descriptors a connection may still be one that waited through it.
const BACKLOG_TIME: Duration = Duration::from_secs(5);
const ANY_USER_HINT: &str =
    "To let every local user in, give --any-user (in Terraform, `any_user = true`).";
const DESCRIPTORS_HINT: &str = "Raise `ulimit -n`.";

/// An open port. Dropping it closes the port and breaks its connections. [`close`](Self::close) is gentler.
pub struct Tunnel {
    shared: Arc<Shared>,
    acceptor: AbortOnDropHandle<()>,
}

struct Shared {
    address: SocketAddr,
    forward: Forward,
    connections: TaskTracker,
    last_used: Mutex<Instant>,
    /// When the process last had no descriptor to spare.
    last_shortage: Mutex<Option<Instant>>,
    closing: CancellationToken,
    dropped: CancellationToken,
}

impl Tunnel {
    /// Binds the port. No session is started until one is needed.
    pub async fn open(listen: &Listen, forward: Forward) -> Result<Self> {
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
            address,
            last_shortage: Mutex::default(),
            forward,
            connections: TaskTracker::new(),
            last_used: Mutex::new(Instant::now()),
            closing: CancellationToken::new(),
            dropped: CancellationToken::new(),
        });
        let acceptor =
            tokio::spawn(Arc::clone(&shared).accept(listener, is_loopback && !listen.any_user));
        Ok(Self {
            shared,
            acceptor: AbortOnDropHandle::new(acceptor),
        })
    }

    /// Returns the address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.shared.address
    }

    /// Returns where its connections lead.
    pub fn forward(&self) -> &Forward {
        &self.shared.forward
    }

    /// Returns for how long it has had no connection.
    pub fn idle_time(&self) -> Duration {
        if self.shared.connections.is_empty() {
            self.shared.last_used.lock().elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// Closes the port, and delivers what peers have already sent: a program may exit with megabytes still in its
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
            let stream = match accepted {
                Ok((stream, _)) => stream,
                // The connection waits in the backlog.
                Err(error) if self.await_descriptors(&error).await => continue,
                Err(_) => return,
            };
            reset_unless_finished(&stream);
            if !own_user_only || self.is_own(&stream).await {
                self.connections.spawn(Arc::clone(&self).serve(stream));
            }
        }
    }

    /// Returns whether the connection is this user's, and warns if it is not.
    async fn is_own(&self, stream: &TcpStream) -> bool {
        let owner = loop {
            match peer::owner(stream) {
                Ok(owner) => break owner,
                Err(error) if self.await_descriptors(&error).await => {}
                Err(_) => return false,
            }
        };
        let was_held_up = self
            .last_shortage
            .lock()
            .is_some_and(|time| time.elapsed() < BACKLOG_TIME);
        let (why, hint) = match owner {
            Owner::Trusted => return true,
            Owner::Other(user) => (
                format!("it belongs to another user (uid {user})"),
                ANY_USER_HINT,
            ),
            Owner::Unknown if was_held_up => (
                "it was closed while it waited for a descriptor".to_owned(),
                DESCRIPTORS_HINT,
            ),
            Owner::Unknown => (
                "its owner cannot be told, as when a program closes it at once".to_owned(),
                ANY_USER_HINT,
            ),
        };
        let summary = format!("refused a connection to {}: {why}", self.address);
        self.forward
            .warn(&Error::new(ErrorKind::Denied, summary).hint(hint));
        false
    }

    /// Warns of a lack of descriptors, and pauses. Returns `false` if the tunnel is closing.
    async fn await_descriptors(&self, error: &std::io::Error) -> bool {
        let warning = Error::caused("cannot accept a connection", error);
        self.forward.warn(&warning.hint(DESCRIPTORS_HINT));
        let pause = sleep(Duration::from_secs(1));
        let has_paused = self.closing.run_until_cancelled(pause).await.is_some();
        *self.last_shortage.lock() = Some(Instant::now());
        has_paused
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) {
        let mut opening = Opening::default();
        let work = async {
            let given_up = async {
                self.closing.cancelled().await;
                sleep(LINGER).await;
            };
            let pipe = tokio::select! {
                pipe = self.forward.open() => pipe?,
                () = given_up => return Err(Error::failed("the tunnel closed before the instance was reached")),
            };
            relay_noting(pipe, &mut stream, &self.closing, &mut opening).await
        };
        if let Some(Err(error)) = self.dropped.run_until_cancelled(work).await {
            if opening.disconnect(&mut stream, &error).await {
                os::close_gently(&stream);
            }
            self.forward.warn(&error);
        }
        *self.last_used.lock() = Instant::now();
    }
}

/// Copies between a pipe and a TCP peer, which is reset unless the destination ends the connection.
pub async fn relay_tcp(pipe: Box<dyn Pipe>, mut stream: TcpStream) -> Result<()> {
    reset_unless_finished(&stream);
    relay_noting(
        pipe,
        &mut stream,
        &CancellationToken::new(),
        &mut Opening::default(),
    )
    .await
}

/// Makes any close a reset, even the kernel's after a SIGKILL. An orderly close would pass for the
/// destination's own, and a download that was cut short for a whole one.
fn reset_unless_finished(stream: &TcpStream) {
    let _ = stream.set_zero_linger();
}

/// Relays, and notes in `opening` how the connection began.
async fn relay_noting(
    pipe: Box<dyn Pipe>,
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
    if relay(pipe, reader, writer, is_gone, closing).await? == EndedBy::ThisSide {
        return Ok(());
    }
    os::close_gently(stream);
    // Closing with unread input would reset the connection, and take the unread reply with it.
    let _ = stream.shutdown().await;
    let mut nowhere = tokio::io::sink();
    let unread = timeout(LINGER, tokio::io::copy(stream, &mut nowhere));
    closing.run_until_cancelled(unread).await;
    Ok(())
}
