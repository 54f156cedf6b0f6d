//! The side of scp that sends. Like a real one, it follows links and goes on after a failure.

use adit_core::{Error, Result};

use super::Invocation;
use super::peer::Peer;
use crate::files::RemotePath;
use crate::filesystem::{Filesystem, Links, PIECE, Reader, Status};

/// Sends each of the invocation's paths.
pub(super) async fn send(
    invocation: &Invocation,
    files: &Filesystem,
    peer: &mut Peer<'_>,
) -> Result<()> {
    peer.is_content().await?;
    let mut source = Source {
        is_recursive: invocation.has(b'r'),
        preserves: invocation.has(b'p'),
        steps: Vec::new(),
        files,
        peer,
    };
    for given in invocation.paths.iter().rev() {
        let name = given
            .rsplit(|&byte| byte == b'/')
            .find(|part| !part.is_empty());
        source.steps.push(Step::Send(Box::new(Item {
            path: RemotePath::new(given)?,
            name: name.unwrap_or(b".").to_vec(),
            status: None,
        })));
    }
    while let Some(step) = source.steps.pop() {
        match step {
            Step::Send(item) => source.send(*item).await?,
            Step::Leave => drop(source.announce(b"E\n").await?),
        }
    }
    Ok(())
}

struct Source<'a, 'b> {
    is_recursive: bool,
    preserves: bool,
    /// What is left to do, with the next step last.
    steps: Vec<Step>,
    files: &'a Filesystem,
    peer: &'a mut Peer<'b>,
}

enum Step {
    Send(Box<Item>),
    Leave,
}

struct Item {
    path: RemotePath,
    name: Vec<u8>,
    /// What its directory's listing said, unless it is a link.
    status: Option<Status>,
}

/// An item that has been found fit to send.
enum Opened {
    File(Box<Reader>),
    Directory(Status, Vec<(Vec<u8>, Status)>),
}

impl Source<'_, '_> {
    async fn send(&mut self, item: Item) -> Result<()> {
        match self.open(&item).await {
            Ok(Opened::File(reader)) => self.file(&item, *reader).await,
            Ok(Opened::Directory(status, entries)) => self.directory(&item, &status, entries).await,
            Err(error) => self.report(&item, error).await,
        }
    }

    async fn open(&mut self, item: &Item) -> Result<Opened> {
        if item.name.contains(&b'\n') {
            return Err(Error::failed(
                "scp cannot carry a name that holds a newline",
            ));
        }
        let status = match item.status.clone() {
            Some(status) => status,
            None => self.files.describe(&item.path, Links::Followed).await?,
        };
        if status.is_file() {
            let reader = Reader::open(self.files, item.path.clone()).await?;
            Ok(Opened::File(Box::new(reader)))
        } else if status.is_directory() && self.is_recursive {
            Ok(Opened::Directory(
                status,
                self.files.list(&item.path).await?,
            ))
        } else {
            Err(Error::failed("not a regular file"))
        }
    }

    async fn file(&mut self, item: &Item, mut reader: Reader) -> Result<()> {
        let status = reader.status().clone();
        if !self.header('C', &status, status.size, &item.name).await? {
            return Ok(());
        }
        let mut failure = None;
        let mut offset = 0;
        while offset < status.size {
            let length =
                usize::try_from(status.size - offset).map_or(PIECE, |left| left.min(PIECE));
            let read = match failure.take() {
                None => reader.read(self.files, offset, length).await,
                Some(error) => Err(error),
            };
            let data = match read {
                Ok(data) if !data.is_empty() => data,
                // The size has been promised, so the rest is filler, and the failure follows it.
                other => {
                    self.files.lost().map_or(Ok(()), Err)?;
                    let shrunk = || Error::failed("it shrank while it was being read");
                    failure = Some(other.err().unwrap_or_else(shrunk));
                    vec![0; length].into()
                }
            };
            self.peer.write(&data).await?;
            offset += data.len() as u64;
        }
        match failure {
            Some(error) => self.report(item, error).await?,
            None => self.peer.reply(Ok(())).await?,
        }
        self.peer.is_content().await.map(drop)
    }

    async fn directory(
        &mut self,
        item: &Item,
        status: &Status,
        entries: Vec<(Vec<u8>, Status)>,
    ) -> Result<()> {
        if !self.header('D', status, 0, &item.name).await? {
            return Ok(());
        }
        self.steps.push(Step::Leave);
        for (name, status) in entries.into_iter().rev() {
            if name != b"." && name != b".." {
                self.steps.push(Step::Send(Box::new(Item {
                    path: item.path.join(&name),
                    name,
                    status: Some(status).filter(|status| !status.is_link()),
                })));
            }
        }
        Ok(())
    }

    /// Announces a file or directory, and returns whether the client takes it.
    async fn header(
        &mut self,
        verb: char,
        status: &Status,
        size: u64,
        name: &[u8],
    ) -> Result<bool> {
        let times = format!(
            "T{} 0 {} 0\n",
            status.modified.max(0),
            status.accessed.max(0)
        );
        if self.preserves && !self.announce(times.as_bytes()).await? {
            return Ok(false);
        }
        let start = format!("{verb}{:04o} {size} ", status.mode & 0o6777);
        self.announce(&[start.as_bytes(), name, b"\n"].concat())
            .await
    }

    async fn announce(&mut self, record: &[u8]) -> Result<bool> {
        self.peer.write(record).await?;
        self.peer.is_content().await
    }

    async fn report(&mut self, item: &Item, error: Error) -> Result<()> {
        self.files.lost().map_or(Ok(()), Err)?;
        self.peer.reply(Err(error.context(&item.path))).await
    }
}
