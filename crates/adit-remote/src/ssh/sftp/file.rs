//! A file that an SFTP client has open.
//!
//! Writes that follow each other are one run, which lands when the file is closed, or sooner if
//! the client writes elsewhere in it or looks at it. A client that leaves has changed nothing.

use adit_core::{Error, Result};

use super::wire::flag;
use crate::files::RemotePath;
use crate::filesystem::{
    Access, Changes, Filesystem, Links, Place, Reader, Request, Status, Writer,
};

/// The mode of a new file for which the client names none, before the umask.
const DEFAULT_MODE: u32 = 0o666;

/// An open file. It is known by its path, since any session may carry a piece of it.
pub(super) struct File {
    pub path: RemotePath,
    flags: u32,
    mode: u32,
    reader: Option<Reader>,
    writer: Option<Writer>,
    /// Why content was lost. Every later write fails, and so does the close.
    failure: Option<Error>,
}

impl File {
    /// Opens `path` as the client's flags say.
    pub async fn open(
        files: &Filesystem,
        path: RemotePath,
        flags: u32,
        mode: Option<u32>,
    ) -> Result<Self> {
        let mut file = Self {
            path: path.clone(),
            flags,
            mode: mode.unwrap_or(DEFAULT_MODE),
            reader: None,
            writer: None,
            failure: None,
        };
        if !file.has(flag::WRITE | flag::CREATE) {
            file.reader = Some(Reader::open(files, path).await?);
            return Ok(file);
        }
        let access = match (file.has(flag::CREATE), file.has(flag::EXCLUSIVE)) {
            (false, _) => Access::Existing,
            (true, false) => Access::Any,
            (true, true) => Access::New(file.mode | 0o200),
        };
        files.send(Request::Open(path, access)).await?;
        if file.has(flag::TRUNCATE) {
            file.writer = Some(Writer::new(file.path.clone(), file.mode, Place::Whole));
        } else if matches!(access, Access::Any) {
            file.writer = Some(file.writer_at(0));
        }
        Ok(file)
    }

    /// Returns up to `length` bytes, and fewer only at the end of the file.
    pub async fn read(
        &mut self,
        files: &Filesystem,
        offset: u64,
        length: usize,
    ) -> Result<Vec<u8>> {
        self.land(files).await?;
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => self
                .reader
                .insert(Reader::open(files, self.path.clone()).await?),
        };
        let mut data = Vec::new();
        while data.len() < length {
            let at = offset.saturating_add(data.len() as u64);
            let part = reader.read(files, at, length - data.len()).await?;
            if part.is_empty() {
                break;
            }
            data.extend_from_slice(&part);
        }
        Ok(data)
    }

    /// Takes bytes for `offset`, and returns before they have arrived.
    pub async fn write(&mut self, files: &Filesystem, offset: u64, data: &[u8]) -> Result<()> {
        if !self.has(flag::WRITE) {
            return Err(Error::failed("the file is not open for writing"));
        }
        let position = self.writer.as_ref().and_then(Writer::position);
        if position.is_some_and(|position| position != offset) || self.failure.is_some() {
            self.land(files).await?;
        }
        let writer = self.writer.take().unwrap_or_else(|| self.writer_at(offset));
        self.writer.insert(writer).write(files, data).await
    }

    /// Returns what `stat` says, with all that was written.
    pub async fn status(&mut self, files: &Filesystem) -> Result<Status> {
        self.land(files).await?;
        match &self.reader {
            Some(reader) => Ok(reader.status().clone()),
            None => files.describe(&self.path, Links::Followed).await,
        }
    }

    /// Sets attributes, after all that was written.
    pub async fn change(&mut self, files: &Filesystem, mut changes: Changes) -> Result<()> {
        // This is how OpenSSH's scp replaces a file: it writes over it, and cuts off the rest.
        let writer = self.writer.as_mut();
        changes
            .size
            .take_if(|size| writer.is_some_and(|writer| writer.cut_to(*size)));
        self.land(files).await?;
        self.reader = None;
        if changes != Changes::default() {
            files
                .send(Request::Change(self.path.clone(), Links::Followed, changes))
                .await?;
        }
        Ok(())
    }

    /// Puts what was written into the file.
    pub async fn land(&mut self, files: &Filesystem) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            self.reader = None;
            self.failure = writer.land(files).await.await.err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Lands what was written. A file that had to be new is writable until now.
    pub async fn close(mut self, files: &Filesystem) -> Result<()> {
        self.land(files).await?;
        if self.has(flag::CREATE) && self.has(flag::EXCLUSIVE) && self.mode & 0o200 == 0 {
            let status = files.describe(&self.path, Links::Followed).await?;
            let changes = Changes {
                mode: Some(status.mode & !0o200),
                ..Changes::default()
            };
            self.change(files, changes).await?;
        }
        Ok(())
    }

    /// Takes the name that the file was given after all had landed.
    pub fn follow(&mut self, path: RemotePath) {
        self.path = path;
        self.reader = None;
    }

    fn writer_at(&self, offset: u64) -> Writer {
        let place = if self.has(flag::APPEND) {
            Place::End
        } else {
            Place::At(offset)
        };
        Writer::new(self.path.clone(), self.mode, place)
    }

    /// Returns whether any of these flags is set.
    fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }
}
