//! The far side of the old scp protocol, played here so that the instance needs no scp.

use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt;

use adit_core::{Error, Result};
use tempfile::{SpooledData, SpooledTempFile};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::client::Client;
use super::provisioner::Scripts;
use crate::Host;
use crate::files::{self, Content, Kind, Mode, RemotePath, Transfer, Upload};

const IN_MEMORY: usize = 16 << 20;
const MAX_RECORD: u64 = 8192;

/// The command with which an scp client starts its far side.
pub(super) struct Invocation {
    path: RemotePath,
    flags: Vec<u8>,
    /// Terraform expects no greeting and no reply to `E`. Given them, it reads every reply one late.
    is_terraform: bool,
}

struct Peer<'a> {
    input: &'a mut (dyn AsyncBufRead + Send + Unpin),
    output: &'a mut (dyn AsyncWrite + Send + Unpin),
}

impl Invocation {
    /// Reads a command. Returns `None` for any other command, and for a path that only a shell can expand.
    pub fn parse(command: &[u8]) -> Option<Self> {
        let is_terraform = command.starts_with(b"'scp' ");
        if !is_terraform
            && (!command.starts_with(b"scp ")
                || command.iter().any(|byte| b"*?[{$`;|&<>".contains(byte)))
        {
            return None;
        }
        let words = shlex::bytes::split(command)?;
        let (path, options) = words[1..].split_last()?;
        let flags = options
            .iter()
            .map(|option| option.strip_prefix(b"-"))
            .collect::<Option<Vec<_>>>()?
            .concat();
        let is_far_side = flags.contains(&b't') != flags.contains(&b'f')
            && flags.iter().all(|flag| b"tfrpdvq-".contains(flag));
        is_far_side.then_some(Self {
            path: RemotePath::new(path).ok()?,
            flags,
            is_terraform,
        })
    }

    /// Returns the exit status. An error goes to the client as a reply, which is where it is shown.
    pub async fn run(
        self,
        client: &Client,
        input: &mut (dyn AsyncBufRead + Send + Unpin),
        output: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> u8 {
        let mut peer = Peer { input, output };
        let outcome = if self.flags.contains(&b't') {
            self.receive(client, &mut peer).await
        } else {
            self.send(client, &mut peer).await
        };
        let Err(error) = outcome else { return 0 };
        client
            .hung_up
            .run_until_cancelled(peer.write(format!("\x02{}\n", error.one_line()).as_bytes()))
            .await;
        1
    }

    async fn receive(&self, client: &Client, peer: &mut Peer<'_>) -> Result<()> {
        let mut host: Option<Host> = None;
        let mut folders: Vec<RemotePath> = Vec::new();
        let mut is_destination_taken = false;
        if !self.is_terraform {
            peer.write(b"\0").await?;
        }
        while let Some(record) = peer.record().await? {
            let (mode, size, name) = match record[0] {
                b'C' | b'D' => header(&record[1..])
                    .ok_or_else(|| Error::failed("scp sent a malformed name or size"))?,
                b'E' | b'T' => {
                    folders.pop_if(|_| record[0] == b'E');
                    if !self.is_terraform {
                        peer.write(b"\0").await?;
                    }
                    continue;
                }
                // The client's own complaint, which it has shown already.
                1 => continue,
                _ => return Err(Error::failed("scp gave up")),
            };
            // The body is read before any error, or the client would block sending it.
            let body = if record[0] == b'C' {
                Some(peer.body(size).await?)
            } else {
                None
            };
            let host = match &host {
                Some(host) => host,
                None => host.insert(client.host().await?),
            };
            if folders.is_empty() && is_destination_taken {
                return Err(Error::failed(format!(
                    "there was no directory {} to copy several things into",
                    self.path
                ))
                .hint("Create it first."));
            }
            match body {
                Some(SpooledData::InMemory(script))
                    if self.is_terraform
                        && !self.flags.contains(&b'r')
                        && Scripts::is_script(name) =>
                {
                    client
                        .scripts
                        .keep(&self.path.join(name), script.into_inner());
                }
                Some(body) => {
                    let content = match body {
                        SpooledData::InMemory(bytes) => Content::bytes(bytes.into_inner()),
                        SpooledData::OnDisk(file) => Content::file(file, size),
                    };
                    let mode = if self.flags.contains(&b'p') {
                        Mode::Exactly(mode)
                    } else {
                        Mode::IfNew(mode)
                    };
                    let file =
                        Upload::new(content, self.place(host, folders.last(), name).await?, mode);
                    files::upload(host, vec![file], &Transfer::default()).await?;
                }
                None => {
                    // As with real scp, a destination that is missing becomes the directory itself.
                    let path = if folders.is_empty()
                        && !self.flags.contains(&b'd')
                        && files::inspect(host, &self.path).await?.is_none()
                    {
                        is_destination_taken = true;
                        self.path.clone()
                    } else {
                        self.place(host, folders.last(), name).await?
                    };
                    files::make_directory(host, &path, Some(mode | 0o700)).await?;
                    folders.push(path);
                }
            }
            peer.write(b"\0").await?;
        }
        Ok(())
    }

    /// Returns where `name` goes. Terraform always names the directory to copy into, and real scp would make a file of a missing one.
    async fn place(
        &self,
        host: &Host,
        folder: Option<&RemotePath>,
        name: &[u8],
    ) -> Result<RemotePath> {
        if let Some(folder) = folder {
            return Ok(folder.join(name));
        }
        if self.is_terraform {
            files::make_directory(host, &self.path, None).await?;
        } else if !files::inspect(host, &self.path)
            .await?
            .is_some_and(|entry| entry.kind == Kind::Directory)
        {
            let must_be_directory = self.flags.contains(&b'd');
            return if must_be_directory {
                Err(Error::failed(format!("{} is not a directory", self.path)))
            } else {
                Ok(self.path.clone())
            };
        }
        Ok(self.path.join(name))
    }

    /// Fetches it all into a private folder first, with the checks of any other copy.
    async fn send(&self, client: &Client, peer: &mut Peer<'_>) -> Result<()> {
        peer.reply().await?;
        let folder = tempfile::Builder::new()
            .prefix("adit-scp-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .map_err(|error| failed(&error))?;
        let root = folder.path().join(std::ffi::OsStr::from_bytes(
            self.path.name().unwrap_or(b"files"),
        ));
        files::copy_from(
            &client.host().await?,
            &self.path,
            &root,
            self.flags.contains(&b'r'),
            &Transfer::default(),
        )
        .await?;
        let mut open_folders = 0;
        for entry in files::walk(&root, true).map_err(|error| failed(&error))? {
            let path = files::under(&root, &entry.path);
            let name = path.file_name().unwrap_or_default().as_bytes();
            let depth = path.components().count() - root.components().count();
            peer.leave(&mut open_folders, depth).await?;
            // A link would be followed on this computer, where it means something else.
            if matches!(entry.kind, Kind::Link(_)) || entry.path.contains(&b'\n') {
                peer.write(
                    format!(
                        "\x01adit: left out {}, a link or a name that scp cannot carry\n",
                        name.escape_ascii()
                    )
                    .as_bytes(),
                )
                .await?;
                continue;
            }
            let (verb, size) = if entry.kind == Kind::Directory {
                ('D', 0)
            } else {
                ('C', entry.size)
            };
            peer.write(
                &[
                    format!("{verb}{:04o} {size} ", entry.mode).as_bytes(),
                    name,
                    b"\n",
                ]
                .concat(),
            )
            .await?;
            peer.reply().await?;
            if entry.kind == Kind::Directory {
                open_folders += 1;
                continue;
            }
            let mut file = tokio::fs::File::open(&path)
                .await
                .map_err(|error| failed(&error))?;
            let copied = client
                .hung_up
                .run_until_cancelled(tokio::io::copy(&mut file, &mut peer.output))
                .await;
            copied
                .unwrap_or(Err(io::ErrorKind::BrokenPipe.into()))
                .map_err(|error| failed(&error))?;
            peer.write(b"\0").await?;
            peer.reply().await?;
        }
        peer.leave(&mut open_folders, 0).await
    }
}

impl Peer<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.output
            .write_all(bytes)
            .await
            .map_err(|error| failed(&error))
    }

