//! A channel's input.
//!
//! russh widens the client's window as data arrives, and stops the whole connection while a channel
//! is not read. A command that writes before it reads on would then never finish. So input is always
//! taken, and what the command is not ready for waits in a file that has no name.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use russh::{ChannelMsg, ChannelReadHalf};
use tempfile::SpooledTempFile;
use tokio::io::AsyncRead;
use tokio::sync::{Notify, mpsc};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const IN_MEMORY: usize = 4 << 20;
/// Past this the connection does stop, until the command has caught up.
const MAX_BACKLOG: u64 = 256 << 20;

/// Returns the channel's input, and cancels `hung_up` when the channel closes. Input that ends without the client's EOF is an error.
pub(super) fn receive(
    mut channel: ChannelReadHalf,
    hung_up: CancellationToken,
) -> (impl AsyncRead + Send + Unpin, AbortOnDropHandle<()>) {
    let (deliver, mut pieces) = mpsc::channel::<io::Result<Bytes>>(1);
    let task = tokio::spawn(async move {
        let backlog = Mutex::new(Backlog::new());
        let arrived = Notify::new();
        let take = async {
            while let Some(message) = channel.wait().await {
                match message {
                    ChannelMsg::Data { data } => backlog.lock().push(&data),
                    ChannelMsg::Eof => drop(backlog.lock().end.get_or_insert(Ok(()))),
                    ChannelMsg::Close => break,
                    _ => {}
                }
                arrived.notify_one();
                while backlog.lock().waiting() > MAX_BACKLOG {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
            backlog
                .lock()
                .end
                .get_or_insert(Err(io::ErrorKind::ConnectionAborted.into()));
            arrived.notify_one();
            hung_up.cancel();
        };
        let pass_on = async {
            let deliver = deliver;
            loop {
                let next = backlog.lock().pop();
                match next {
                    None => arrived.notified().await,
                    Some(Ok(piece)) if piece.is_empty() => return,
                    Some(piece) => drop(deliver.send(piece).await),
                }
            }
        };
        tokio::join!(take, pass_on);
    });
    (
        StreamReader::new(futures_util::stream::poll_fn(move |context| {
            pieces.poll_recv(context)
        })),
        AbortOnDropHandle::new(task),
    )
}

struct Backlog {
    spool: SpooledTempFile,
    read: u64,
    written: u64,
    end: Option<io::Result<()>>,
}

impl Backlog {
    fn new() -> Self {
        Self {
            spool: SpooledTempFile::new(IN_MEMORY),
            read: 0,
            written: 0,
            end: None,
        }
    }

    fn waiting(&self) -> u64 {
        self.written - self.read
    }

    fn push(&mut self, data: &[u8]) {
        if self.end.is_some() {
            return;
        }
        if self.waiting() == 0 {
            self.read = 0;
            self.written = 0;
        }
        match self
            .spool
            .seek(SeekFrom::Start(self.written))
            .and_then(|_| self.spool.write_all(data))
        {
            Ok(()) => self.written += data.len() as u64,
            Err(error) => self.end = Some(Err(error)),
        }
    }

    /// `None` when there is nothing yet. An empty piece is the end, and also follows an error.
    fn pop(&mut self) -> Option<io::Result<Bytes>> {
        if self.waiting() == 0 {
            return Some(std::mem::replace(self.end.as_mut()?, Ok(())).map(|()| Bytes::new()));
        }
        let mut piece = vec![0; usize::try_from(self.waiting().min(64 << 10)).ok()?];
        let outcome = self
            .spool
            .seek(SeekFrom::Start(self.read))
            .and_then(|_| self.spool.read_exact(&mut piece));
        self.read += piece.len() as u64;
        Some(outcome.map(|()| piece.into()))
    }
}
