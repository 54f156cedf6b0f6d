//! An SFTP server, played here so that the instance needs none.

mod file;
mod wire;

use std::collections::HashMap;

use adit_core::{Cause, Error, ErrorKind, Result};
use futures_util::{SinkExt, StreamExt};
use tokio_util::codec::LengthDelimitedCodec;

use self::file::File;
use self::wire::{Fields, MAX_PACKET, Reply, kind};
use super::channel::Pipes;
use super::client::Client;
use crate::files::RemotePath;
use crate::filesystem::{Filesystem, Links, Request, Status};
use crate::posix::filesystem as answers;

/// Each open file may hold some pieces in memory.
const MAX_HANDLES: usize = 512;
/// Leaves room for a reply's header.
const MAX_READ: usize = MAX_PACKET - 1024;
const ENTRIES_IN_A_REPLY: usize = 100;
/// The extensions of OpenSSH's server that are offered, with their versions.
const EXTENSIONS: [(&str, &str); 7] = [
    ("posix-rename@openssh.com", "1"),
    ("statvfs@openssh.com", "2"),
    ("hardlink@openssh.com", "1"),
    ("fsync@openssh.com", "1"),
    ("lsetstat@openssh.com", "1"),
    ("expand-path@openssh.com", "1"),
    ("copy-data", "1"),
];

/// Serves the client until its input ends.
pub(super) async fn serve(client: &Client, pipes: Pipes<'_>) -> Result<()> {
    let host = client.host().await?;
    let files = client
        .while_there(Filesystem::open(&host, "adit: serve SFTP".to_owned()))
        .await?;
    client.settle_script(&files).await;
    let mut server = Server {
        files: &files,
        handles: HashMap::new(),
        last_handle: 0,
    };
    let outcome = client.while_there(server.run(pipes)).await;
    drop(server);
    files.close().await;
    outcome
}

struct Server<'a> {
    files: &'a Filesystem,
    handles: HashMap<u32, Handle>,
    last_handle: u32,
}

enum Handle {
    File(Box<File>),
    /// The entries that have not been sent.
    Directory(std::vec::IntoIter<(Vec<u8>, Status)>),
}

