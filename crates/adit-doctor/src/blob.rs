//! A stretch of bytes that can be read anywhere: a file, a part of one, or something inflated.

use std::fs::File;
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem, StorageFull};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use tempfile::{SpooledData, SpooledTempFile};

/// The most that is inflated into memory. More goes into a file without a name.
const MAX_IN_MEMORY: usize = 4 << 20;
/// How a gzip stream starts.
pub(crate) const GZIP: &[u8] = b"\x1f\x8b\x08";

/// A range of a file or of memory. Clones share the bytes.
#[derive(Clone)]
pub(crate) struct Blob {
    store: Arc<Store>,
    start: u64,
    pub len: u64,
}

enum Store {
    File(File),
    Memory(Vec<u8>),
}

impl Blob {
    /// Opens a regular file, and refuses anything else.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        let metadata = fs_err::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other(format!(
                "{} is not a regular file",
                path.display()
            )));
        }
        Ok(Self {
            store: Arc::new(Store::File(fs_err::File::open(path)?.into())),
            start: 0,
            len: metadata.len(),
        })
    }

    /// Reads all of a stream, which may have at most `limit` bytes.
    pub fn collect(stream: impl Read, limit: u64) -> io::Result<Self> {
        let mut spool = SpooledTempFile::new(MAX_IN_MEMORY);
        let len = io::copy(
            &mut io::BufReader::with_capacity(256 << 10, stream.take(limit + 1)),
            &mut spool,
        )
        .map_err(|error| match error.kind() {
            NotFound | PermissionDenied | ReadOnlyFilesystem | StorageFull => {
                io::Error::other(format!(
                    "cannot unpack it in {}: {error}",
                    std::env::temp_dir().display()
                ))
            }
            _ => error,
        })?;
        if len > limit {
            return Err(io::Error::other(format!(
                "it unpacks to more than the limit of {} MiB",
                limit >> 20
            )));
        }
        Ok(match spool.into_inner() {
            SpooledData::InMemory(bytes) => bytes.into_inner().into(),
            SpooledData::OnDisk(file) => Self {
                store: Arc::new(Store::File(file)),
                start: 0,
                len,
            },
        })
    }

    /// Returns a range of this one, clipped to what there is.
    pub fn part(&self, offset: u64, len: u64) -> Self {
        let offset = offset.min(self.len);
        Self {
            store: Arc::clone(&self.store),
            start: self.start + offset,
            len: len.min(self.len - offset),
        }
    }

    /// Fills as much of the buffer as there is, and returns that part.
    pub fn read_into<'b>(&self, offset: u64, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
        let wanted = usize::try_from(self.len.saturating_sub(offset))
            .unwrap_or(usize::MAX)
            .min(buffer.len());
        let buffer = &mut buffer[..wanted];
        let start = self.start + offset.min(self.len);
        match &*self.store {
            Store::File(file) => crate::os::read_exact_at(file, buffer, start)?,
            Store::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[usize::try_from(start).unwrap_or(0)..][..wanted])
            }
        }
        Ok(buffer)
    }

    /// Returns the first bytes, up to `max_length` of them.
    pub fn head(&self, max_length: usize) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; max_length.min(usize::try_from(self.len).unwrap_or(max_length))];
        self.read_into(0, &mut buffer)?;
        Ok(buffer)
    }

    /// Returns the offset from which there are only zeros, which is the length if it ends in none.
    pub fn start_of_final_zeros(&self) -> io::Result<u64> {
        const BLOCK: usize = 64 << 10;
        static ZEROS: [u8; BLOCK] = [0; BLOCK];
        let mut end = self.len;
        while end > 0 {
            let start = end.saturating_sub(BLOCK as u64);
            let block = self.part(start, end - start).head(BLOCK)?;
            if block != ZEROS[..block.len()] {
                let last = block.iter().rposition(|byte| *byte != 0).unwrap_or(0);
                return Ok(start + last as u64 + 1);
            }
            end = start;
        }
        Ok(0)
    }

    /// Returns a reader that starts at the first byte.
    pub fn reader(&self) -> Reader {
        Reader {
            blob: self.clone(),
            position: 0,
        }
    }

    /// Returns a reader of what the bytes unpack to as gzip.
    pub fn inflater(&self) -> impl Read + use<> {
        flate2::read::GzDecoder::new(self.reader())
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            len: bytes.len() as u64,
            store: Arc::new(Store::Memory(bytes)),
            start: 0,
        }
    }
}

/// Reads a [`Blob`] as a stream.
pub(crate) struct Reader {
    blob: Blob,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.blob.read_into(self.position, buffer)?.len();
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.blob.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
