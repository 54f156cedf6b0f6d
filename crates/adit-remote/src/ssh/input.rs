//! A channel's input.
//!
//! russh widens the client's window as data arrives, and stops the whole connection while a channel
//! is not read. A command that writes before it reads on would then never finish. So input is taken
//! ahead of its reader, up to a limit, and waits in memory or in a file that has no name.

use std::io::{self, Read, Seek, SeekFrom, Write};

use bytes::Bytes;
use parking_lot::Mutex;
use russh::{ChannelMsg, ChannelReadHalf};
use tempfile::SpooledTempFile;
use tokio::io::AsyncBufRead;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// The limit for a reader that never waits for its own output. This much stays in memory.
pub(super) const SMALL_BACKLOG: u64 = 4 << 20;
/// The limit for any other.
pub(super) const MAX_BACKLOG: u64 = 256 << 20;
const READ_SIZE: u64 = 64 << 10;

/// What a client sends on a channel.
pub(super) struct Input {
    /// Data that ends without the client's EOF is an error.
    pub data: Box<dyn AsyncBufRead + Send + Unpin>,
    /// The terminal's columns and rows, once they have changed.
    pub size: watch::Receiver<(u32, u32)>,
    _receiving: AbortOnDropHandle<()>,
}

/// Starts to take a channel's input, and cancels `hung_up` when the channel closes.
///
/// With `limit` bytes waiting, the connection stops until the reader has caught up.
pub(super) fn receive(
    mut channel: ChannelReadHalf,
    limit: u64,
    hung_up: CancellationToken,
) -> Input {
    let (deliver, mut pieces) = mpsc::channel::<io::Result<Bytes>>(1);
    let (resize, size) = watch::channel((0, 0));
    let task = tokio::spawn(async move {
        let backlog = Mutex::new(Backlog::new(limit));
        let arrived = Notify::new();
        let left = Notify::new();
        let take = async {
            while let Some(message) = channel.wait().await {
                match message {
                    ChannelMsg::Data { data } => {
                        while !backlog.lock().push(&data) {
                            left.notified().await;
                        }
                    }
                    ChannelMsg::WindowChange {
                        col_width,
                        row_height,
                        ..
                    } => drop(resize.send((col_width, row_height))),
                    ChannelMsg::Eof => backlog.lock().finish(Ok(())),
                    ChannelMsg::Close => break,
                    _ => {}
                }
                arrived.notify_one();
            }
            backlog
                .lock()
                .finish(Err(io::ErrorKind::ConnectionReset.into()));
            arrived.notify_one();
            hung_up.cancel();
        };
        let pass_on = async {
            let deliver = deliver;
            loop {
                let next = backlog.lock().pop();
                left.notify_one();
                match next {
                    None => arrived.notified().await,
                    Some(Ok(piece)) if piece.is_empty() => return,
                    Some(piece) => drop(deliver.send(piece).await),
                }
            }
        };
        tokio::join!(take, pass_on);
    });
    let pieces = futures_util::stream::poll_fn(move |context| pieces.poll_recv(context));
    Input {
        data: Box::new(StreamReader::new(pieces)),
        size,
        _receiving: AbortOnDropHandle::new(task),
    }
}

/// A ring, so that its file never grows past the limit, however much passes through.
struct Backlog {
    spool: SpooledTempFile,
    limit: u64,
    read: u64,
    written: u64,
    end: Option<io::Result<()>>,
}

impl Backlog {
    fn new(limit: u64) -> Self {
        Self {
            spool: SpooledTempFile::new(usize::try_from(SMALL_BACKLOG).unwrap_or(usize::MAX)),
            limit,
            read: 0,
            written: 0,
            end: None,
        }
    }

    fn waiting(&self) -> u64 {
        self.written - self.read
    }

    fn finish(&mut self, end: io::Result<()>) {
        self.end.get_or_insert(end);
    }

    /// Adds one packet's data, or returns `false` if there is no room for it yet.
    fn push(&mut self, data: &[u8]) -> bool {
        if self.end.is_some() {
            return true;
        }
        if self.waiting() + data.len() as u64 > self.limit {
            return false;
        }
        if self.waiting() == 0 {
            self.read = 0;
            self.written = 0;
        }
        let (first, second) = data.split_at(self.before_wrap(self.written, data.len() as u64));
        if let Err(error) = self.write(first).and_then(|()| self.write(second)) {
            self.finish(Err(error));
        }
        true
    }

    fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.spool
            .seek(SeekFrom::Start(self.written % self.limit))?;
        self.spool.write_all(data)?;
        self.written += data.len() as u64;
        Ok(())
    }

    /// `None` when there is nothing yet. An empty piece is the end, and also follows an error.
    fn pop(&mut self) -> Option<io::Result<Bytes>> {
        if self.waiting() == 0 {
            return Some(std::mem::replace(self.end.as_mut()?, Ok(())).map(|()| Bytes::new()));
        }
        let mut piece = vec![0; self.before_wrap(self.read, self.waiting().min(READ_SIZE))];
        let outcome = self
            .spool
            .seek(SeekFrom::Start(self.read % self.limit))
            .and_then(|_| self.spool.read_exact(&mut piece));
        self.read += piece.len() as u64;
        Some(outcome.map(|()| piece.into()))
    }

    /// Returns how many of `length` bytes from `position` on lie before the end of the ring.
    fn before_wrap(&self, position: u64, length: u64) -> usize {
        let length = length.min(self.limit - position % self.limit);
        usize::try_from(length).expect("it is no longer than a packet")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_never_catches_up_gets_all_from_a_file_that_stays_within_the_limit() {
        const LIMIT: u64 = 200_003;
        let mut random = fastrand::Rng::with_seed(1);
        let mut sent = vec![0; 3_000_000];
        random.fill(&mut sent);
        let mut backlog = Backlog::new(LIMIT);
        let mut received = Vec::new();
        for packet in sent.chunks(30_011) {
            while !backlog.push(packet) {
                received.extend(backlog.pop().unwrap().unwrap());
            }
        }
        while let Some(piece) = backlog.pop() {
            received.extend(piece.unwrap());
        }
        assert!(received == sent);
        assert_eq!(backlog.spool.seek(SeekFrom::End(0)).unwrap(), LIMIT);
    }
}
