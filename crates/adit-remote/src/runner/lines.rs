//! A terminal's output, cut into lines.

use adit_core::Result;
use bytes::{Bytes, BytesMut};

use super::orders::OUTPUT_CHUNK;
use super::wire::damaged;
use crate::InstanceId;
use crate::transport::{ProcessEvent, ProcessOutput, session_ended};

/// More than a chunk of output takes in base64.
const MAX_LINE: usize = 2 * OUTPUT_CHUNK;

pub(super) struct Lines {
    output: Box<dyn ProcessOutput>,
    instance: InstanceId,
    buffer: BytesMut,
    searched: usize,
}

impl Lines {
    pub fn new(output: Box<dyn ProcessOutput>, instance: InstanceId) -> Self {
        Self {
            output,
            instance,
            buffer: BytesMut::new(),
            searched: 0,
        }
    }

    /// Returns the next line without its ending, and is safe to cancel. A close is an error.
    pub async fn next(&mut self) -> Result<Bytes> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self.buffer.split_to(self.searched + offset + 1).freeze();
                self.searched = 0;
                return Ok(line.slice_ref(line.trim_ascii_end()));
            }
            self.searched = self.buffer.len();
            if self.searched > MAX_LINE {
                return Err(damaged());
            }
            self.fill().await?;
        }
    }

    /// Returns the next bytes, whether they end a line or not, and is safe to cancel. A close is an error.
    pub async fn next_bytes(&mut self) -> Result<Bytes> {
        while self.buffer.is_empty() {
            self.fill().await?;
        }
        self.searched = 0;
        Ok(self.buffer.split().freeze())
    }

    /// Takes back the end of what [`next_bytes`](Self::next_bytes) has just given.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    async fn fill(&mut self) -> Result<()> {
        match self.output.next().await? {
            ProcessEvent::Stdout(data) => self.buffer.extend_from_slice(&data),
            ProcessEvent::Closed(reason) => return Err(session_ended(&self.instance, &reason)),
            ProcessEvent::Stderr(_) | ProcessEvent::Exited(_) => {}
        }
        Ok(())
    }

    /// Returns whether the terminal is known to have closed.
    pub fn is_over(&self) -> bool {
        self.output.is_over()
    }
}
