//! A local port whose connections lead to a [`Forward`].

mod disconnect;
mod listen;
mod port;

use std::net::SocketAddr;
use std::time::Duration;

use adit_core::{Error, Result};
use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;

pub(crate) use self::disconnect::Opening;
pub use self::listen::{Listen, reachable};
pub use self::port::Port;
pub(crate) use self::port::Service;
use crate::Forward;
use crate::os::{self, peer};
use crate::relay::{EndedBy, relay};
use crate::transport::Pipe;

const LINGER: Duration = Duration::from_secs(2);

/// A [`Port`] that leads to one destination.
pub struct Tunnel {
    port: Port,
    forward: Forward,
}

impl Tunnel {
    /// Binds the port. No session is started until one is needed.
    pub async fn open(listen: &Listen, forward: Forward) -> Result<Self> {
        let port = Port::open(listen, forward.clone(), forward.context().clone()).await?;
        Ok(Self { port, forward })
    }

    /// Returns the address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Returns where its connections lead.
    pub fn forward(&self) -> &Forward {
        &self.forward
    }

    /// Returns the port, which goes on serving.
    pub fn into_port(self) -> Port {
        self.port
    }

    /// Closes the port, as [`Port::close`] describes.
    pub async fn close(self) -> Result<()> {
        self.port.close().await
    }
}

impl Service for Forward {
    fn destination(&self) -> String {
        self.route().destination()
    }

    fn serve<'a>(
        &'a self,
        mut stream: TcpStream,
        closing: &'a CancellationToken,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut opening = Opening::default();
            let work = async {
                let pipe = tokio::select! {
                    pipe = self.open() => pipe?,
                    () = given_up(closing) => return Err(Error::failed("the tunnel closed before the instance was reached")),
                };
                relay_noting(pipe, &mut stream, closing, &mut opening).await
            };
            if let Err(error) = work.await {
                if opening.disconnect(&mut stream, &error).await {
                    os::close_gently(&stream);
                }
                self.warn(&error);
            }
        })
    }
}

/// Returns when a port that is closing waits no longer for a connection to be made.
pub(crate) async fn given_up(closing: &CancellationToken) {
    closing.cancelled().await;
    sleep(LINGER).await;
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
pub(crate) async fn relay_noting(
    pipe: Box<dyn Pipe>,
    stream: &mut TcpStream,
    closing: &CancellationToken,
    opening: &mut Opening,
) -> Result<()> {
    let _ = stream.set_nodelay(true);
    let is_gone = peer::close_detector(stream);
    let (reader, writer) = stream.split();
    let Opening {
        first_bytes,
        is_answered,
    } = opening;
    let reader = InspectReader::new(reader, |bytes| {
        first_bytes.extend(bytes.iter().take(8 - first_bytes.len()))
    });
    let writer = InspectWriter::new(writer, |_| *is_answered = true);
    if relay(pipe, reader, writer, is_gone, closing).await? == EndedBy::ThisSide {
        return Ok(());
    }
    finish(stream, closing).await;
    Ok(())
}

/// Ends a connection in order, after all that was written to it.
pub(crate) async fn finish(stream: &mut TcpStream, closing: &CancellationToken) {
    os::close_gently(stream);
    // Closing with unread input would reset the connection, and take the unread reply with it.
    let _ = stream.shutdown().await;
    let mut nowhere = tokio::io::sink();
    let unread = timeout(LINGER, tokio::io::copy(stream, &mut nowhere));
    closing.run_until_cancelled(unread).await;
}
