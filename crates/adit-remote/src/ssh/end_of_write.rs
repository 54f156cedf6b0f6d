//! OpenSSH's notice that nobody reads a command's output any more, as after `ssh host cmd | head`.
//!
//! russh has no hook for that request. It only logs it as unknown, from the connection's own task
//! and without the channel's number. So adit listens to that log, and acts when the connection has
//! just one channel that the notice can be about.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use russh::ChannelId;
use russh::server::Session;
use tokio::io::AsyncWrite;
use tokio::task;
use tokio_util::sync::CancellationToken;

const REQUEST: &str = "eow@openssh.com";

type Channels = Arc<Mutex<HashMap<ChannelId, CancellationToken>>>;

/// The session channels of each connection, by the task that serves it.
static CONNECTIONS: LazyLock<Mutex<HashMap<task::Id, Channels>>> = LazyLock::new(|| {
    if log::set_logger(&Listener).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    Mutex::default()
});

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("russh")
    }

    fn log(&self, record: &log::Record<'_>) {
        if !self.enabled(record.metadata()) || !record.args().to_string().ends_with(REQUEST) {
            return;
        }
        let channels = task::try_id().and_then(|task| CONNECTIONS.lock().get(&task).cloned());
        let channels = channels.unwrap_or_default();
        if let [only] = &channels.lock().values().collect::<Vec<_>>()[..] {
            only.cancel();
        }
    }

    fn flush(&self) {}
}

/// One connection's interest in the notice.
#[derive(Default)]
pub(super) struct Watch {
    task: Option<task::Id>,
    channels: Channels,
}

impl Watch {
    /// Returns a token that is cancelled when the channel's output has no reader. It must be called
    /// from the connection's handler.
    pub fn add(&mut self, id: ChannelId, session: &Session) -> CancellationToken {
        if self.task.is_none() {
            self.task = task::try_id();
            let entry = self.task.map(|task| (task, Arc::clone(&self.channels)));
            CONNECTIONS.lock().extend(entry);
        }
        let mut channels = self.channels.lock();
        // A channel counts until russh has forgotten it, since a notice about it may be on its way.
        channels.retain(|other, _| session.max_packet_size(other) > 0);
        channels.entry(id).or_default().clone()
    }

    /// Forgets a channel that the client has closed.
    pub fn remove(&self, id: ChannelId) {
        self.channels.lock().remove(&id);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(task) = self.task {
            CONNECTIONS.lock().remove(&task);
        }
    }
}

/// A channel's output, which is a broken pipe once `unread` is cancelled.
pub(super) struct Output<W> {
    pub writer: Pin<Box<W>>,
    pub unread: CancellationToken,
}

impl<W: AsyncWrite> AsyncWrite for Output<W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unread.is_cancelled() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        self.writer.as_mut().poll_write(context, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_shutdown(context)
    }
}
