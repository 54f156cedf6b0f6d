//! A listening port, whatever its connections lead to: who may connect, and how it closes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Listen, reset_unless_finished};
use crate::Context;
use crate::os::peer::{self, Owner};

const DRAIN_TIMEOUT: Duration = Duration::from_mins(2);
/// How long after a lack of descriptors a connection may still be one that waited through it.
const BACKLOG_TIME: Duration = Duration::from_secs(5);
const ANY_USER_HINT: &str =
    "To let every local user in, give --any-user (in Terraform, `any_user = true`).";
const DESCRIPTORS_HINT: &str = "Raise `ulimit -n`.";

/// What is done with the connections of a [`Port`].
pub(crate) trait Service: Send + Sync + 'static {
    /// Describes where connections lead, for messages.
    fn destination(&self) -> String;

    /// Serves one connection, and reports its failure. `closing` tells it to finish up.
    fn serve<'a>(&'a self, stream: TcpStream, closing: &'a CancellationToken) -> BoxFuture<'a, ()>;
}

/// An open port. Dropping it closes the port and breaks its connections. [`close`](Self::close) is gentler.
pub struct Port {
    shared: Arc<Shared>,
    acceptor: AbortOnDropHandle<()>,
}

struct Shared {
    address: SocketAddr,
    service: Box<dyn Service>,
    context: Context,
    connections: TaskTracker,
    last_used: Mutex<Instant>,
    /// When the process last had no descriptor to spare.
    last_shortage: Mutex<Option<Instant>>,
    closing: CancellationToken,
    dropped: CancellationToken,
}

impl Port {
    /// Binds the port, and hands its connections to `service`.
    pub(crate) async fn open(
        listen: &Listen,
        service: impl Service,
        context: Context,
    ) -> Result<Self> {
        let listener = listen.bind().await?;
        let address = listener
            .local_addr()
            .map_err(|error| Error::caused("cannot listen", &error))?;
        let is_loopback = address.ip().to_canonical().is_loopback();
        if !is_loopback {
            let warning = Error::failed(format!(
                "anyone who can reach {address} can reach {}",
                service.destination()
            ));
            context.warn(&warning.hint("Listen on 127.0.0.1 to keep the tunnel to yourself."));
        }
        let shared = Arc::new(Shared {
            address,
            service: Box::new(service),
            context,
            connections: TaskTracker::new(),
            last_used: Mutex::new(Instant::now()),
            last_shortage: Mutex::default(),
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
                let destination = self.shared.service.destination();
                Error::failed(format!(
                    "data for {destination} was still undelivered {} after the tunnel closed",
                    duration::format(DRAIN_TIMEOUT)
                ))
            })
    }
}

impl Drop for Port {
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
                format!("it belongs to another user ({user})"),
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
        self.context
            .warn(&Error::new(ErrorKind::Denied, summary).hint(hint));
        false
    }

    /// Warns of a lack of descriptors, and pauses. Returns `false` if the tunnel is closing.
    async fn await_descriptors(&self, error: &std::io::Error) -> bool {
        let warning = Error::caused("cannot accept a connection", error);
        self.context.warn(&warning.hint(DESCRIPTORS_HINT));
        let pause = sleep(Duration::from_secs(1));
        let has_paused = self.closing.run_until_cancelled(pause).await.is_some();
        *self.last_shortage.lock() = Some(Instant::now());
        has_paused
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let work = self.service.serve(stream, &self.closing);
        self.dropped.run_until_cancelled(work).await;
        *self.last_used.lock() = Instant::now();
    }
}
