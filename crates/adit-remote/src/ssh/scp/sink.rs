//! The side of scp that receives.
//!
//! A reply that says "written" waits until that is true, unless the client is bound to say more:
//! inside a directory, or when it has begun its next record. So a tree costs no round trip for
//! each file, and a client that leaves after its last reply has lost nothing.

use std::collections::VecDeque;

use adit_core::{Cause, Error, Result};
use futures_util::future::BoxFuture;

use super::Invocation;
use super::peer::{Peer, WARNING};
use crate::files::RemotePath;
use crate::filesystem::{Changes, Filesystem, Links, Pending, Place, Request, Times, Writer};
use crate::ssh::client::Client;
use crate::ssh::provisioner::Script;

/// How many files may be on their way. Each holds at most a piece in memory.
const MAX_BEHIND: usize = 64;
const BUFFER_SIZE: usize = 64 << 10;

/// Receives what the client sends, until its input ends.
pub(super) async fn receive(
    invocation: &Invocation,
    client: &Client,
    files: &Filesystem,
    peer: &mut Peer<'_>,
) -> Result<()> {
    let [target] = &invocation.paths[..] else {
        return Err(Error::failed("ambiguous target"));
    };
    let mut sink = Sink {
        target: RemotePath::new(target)?,
        kind: Target::Missing,
        // Terraform and OpenTofu are the Go programs that ask a far side to be verbose.
        names_directory: client.is_provisioner_library && invocation.has(b'v'),
        is_recursive: invocation.has(b'r'),
        preserves: invocation.has(b'p'),
        directories: Vec::new(),
        times: None,
        behind: VecDeque::new(),
        client,
        files,
        peer,
    };
    if sink.is_recursive || !sink.names_directory {
        sink.look_at_target().await?;
    }
    if invocation.has(b'd') && sink.kind != Target::Directory {
        return Err(Error::failed("Not a directory").context(&sink.target));
    }
    sink.run().await
}

struct Sink<'a, 'b> {
    target: RemotePath,
    kind: Target,
    /// Whether the target is meant as a directory, which is made if it is missing. A real scp
    /// would make a file of it. Nothing in the protocol tells the two wishes apart.
    names_directory: bool,
    is_recursive: bool,
    preserves: bool,
    /// The directories that have been entered, and what each gets when it is left.
    directories: Vec<(RemotePath, Changes)>,
    /// The times for the next file or directory.
    times: Option<Times>,
    /// Work that has been sent and not yet answered.
    behind: VecDeque<BoxFuture<'static, Result<()>>>,
    client: &'a Client,
    files: &'a Filesystem,
    peer: &'a mut Peer<'b>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Directory,
    File,
    Missing,
    /// It was missing, and a directory that was sent has become it.
    Taken,
}

/// A record such as `C0644 12 name`.
struct Header<'a> {
    mode: u32,
    size: u64,
    name: &'a [u8],
}

impl Sink<'_, '_> {
    async fn look_at_target(&mut self) -> Result<()> {
        self.kind = match self.files.describe(&self.target, Links::Followed).await {
            Ok(status) if status.is_directory() => Target::Directory,
            Ok(_) => Target::File,
            // Any other reason shows when something is written.
            Err(_) => self.files.lost().map_or(Ok(Target::Missing), Err)?,
        };
        Ok(())
    }

    async fn run(&mut self) -> Result<()> {
        self.peer.reply(Ok(())).await?;
        while let Some(record) = self.peer.record().await? {
            let malformed = || Error::failed("the client sent a malformed name, size or time");
            match record[0] {
                b'C' => self.file(&header(&record).ok_or_else(malformed)?).await?,
                b'D' => self.enter(&header(&record).ok_or_else(malformed)?).await?,
                b'E' => self.leave().await?,
                b'T' => {
                    self.times = Some(times(&record).ok_or_else(malformed)?);
                    self.peer.reply(Ok(())).await?;
                }
                WARNING => self.peer.note_complaint(),
                _ => return Err(Error::failed("the client gave up")),
            }
        }
        self.files.finish();
        if let Err(error) = self.catch_up().await? {
            self.peer.complain(error).await;
        }
        Ok(())
    }