    /// One line, never empty. `None` at the end of input.
    async fn record(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        (&mut self.input)
            .take(MAX_RECORD)
            .read_until(b'\n', &mut line)
            .await
            .map_err(|error| failed(&error))?;
        match line.pop() {
            None => Ok(None),
            Some(b'\n') if !line.is_empty() => Ok(Some(line)),
            Some(_) => Err(Error::failed("scp sent a malformed line")),
        }
    }

    async fn body(&mut self, mut size: u64) -> Result<SpooledData> {
        self.write(b"\0").await?;
        let mut spool = SpooledTempFile::new(IN_MEMORY);
        let mut buffer = vec![0; 64 << 10];
        while size > 0 {
            let piece = &mut buffer[..usize::try_from(size.min(64 << 10)).unwrap_or(0)];
            size -= self
                .input
                .read_exact(piece)
                .await
                .map_err(|error| failed(&error))? as u64;
            spool.write_all(piece).map_err(|error| failed(&error))?;
        }
        self.reply().await.map(|()| spool.into_inner())
    }

    async fn reply(&mut self) -> Result<()> {
        match self.input.read_u8().await.map_err(|error| failed(&error))? {
            0 => Ok(()),
            _ => Err(Error::failed("scp gave up")),
        }
    }

    async fn leave(&mut self, open_folders: &mut usize, depth: usize) -> Result<()> {
        while *open_folders > depth {
            *open_folders -= 1;
            self.write(b"E\n").await?;
            self.reply().await?;
        }
        Ok(())
    }
}

/// Reads the mode, size and name from a record such as `0644 12 name`.
fn header(record: &[u8]) -> Option<(u32, u64, &[u8])> {
    let mut fields = record.splitn(3, |&byte| byte == b' ');
    let mode = u32::from_str_radix(str::from_utf8(fields.next()?).ok()?, 8).ok()?;
    let size = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let name = fields.next().filter(|name| {
        !matches!(*name, b"" | b"..") && !name.contains(&b'/') && !name.contains(&0)
    })?;
    Some((mode & 0o777, size, name))
}

fn failed(error: &io::Error) -> Error {
    Error::caused("the copy was cut short", error)
}
