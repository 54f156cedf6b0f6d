//! A session's output, cut into lines.

use adit_core::Result;
use bytes::{Bytes, BytesMut};

use super::wire::damaged;
use crate::session::{Output, Receiver};

/// The most that a pump reads for one credit, which is all that a pipe holds.
pub(super) const CHUNK: usize = 64 << 10;
const LONGEST_LINE: usize = 2 * CHUNK;

pub(super) struct Lines {
    pub receiver: Receiver,
    buffer: BytesMut,
    searched: usize,
}

impl Lines {
    pub fn new(receiver: Receiver) -> Self {
        Self {
            receiver,
            buffer: BytesMut::new(),
            searched: 0,
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Bytes> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self
                    .buffer
                    .split_to(std::mem::take(&mut self.searched) + offset + 1)
                    .freeze();
                return Ok(line.slice_ref(line.trim_ascii_end()));
            }
            self.searched = self.buffer.len();
            if self.searched > LONGEST_LINE {
                return Err(damaged());
            }
            match self.receiver.next().await? {
                Output::Data(data) => self.buffer.extend_from_slice(&data),
                Output::Closed(reason) => return Err(self.receiver.ended(&reason)),
                _ => {}
            }
        }
    }
}
