//! This process's three streams, for blocking and for async code.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::io::StreamReader;

use crate::os;

const READ_SIZE: usize = 64 << 10;

/// Stdin, for a reader that may block.
pub struct Stdin;

impl Read for Stdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        os::streams::read(buffer)
    }
}

/// Stdout or stderr, for a writer that may block. What one call writes stays together.
#[derive(Clone, Copy)]
pub enum Output {
    Stdout,
    Stderr,
}

impl Write for Output {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        static TURNS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
        let _turn = TURNS[*self as usize].lock();
        os::streams::write_all(*self, data).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns stdin for async code. It reads only when it is asked to.
pub fn stdin() -> impl AsyncRead + Send + Unpin {
    let read = || {
        let mut buffer = vec![0; READ_SIZE];
        let count = Stdin.read(&mut buffer)?;
        buffer.truncate(count);
        Ok::<_, io::Error>((count > 0).then(|| (Bytes::from(buffer), ())))
    };
    let pieces = stream::try_unfold((), move |()| async move { spawn_blocking(read).await? });
    StreamReader::new(Box::pin(pieces))
}

/// Returns stdout for async code. An error may show only at the next write or flush.
pub fn stdout() -> impl AsyncWrite + Send + Unpin {
    Writer(Output::Stdout, None)
}

/// Returns stderr, as [`stdout`] does.
pub fn stderr() -> impl AsyncWrite + Send + Unpin {
    Writer(Output::Stderr, None)
}

/// A stream, and the write that is under way.
struct Writer(Output, Option<JoinHandle<io::Result<()>>>);

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let mut output = self.0;
        let owned = data.to_vec();
        self.1 = Some(spawn_blocking(move || output.write_all(&owned)));
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(write) = &mut self.1 else {
            return Poll::Ready(Ok(()));
        };
        let written = ready!(write.poll_unpin(context));
        self.1 = None;
        Poll::Ready(written?)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
