//! Keeping a command's output in bounded memory.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use adit_core::Masker;
use tokio::io::AsyncWrite;

/// A writer that keeps the end of what it is given, with secrets masked.
pub struct Capture {
    limit: usize,
    masker: Masker,
    /// Up to `limit`, and before that enough to recognise a secret that the cut goes through.
    tail: VecDeque<u8>,
    total: u64,
}

/// What a [`Capture`] kept.
pub struct Captured {
    pub text: String,
    /// How many bytes before `text` were not kept.
    pub dropped: u64,
}

impl Capture {
    /// Creates a writer that keeps the last `limit` bytes.
    pub fn new(limit: usize, masker: &Masker) -> Self {
        Self {
            limit,
            masker: masker.clone(),
            tail: VecDeque::new(),
            total: 0,
        }
    }

    /// Returns what was kept, starting at a whole character.
    pub fn finish(mut self) -> Captured {
        let bytes = self.tail.make_contiguous();
        let mut start = bytes.len().saturating_sub(self.limit);
        while start > 0 && bytes.get(start).is_some_and(|byte| byte & 0xc0 == 0x80) {
            start += 1;
        }
        let text = String::from_utf8_lossy(&self.masker.mask_range(bytes, start..bytes.len()))
            .into_owned();
        Captured {
            text,
            dropped: self.total - (bytes.len() - start) as u64,
        }
    }
}

impl Captured {
    /// Returns the last `count` lines, made safe to print in an error.
    pub fn last_lines(&self, count: usize) -> String {
        const MAX_LENGTH: usize = 8 << 10;
        let text = self.text.trim_end();
        let by_lines = text
            .rmatch_indices('\n')
            .nth(count - 1)
            .map_or(0, |(at, _)| at + 1);
        adit_core::text::printable(
            &text[by_lines.max(text.ceil_char_boundary(text.len().saturating_sub(MAX_LENGTH)))..],
        )
    }
}

impl AsyncWrite for Capture {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.total += bytes.len() as u64;
        self.tail.extend(bytes);
        let excess = self
            .tail
            .len()
            .saturating_sub(self.limit + self.masker.longest());
        self.tail.drain(..excess);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_secret_at_the_cut_or_across_writes_is_masked() {
        let mut masker = Masker::default();
        masker.add("hunter22");
        let mut capture = Capture::new(20, &masker);
        for piece in ["0123456789 hunt", "er22 and hun", "ter22\nend"] {
            capture.write_all(piece.as_bytes()).await.unwrap();
        }
        let captured = capture.finish();
        assert_eq!(
            (captured.text.as_str(), captured.dropped),
            ("*** and ***\nend", 16)
        );
        assert_eq!(captured.last_lines(1), "end");
    }
}
