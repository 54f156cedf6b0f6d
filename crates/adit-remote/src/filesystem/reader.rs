//! A file that is being read, with the next pieces asked for ahead of time.

use std::collections::BTreeMap;
use std::time::Duration;

use adit_core::{Error, Result};
use bytes::Bytes;
use tokio::time::Instant;

use super::{Filesystem, PIECE, Pending, Request, Status};
use crate::files::RemotePath;
use crate::posix::filesystem as answers;

/// How long the end of a file is believed. Clients ask past it many times, and a log grows.
const END_LIFETIME: Duration = Duration::from_secs(1);

/// A file that is open for reading.
pub(crate) struct Reader {
    path: RemotePath,
    status: Status,
    /// The piece that is being read, by its number.
    current: (u64, Bytes),
    ahead: BTreeMap<u64, Pending>,
    /// Where the file was last seen to end, and when.
    end: Option<(u64, Instant)>,
}

impl Reader {
    /// Opens the file, which brings its first piece.
    pub async fn open(files: &Filesystem, path: RemotePath) -> Result<Self> {
        let answer = files.send(Request::Read(path.clone(), 0)).await?;
        let (status, data) = answers::piece(&answer)?;
        let mut reader = Self {
            path,
            status,
            current: (0, Bytes::new()),
            ahead: BTreeMap::new(),
            end: None,
        };
        reader.accept(0, data);
        Ok(reader)
    }

    /// Returns what `stat` said when the last piece was read.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Returns up to `length` bytes, fewer at the end of a piece, and none at the end of the file.
    pub async fn read(&mut self, files: &Filesystem, offset: u64, length: usize) -> Result<Bytes> {
        let index = offset / PIECE as u64;
        let is_past_end = match self.end {
            Some((end, seen)) if offset >= end && seen.elapsed() < END_LIFETIME => {
                return Ok(Bytes::new());
            }
            end => end.is_some_and(|(end, _)| offset >= end),
        };
        if index != self.current.0 || is_past_end {
            self.fetch(files, index).await?;
        }
        let data = &self.current.1;
        let start = usize::try_from(offset % PIECE as u64).map_or(0, |start| start.min(data.len()));
        Ok(data.slice(start..data.len().min(start + length)))
    }

    async fn fetch(&mut self, files: &Filesystem, index: u64) -> Result<()> {
        let ask = |index| files.send(Request::Read(self.path.clone(), index));
        let answer = self.ahead.remove(&index).unwrap_or_else(|| ask(index));
        if index == self.current.0 + 1 {
            files.expect(self.status.size.saturating_sub(index * PIECE as u64));
            let last = (index + files.window() as u64).min(self.status.size / PIECE as u64);
            for next in index + 1..=last {
                self.ahead.entry(next).or_insert_with(|| ask(next));
            }
        } else {
            self.ahead.clear();
        }
        let (status, data) = answers::piece(&answer.await?)?;
        // Each piece opens the path anew. The kernel's own files have no size, and no steady inode.
        if status.inode != self.status.inode && self.status.size > 0 {
            return Err(Error::failed("it was replaced while it was being read"));
        }
        self.status = status;
        self.accept(index, data);
        Ok(())
    }

    fn accept(&mut self, index: u64, data: Bytes) {
        let end = index * PIECE as u64 + data.len() as u64;
        self.end = (data.len() < PIECE).then(|| (end, Instant::now()));
        self.current = (index, data);
    }
}
