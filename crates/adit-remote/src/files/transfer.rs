//! How a copy is divided, and how far it has come.

use std::sync::atomic::{AtomicU64, Ordering};

/// One session moves under 1 MB a second, so large copies use up to this many.
pub const DEFAULT_SESSIONS: usize = 10;
/// Offsets are counted in these on the instance.
pub(crate) const BLOCK: u64 = 64 << 10;
/// Files up to this size travel whole, several to a job. Larger ones are cut into pieces.
pub(super) const SMALL_FILE: u64 = 1 << 20;
const MAX_FILES_IN_A_JOB: usize = 200;

/// A copy's limit on sessions, and its progress.
#[derive(Debug)]
pub struct Transfer {
    max_sessions: usize,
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

    /// Returns the bytes done, and the bytes in all.
    pub fn progress(&self) -> (u64, u64) {
        (
            self.done.load(Ordering::Relaxed),
            self.total.load(Ordering::Relaxed),
        )
    }

    pub(super) fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Returns how many sessions are worth starting. One takes over a second to start, in which
    /// another would have moved a megabyte.
    pub(super) fn sessions_for(&self, bytes: u64) -> usize {
        let megabytes = usize::try_from(bytes >> 20).unwrap_or(usize::MAX);
        megabytes.clamp(1, self.max_sessions)
    }
}

impl Default for Transfer {
    fn default() -> Self {
        Self::new(DEFAULT_SESSIONS)
    }
}

/// Cuts a file into offsets and lengths: large enough that starting a job costs little, and small
/// enough that all sessions end together.
pub(super) fn pieces(size: u64) -> Vec<(u64, u64)> {
    let length = (size / 64).clamp(8 * BLOCK, 32 * BLOCK) / BLOCK * BLOCK;
    let offsets = (0..size.div_ceil(length)).map(|index| index * length);
    offsets
        .map(|offset| (offset, length.min(size - offset)))
        .collect()
}

/// Puts files in groups of at most [`SMALL_FILE`] bytes.
pub(super) fn batches<T>(files: Vec<T>, size: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let mut batches = Vec::<Vec<T>>::new();
    let mut bytes = 0;
    for file in files {
        bytes += size(&file);
        match batches.last_mut() {
            Some(batch) if bytes <= SMALL_FILE && batch.len() < MAX_FILES_IN_A_JOB => {
                batch.push(file)
            }
            _ => {
                bytes = size(&file);
                batches.push(vec![file]);
            }
        }
    }
    batches
}
