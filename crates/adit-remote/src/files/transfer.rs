//! How a copy is divided, and how far it has come.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// One session moves under 1 MB a second, so large copies use up to this many.
pub const DEFAULT_SESSIONS: usize = 14;
/// Offsets are counted in these on the instance.
pub(crate) const BLOCK: u64 = 64 << 10;
/// Files up to this size travel whole, many to a job. Larger ones are cut into pieces.
pub(super) const SMALL_FILE: u64 = 512 << 10;
/// What a small file costs beyond its content: its name, its sum, and the time to create it.
pub(super) const FILE_OVERHEAD: u64 = 200;
const MAX_FILES_IN_A_JOB: usize = 1000;
const MAX_BYTES_IN_A_JOB: u64 = 1 << 20;

/// A copy's limit on sessions, and its progress.
#[derive(Debug)]
pub struct Transfer {
    pub(super) max_sessions: usize,
    total: AtomicU64,
    done: AtomicU64,
}

impl Transfer {
    /// Creates a transfer that uses at most this many sessions.
    pub fn new(max_sessions: usize) -> Self {
        Self {
            max_sessions,
            total: AtomicU64::new(0),
            done: AtomicU64::new(0),
        }
    }

    /// Returns the bytes of content that have been sent, and those that are to be sent in all.
    pub fn progress(&self) -> (u64, u64) {
        (
            self.done.load(Ordering::Relaxed),
            self.total.load(Ordering::Relaxed),
        )
    }

    /// Records that so many bytes are still to be sent.
    pub(super) fn expect(&self, bytes: u64) {
        let (done, _) = self.progress();
        self.total
            .store(done.saturating_add(bytes), Ordering::Relaxed);
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Default for Transfer {
    fn default() -> Self {
        Self::new(DEFAULT_SESSIONS)
    }
}

/// Takes at most `size` bytes, which is a whole number of blocks, off the first of the ranges.
pub(super) fn cut_range(ranges: &mut VecDeque<Range<u64>>, size: u64) -> (Range<u64>, u64) {
    let whole = ranges.pop_front().unwrap_or_default();
    let end = whole.end.min(whole.start + size);
    if end < whole.end {
        ranges.push_front(end..whole.end);
    }
    (whole.start..end, end - whole.start)
}

/// Takes small files of about `size` bytes in all, and returns them with what they cost.
pub(super) fn cut_batch<T>(
    files: &mut VecDeque<T>,
    size: u64,
    cost: impl Fn(&T) -> u64,
) -> (Vec<T>, u64) {
    let mut batch = Vec::new();
    let mut total = 0;
    while total < size.min(MAX_BYTES_IN_A_JOB)
        && batch.len() < MAX_FILES_IN_A_JOB
        && let Some(file) = files.pop_front()
    {
        total += cost(&file);
        batch.push(file);
    }
    (batch, total)
}
