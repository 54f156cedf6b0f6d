//! One instance's output among that of many.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use crate::InstanceId;

/// A longer line is broken, so that output without newlines cannot fill the memory.
const MAX_LINE: usize = 64 << 10;

/// Writes whole lines, each after its instance's id, when it is flushed. A shutdown ends the last one.
pub(super) struct Prefixed<W> {
    stream: W,
    prefix: String,
    line: Vec<u8>,
    whole_lines: Vec<u8>,
    pub has_failed: bool,
}

impl<W: AsyncWrite + Unpin> Prefixed<W> {
    /// Wraps `stream` for the output of one instance.
    pub fn new(instance: &InstanceId, stream: W) -> Self {
        Self {
            stream,
            prefix: format!("{instance}: "),
            line: Vec::new(),
            whole_lines: Vec::new(),
            has_failed: false,
        }
    }

    fn end_line(&mut self) {
        self.line.pop_if(|last| *last == b'\n');
        self.whole_lines.extend(self.prefix.as_bytes());
        self.whole_lines.append(&mut self.line);
        self.whole_lines.push(b'\n');
    }

    fn poll_lines(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.whole_lines.is_empty() {
            let count = ready!(Pin::new(&mut self.stream).poll_write(context, &self.whole_lines))?;
            self.whole_lines.drain(..count);
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Prefixed<W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") || self.line.len() > MAX_LINE {
                self.end_line();
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = ready!(self.poll_lines(context));
        self.has_failed |= outcome.is_err();
        Poll::Ready(outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.line.is_empty() {
            self.end_line();
        }
        self.poll_flush(context)
    }
}