impl Server<'_> {
    async fn run(&mut self, pipes: Pipes<'_>) -> Result<()> {
        let broken = |error| Error::caused("the SFTP connection broke", &error);
        let mut packets = LengthDelimitedCodec::builder()
            .max_frame_length(MAX_PACKET)
            .new_framed(tokio::io::join(pipes.stdin, pipes.stdout));
        while let Some(packet) = packets.next().await {
            let mut fields = Fields(packet.map_err(broken)?.freeze());
            let kind = fields.byte()?;
            let id = fields.number()?;
            let packet = if kind == kind::INIT {
                wire::version(&EXTENSIONS)
            } else {
                let reply = self.answer(kind, &mut fields).await;
                self.files.lost().map_or(Ok(()), Err)?;
                reply.unwrap_or_else(Reply::Refused).encode(id)
            };
            packets.send(packet).await.map_err(broken)?;
        }
        Ok(())
    }

    async fn answer(&mut self, kind: u8, fields: &mut Fields) -> Result<Reply> {
        let files = self.files;
        match kind {
            kind::CLOSE => match self
                .handles
                .remove(&fields.handle()?)
                .ok_or_else(no_handle)?
            {
                Handle::File(file) => file.close(files).await?,
                Handle::Directory(_) => {}
            },
            kind::READ => {
                let file = self.file(fields)?;
                let offset = fields.offset()?;
                let length = MAX_READ.min(fields.number()? as usize);
                let data = file.read(files, offset, length).await?;
                let is_end = data.is_empty() && length > 0;
                return Ok(if is_end {
                    Reply::EndOfFile
                } else {
                    Reply::Data(data)
                });
            }
            kind::WRITE => {
                let file = self.file(fields)?;
                file.write(files, fields.offset()?, &fields.string()?)
                    .await?;
            }
            kind::FSTAT => return Ok(Reply::Attributes(self.file(fields)?.status(files).await?)),
            kind::FSETSTAT => self.file(fields)?.change(files, fields.changes()?).await?,
            kind::READDIR => return self.read_directory(fields),
            kind::SYMLINK => {
                // OpenSSH has these two the other way round than the draft, and all clients follow it.
                let target = fields.string()?;
                RemotePath::new(&target)?;
                let link = Request::SymbolicLink(target.to_vec(), fields.path()?);
                files.send(link).await?;
            }
            kind::EXTENDED => return self.answer_extension(fields).await,
            kind::OPEN..=kind::READLINK => return self.answer_about_path(kind, fields).await,
            _ => return Ok(Reply::Unsupported),
        }
        Ok(Reply::Done)
    }

    async fn answer_about_path(&mut self, kind: u8, fields: &mut Fields) -> Result<Reply> {
        let files = self.files;
        let path = self.landed_path(fields).await?;
        let request = match kind {
            kind::OPEN => {
                self.check_room()?;
                let file =
                    File::open(files, path, fields.number()?, fields.changes()?.mode).await?;
                return Ok(self.add(Handle::File(Box::new(file))));
            }
            kind::OPENDIR => {
                self.check_room()?;
                return Ok(self.add(Handle::Directory(files.list(&path).await?.into_iter())));
            }
            kind::STAT => {
                return files
                    .describe(&path, Links::Followed)
                    .await
                    .map(Reply::Attributes);
            }
            kind::LSTAT => {
                return files
                    .describe(&path, Links::Themselves)
                    .await
                    .map(Reply::Attributes);
            }
            kind::REALPATH => {
                return self
                    .ask_for_path(Request::Resolve(path))
                    .await
                    .map(Reply::Path);
            }
            kind::READLINK => {
                return self
                    .ask_for_path(Request::ReadLink(path))
                    .await
                    .map(Reply::Path);
            }
            kind::SETSTAT => Request::Change(path, Links::Followed, fields.changes()?),
            kind::REMOVE => Request::Remove(path),
            kind::MKDIR => Request::MakeDirectory(path, fields.changes()?.mode.unwrap_or(0o777)),
            kind::RMDIR => Request::RemoveDirectory(path),
            kind::RENAME => return self.rename(path, fields.path()?, Request::Rename).await,
            _ => return Ok(Reply::Unsupported),
        };
        files.send(request).await.map(|_| Reply::Done)
    }

    async fn answer_extension(&mut self, fields: &mut Fields) -> Result<Reply> {
        let files = self.files;
        let request = match &fields.string()?[..] {
            b"posix-rename@openssh.com" => {
                let from = self.landed_path(fields).await?;
                return self.rename(from, fields.path()?, Request::Replace).await;
            }
            b"statvfs@openssh.com" => {
                let answer = files.send(Request::Measure(fields.path()?)).await?;
                let [sizes_and_counts @ .., free_inodes, longest_name] = answers::usage(&answer)?;
                // The free inodes are all available, and there is no id and no flag.
                let rest = [free_inodes, free_inodes, 0, 0, longest_name];
                return Ok(Reply::Numbers([&sizes_and_counts[..], &rest].concat()));
            }
            b"hardlink@openssh.com" => {
                Request::HardLink(self.landed_path(fields).await?, fields.path()?)
            }
            b"fsync@openssh.com" => {
                let file = self.file(fields)?;
                file.land(files).await?;
                Request::Sync(file.path.clone())
            }
            b"lsetstat@openssh.com" => {
                let path = self.landed_path(fields).await?;
                let changes = fields.changes()?;
                let is_link = files.describe(&path, Links::Themselves).await?.is_link();
                if is_link && (changes.mode.is_some() || changes.size.is_some()) {
                    return Ok(Reply::Unsupported);
                }
                Request::Change(path, Links::Themselves, changes)
            }
            b"expand-path@openssh.com" => {
                return self.expand(&fields.string()?).await.map(Reply::Path);
            }
            b"copy-data" => return self.copy(fields).await.map(|()| Reply::Done),
            _ => return Ok(Reply::Unsupported),
        };
        files.send(request).await.map(|_| Reply::Done)
    }

    /// Reads a path, and lands what has been written to it, so that the request sees that.
    async fn landed_path(&mut self, fields: &mut Fields) -> Result<RemotePath> {
        let path = fields.path()?;
        for handle in self.handles.values_mut() {
            if let Handle::File(file) = handle
                && file.path == path
            {
                // Its own close reports a failure.
                drop(file.land(self.files).await);
            }
        }
        Ok(path)
    }

    /// Renames a file, and has its handles follow it.
    async fn rename(
        &mut self,
        from: RemotePath,
        to: RemotePath,
        request: fn(RemotePath, RemotePath) -> Request,
    ) -> Result<Reply> {
        self.files.send(request(from.clone(), to.clone())).await?;
        for handle in self.handles.values_mut() {
            if let Handle::File(file) = handle
                && file.path == from
            {
                file.follow(to.clone());
            }
        }
        Ok(Reply::Done)
    }

    fn read_directory(&mut self, fields: &mut Fields) -> Result<Reply> {
        let Some(Handle::Directory(entries)) = self.handles.get_mut(&fields.handle()?) else {
            return Err(no_handle());
        };
        let some: Vec<_> = entries.take(ENTRIES_IN_A_REPLY).collect();
        Ok(if some.is_empty() {
            Reply::EndOfFile
        } else {
            Reply::Entries(some)
        })
    }

    /// Resolves a path that may start with `~` or `~user`.
    async fn expand(&mut self, given: &[u8]) -> Result<Vec<u8>> {
        let (first, rest) = given.split_at(memchr::memchr(b'/', given).unwrap_or(given.len()));
        let path = match first {
            [b'~', user @ ..] if !user.is_empty() => {
                let unknown = || {
                    Error::new(ErrorKind::NotFound, "no such user").with_cause(Cause::NoSuchFile)
                };
                let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
                if !user.iter().all(is_plain) {
                    return Err(unknown());
                }
                let user = String::from_utf8_lossy(user).into_owned();
                let home = self.ask_for_path(Request::Home(user)).await?;
                if home == first {
                    return Err(unknown());
                }
                RemotePath::new([&home, rest].concat())?
            }
            _ => RemotePath::new(given)?,
        };
        self.ask_for_path(Request::Resolve(path)).await
    }

    /// Copies between two open files. A length of zero is all the rest.
    async fn copy(&mut self, fields: &mut Fields) -> Result<()> {
        let files = self.files;
        let from = fields.handle()?;
        let from_offset = fields.offset()?;
        let length = Some(fields.offset()?)
            .filter(|length| *length > 0)
            .unwrap_or(u64::MAX);
        let to = fields.handle()?;
        let to_offset = fields.offset()?;
        let source_path = self.file_by_number(from)?.path.clone();
        if source_path == self.file_by_number(to)?.path {
            return Err(Error::failed("a file cannot be copied onto itself"));
        }
        let mut done = 0;
        while done < length {
            let wanted = usize::try_from(length - done).map_or(MAX_READ, |left| left.min(MAX_READ));
            let source = self.file_by_number(from)?;
            let data = source
                .read(files, from_offset.saturating_add(done), wanted)
                .await?;
            if data.is_empty() {
                break;
            }
            let destination = self.file_by_number(to)?;
            destination
                .write(files, to_offset.saturating_add(done), &data)
                .await?;
            done += data.len() as u64;
        }
        Ok(())
    }

    async fn ask_for_path(&mut self, request: Request) -> Result<Vec<u8>> {
        Ok(answers::path(&self.files.send(request).await?).to_vec())
    }

    fn check_room(&self) -> Result<()> {
        if self.handles.len() >= MAX_HANDLES {
            return Err(Error::failed(format!(
                "{MAX_HANDLES} files are open already"
            )));
        }
        Ok(())
    }

    fn add(&mut self, handle: Handle) -> Reply {
        self.last_handle = self.last_handle.wrapping_add(1);
        self.handles.insert(self.last_handle, handle);
        Reply::Handle(self.last_handle)
    }

    fn file(&mut self, fields: &mut Fields) -> Result<&mut File> {
        self.file_by_number(fields.handle()?)
    }

    fn file_by_number(&mut self, number: u32) -> Result<&mut File> {
        match self.handles.get_mut(&number) {
            Some(Handle::File(file)) => Ok(file),
            _ => Err(no_handle()),
        }
    }
}

fn no_handle() -> Error {
    Error::failed("no such file is open")
}
