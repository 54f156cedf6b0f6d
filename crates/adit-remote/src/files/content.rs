//! Where an upload's bytes come from.

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use adit_core::{Error, Result};
use bytes::Bytes;
use tokio::io::AsyncRead;

use super::local::{hash, local_error, locally};
use crate::os;

/// The bytes of a file that is to be uploaded.
#[derive(Clone)]
pub struct Content {
    source: Source,
    pub(super) size: u64,
}

#[derive(Clone)]
enum Source {
    Bytes(Bytes),
    /// Opened only when it is read, since a tree may hold more files than can be open.
    Path(PathBuf),
    File(Arc<std::fs::File>),
}

impl Content {
    /// Takes bytes in memory.
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self {
            size: bytes.len() as u64,
            source: Source::Bytes(bytes),
        }
    }

    /// Takes a regular file on this computer.
    pub fn path(path: &Path) -> Result<Self> {
        let metadata = fs_err::metadata(path).map_err(|error| local_error(&error))?;
        if !metadata.is_file() {
            return Err(Error::failed(format!(
                "{} is not a regular file",
                path.display()
            )));
        }
        // Files under /proc have content and no size.
        if metadata.len() == 0 {
            return fs_err::read(path)
                .map(Self::bytes)
                .map_err(|error| local_error(&error));
        }
        Ok(Self {
            source: Source::Path(path.to_owned()),
            size: metadata.len(),
        })
    }

    /// Takes a file on this computer that has been listed with this size.
    pub(super) fn listed(path: &Path, size: u64) -> Self {
        Self {
            source: Source::Path(path.to_owned()),
            size,
        }
    }

    pub(crate) fn file(file: std::fs::File, size: u64) -> Self {
        Self {
            source: Source::File(Arc::new(file)),
            size,
        }
    }

    /// Returns the SHA-256 of all of it.
    pub async fn sha256(&self) -> Result<String> {
        let content = self.clone();
        locally(move |stop| hash(content.read(0, content.size)?, stop).map(hex::encode)).await
    }

    /// Returns a reader of all of it, for a job's stdin.
    pub(super) fn stream(self) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
        let mut file = match self.source {
            Source::Bytes(bytes) => return Ok(Box::new(io::Cursor::new(bytes))),
            Source::Path(path) => fs_err::File::open(path)?.into_parts().0,
            Source::File(file) => file.try_clone()?,
        };
        file.rewind()?;
        Ok(Box::new(tokio::fs::File::from_std(file)))
    }

    /// Returns a reader of up to `length` bytes from `offset` on.
    pub(super) fn read(&self, offset: u64, length: u64) -> io::Result<impl Read + use<>> {
        let reader: Box<dyn Read> = match &self.source {
            Source::Bytes(bytes) => Box::new(io::Cursor::new(
                bytes.slice(usize::try_from(offset).unwrap_or(0)..),
            )),
            Source::Path(path) => Box::new(ReadAt(
                Arc::new(fs_err::File::open(path)?.into_parts().0),
                offset,
            )),
            Source::File(file) => Box::new(ReadAt(Arc::clone(file), offset)),
        };
        Ok(reader.take(length))
    }
}

/// Reads from an offset of its own, so that several pieces can share one open file.
struct ReadAt(Arc<std::fs::File>, u64);

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        os::files::read_at(&self.0, buffer, self.1).inspect(|count| self.1 += *count as u64)
    }
}