    async fn file(&mut self, header: &Header<'_>) -> Result<()> {
        let path = self.place(header.name, self.names_directory)?;
        let is_alone = !self.is_recursive;
        let scripts = self.client.scripts.clone().filter(|_| is_alone);
        self.peer.reply(Ok(())).await?;
        if header.size == 0
            && scripts
                .as_ref()
                .is_some_and(|scripts| scripts.has_run(&path))
        {
            self.peer.is_content().await?;
            return self.peer.reply(Ok(())).await;
        }
        self.client.settle_script(self.files).await;
        let mut steps = Vec::new();
        if self.names_directory && self.kind == Target::Missing {
            steps.push(
                self.files
                    .send(Request::MakeDirectories(self.target.clone())),
            );
            self.kind = Target::Directory;
        }
        let mut writer = Writer::new(path.clone(), header.mode, Place::Whole);
        let mut script = scripts
            .as_ref()
            .and_then(|_| Script::expecting(header.size));
        self.read_body(header.size, &mut writer, &mut script)
            .await?;
        if !self.peer.is_content().await? {
            writer.discard(self.files);
            return self.peer.reply(Ok(())).await;
        }
        steps.push(writer.land(self.files).await);
        let changes = Changes {
            mode: self.preserves.then_some(header.mode),
            times: self.times.take(),
            ..Changes::default()
        };
        steps.extend(self.change(&path, changes));
        self.behind.push_back(Box::pin(async move {
            let written = all(steps).await.map_err(|error| error.context(&path));
            match scripts.zip(script) {
                Some((scripts, script)) => scripts.remember(path, script, written),
                None => written,
            }
        }));
        self.reply_when_safe().await
    }

    /// Passes a file's content on. A failure shows when it lands, since the client sends it all first.
    async fn read_body(
        &mut self,
        size: u64,
        writer: &mut Writer,
        script: &mut Option<Script>,
    ) -> Result<()> {
        self.files.expect(size);
        let mut buffer = vec![0; BUFFER_SIZE];
        let mut left = size;
        while left > 0 {
            let length = usize::try_from(left).map_or(BUFFER_SIZE, |left| left.min(BUFFER_SIZE));
            let data = &mut buffer[..length];
            self.peer.read(data).await?;
            left -= length as u64;
            *script = script.take().and_then(|script| script.extended(data));
            drop(writer.write(self.files, data).await);
        }
        Ok(())
    }

    async fn enter(&mut self, header: &Header<'_>) -> Result<()> {
        if !self.is_recursive {
            return Err(Error::failed("the client sent a directory without -r"));
        }
        let path = self.place(header.name, false)?;
        if self.directories.is_empty() && self.kind == Target::Missing {
            self.kind = Target::Taken;
            if self.names_directory {
                drop(self.files.send(Request::MakeDirectories(path.parent())));
            }
        }
        let mode = match self.make_directory(&path, header.mode).await {
            Ok(mode) => mode,
            Err(error) => {
                self.files.lost().map_or(Ok(()), Err)?;
                self.times = None;
                return self.peer.reply(Err(error.context(&path))).await;
            }
        };
        let changes = Changes {
            mode,
            times: self.times.take(),
            ..Changes::default()
        };
        self.directories.push((path, changes));
        self.peer.reply(Ok(())).await
    }

    /// Makes a directory that can be filled, and returns any mode that it is to get afterwards.
    async fn make_directory(&mut self, path: &RemotePath, mode: u32) -> Result<Option<u32>> {
        const OWNER: u32 = 0o700;
        let made = self
            .files
            .send(Request::MakeDirectory(path.clone(), mode | OWNER));
        let status = self.files.describe(path, Links::Followed).await;
        let made = made.await;
        let status = match status {
            Ok(status) if status.is_directory() => status,
            Ok(_) => return Err(Error::failed("Not a directory")),
            Err(error) if error.cause() == Some(Cause::NoSuchFile) => {
                return Err(made.err().unwrap_or(error));
            }
            Err(error) => return Err(error),
        };
        let is_too_open = made.is_ok() && mode & OWNER != OWNER;
        Ok(if self.preserves {
            Some(mode)
        } else {
            is_too_open.then_some(status.mode & (mode | !OWNER))
        })
    }

