//! One of a job's output streams, on its way to a local writer.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::wire::Marked;

/// After a stop, a writer that takes nothing for this long is given no more.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// The chunks that have arrived and are not written yet. Each is owed a credit when it leaves.
pub(super) struct Outlet {
    pub marked: Marked,
    /// Whether the instance has reported the end of the stream.
    pub has_ended: bool,
    chunks: VecDeque<Bytes>,
    /// Whether the writer has been given up on, so that output is dropped.
    is_abandoned: bool,
    last_progress: Instant,
}

impl Outlet {
    pub fn new(mark: &str, now: Instant) -> Self {
        Self {
            marked: Marked::new(mark),
            has_ended: false,
            chunks: VecDeque::new(),
            is_abandoned: false,
            last_progress: now,
        }
    }

    /// Returns how many chunks are waiting.
    pub fn waiting(&self) -> usize {
        self.chunks.len()
    }

    /// Returns what to write next. Empty bytes ask for a flush, which completes a chunk.
    pub fn front(&self) -> Option<Bytes> {
        self.chunks.front().cloned()
    }

    /// Takes a chunk, and returns how many credits are due.
    pub fn push(&mut self, chunk: Bytes, now: Instant) -> usize {
        if self.is_abandoned {
            return 1;
        }
        if self.chunks.is_empty() {
            self.last_progress = now;
        }
        self.chunks.push_back(chunk);
        0
    }

    /// Records a write of `count` bytes or a flush, and returns how many credits are due.
    pub fn advance(&mut self, count: usize, now: Instant) -> usize {
        self.last_progress = now;
        match self.chunks.front_mut() {
            Some(chunk) if chunk.is_empty() => {
                self.chunks.pop_front();
                1
            }
            Some(chunk) => {
                chunk.advance(count);
                0
            }
            None => 0,
        }
    }

    /// Drops this and all later output, and returns how many credits are due.
    pub fn abandon(&mut self) -> usize {
        self.is_abandoned = true;
        self.chunks.drain(..).count()
    }

    /// Returns when a job that was stopped at `stopped_at` should give up on the writer.
    pub fn stall_deadline(&self, stopped_at: Instant) -> Option<Instant> {
        (!self.chunks.is_empty()).then(|| self.last_progress.max(stopped_at) + STALL_TIMEOUT)
    }
}