    async fn leave(&mut self) -> Result<()> {
        if let Some((path, changes)) = self.directories.pop()
            && let Some(change) = self.change(&path, changes)
        {
            self.behind.push_back(Box::pin(async move {
                change.await.map(drop).map_err(|error| error.context(&path))
            }));
        }
        self.reply_when_safe().await
    }

    fn change(&self, path: &RemotePath, changes: Changes) -> Option<Pending> {
        let request = Request::Change(path.clone(), Links::Followed, changes);
        (changes != Changes::default()).then(|| self.files.send(request))
    }

    /// Returns where `name` goes.
    fn place(&self, name: &[u8], makes_target: bool) -> Result<RemotePath> {
        match (self.directories.last(), self.kind) {
            (Some((directory, _)), _) => Ok(directory.join(name)),
            (None, Target::Directory) => Ok(self.target.join(name)),
            (None, Target::Missing) if makes_target => Ok(self.target.join(name)),
            (None, Target::Missing | Target::File) => Ok(self.target.clone()),
            (None, Target::Taken) => Err(Error::failed(format!(
                "there was no directory {} to copy several things into",
                self.target
            ))
            .hint("Create it first.")),
        }
    }

    async fn reply_when_safe(&mut self) -> Result<()> {
        let may_go_on = self.behind.len() < MAX_BEHIND;
        let mut has_more = !self.directories.is_empty();
        if !has_more && let Some(last) = self.behind.pop_back() {
            let mut last = futures_util::future::maybe_done(last);
            has_more = tokio::select! {
                () = &mut last => false,
                has_more = self.peer.has_more() => {
                    if has_more == Ok(false) {
                        self.files.finish();
                    }
                    has_more?
                }
            };
            self.behind.push_back(Box::pin(async move {
                (&mut last).await;
                std::pin::Pin::new(&mut last)
                    .take_output()
                    .unwrap_or(Ok(()))
            }));
        }
        let outcome = if has_more && may_go_on {
            Ok(())
        } else {
            self.catch_up().await?
        };
        self.peer.reply(outcome).await
    }

    /// Waits for all that is behind, and returns its last failure. Earlier ones are reported here.
    async fn catch_up(&mut self) -> Result<Result<()>> {
        let mut outcome = Ok(());
        while let Some(work) = self.behind.pop_front() {
            let Err(error) = work.await else { continue };
            self.files.lost().map_or(Ok(()), Err)?;
            if let Err(earlier) = std::mem::replace(&mut outcome, Err(error)) {
                self.peer.complain(earlier).await;
            }
        }
        Ok(outcome)
    }
}

/// Waits for the steps in turn, up to the first that fails.
async fn all(steps: Vec<Pending>) -> Result<()> {
    for step in steps {
        step.await?;
    }
    Ok(())
}

fn header(record: &[u8]) -> Option<Header<'_>> {
    let mut fields = record[1..].splitn(3, |&byte| byte == b' ');
    let mode = u32::from_str_radix(str::from_utf8(fields.next()?).ok()?, 8).ok()?;
    let size = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let name = fields.next().filter(|name| {
        !matches!(*name, b"" | b"..") && !name.contains(&b'/') && !name.contains(&0)
    })?;
    Some(Header {
        mode: mode & 0o7777,
        size,
        name,
    })
}

/// Reads a record such as `T1700000000 0 1700000001 0`.
fn times(record: &[u8]) -> Option<Times> {
    let mut fields = str::from_utf8(&record[1..]).ok()?.split(' ');
    Some(Times {
        modified: fields.next()?.parse().ok()?,
        accessed: fields.nth(1)?.parse().ok()?,
    })
}
