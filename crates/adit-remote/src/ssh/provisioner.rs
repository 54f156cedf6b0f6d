//! `remote-exec` uploads a script, makes it 0777, runs it, and then uploads nothing in its place.
//!
//! The upload is written like any other. But a file with a `#!` line that the same connection
//! opens to everyone and then runs is taken for such a script, and fares better than under sshd:
//! other users cannot change it, its line endings are mended, a noexec disk does not matter, and
//! it is removed however it ends.

use adit_core::{Error, Result, text};
use parking_lot::Mutex;

use super::words::{self, Syntax};
use crate::files::RemotePath;
use crate::filesystem::{Changes, Filesystem, Links, Place, Request, Writer};
use crate::{Command, Context, Host};

/// A larger script is treated as sshd would treat it.
const MAX_SCRIPT: u64 = 16 << 20;

/// The content of an upload, for as long as it may be a script.
pub(super) struct Script(Vec<u8>);

impl Script {
    /// Starts to keep an upload of `size` bytes, unless that is too large.
    pub fn expecting(size: u64) -> Option<Self> {
        (1..=MAX_SCRIPT).contains(&size).then(|| Self(Vec::new()))
    }

    /// Adds content, unless the start shows that it is no script.
    pub fn extended(mut self, data: &[u8]) -> Option<Self> {
        self.0.extend_from_slice(data);
        self.0.starts_with(b"#!").then_some(self)
    }

    /// Returns it as a shell needs it. One that is not text stays as it is.
    fn mended(&self) -> Vec<u8> {
        // Terraform takes a script that starts with a byte-order mark for one without a #! line, and adds one.
        let as_saved = self.0.strip_prefix(b"#!/bin/sh\n");
        let as_saved = as_saved.filter(|rest| text::has_byte_order_mark(rest));
        match text::decode(as_saved.unwrap_or(&self.0), "the script") {
            Ok(decoded) => text::unix_script(&decoded).into_bytes(),
            Err(_) => self.0.clone(),
        }
    }
}

/// The last script that one connection has uploaded.
pub(super) struct Scripts {
    last: Mutex<Option<Upload>>,
    context: Context,
}

struct Upload {
    path: RemotePath,
    script: Script,
    stage: Stage,
    /// Why it is not on the instance, if it could not be written.
    unwritten: Option<Error>,
}

impl Upload {
    fn owes_chmod(&self) -> bool {
        self.stage == Stage::Opened && self.unwritten.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Uploaded,
    /// The client has been told that it is 0777, which it is not yet.
    Opened,
    /// It has been run, and so removed.
    Run,
}

/// A line that is about the last script.
pub(super) enum Step {
    Chmod,
    Run(Run),
}

impl Scripts {
    pub fn new(context: Context) -> Self {
        Self {
            last: Mutex::default(),
            context,
        }
    }

    /// Takes note of an upload, and returns what its client is to be told.
    ///
    /// On a read-only disk a script can still be run from memory. Only its name says at this point
    /// that it will be, so that is for names such as Terraform makes up.
    pub fn remember(&self, path: RemotePath, script: Script, written: Result<()>) -> Result<()> {
        let name = path.name().unwrap_or_default();
        let digits = name
            .strip_prefix(b"terraform_")
            .and_then(|rest| rest.strip_suffix(b".sh"));
        let is_made_up =
            digits.is_some_and(|digits| digits.len() > 4 && digits.iter().all(u8::is_ascii_digit));
        if written.is_err() && !is_made_up {
            return written;
        }
        *self.last.lock() = Some(Upload {
            path,
            script,
            stage: Stage::Uploaded,
            unwritten: written.err(),
        });
        Ok(())
    }

    /// Returns whether `path` is a script that has run, so that there is nothing left to empty.
    pub fn has_run(&self, path: &RemotePath) -> bool {
        let last = self.last.lock();
        last.as_ref()
            .is_some_and(|last| last.stage == Stage::Run && is_same(&last.path, path))
    }

    /// Returns the step that `line` is, whichever way its words are quoted and its path is spelt.
    pub fn recognise(&self, line: &[u8]) -> Option<Step> {
        let words =
            shlex::bytes::split(line).filter(|_| words::syntax(line) != Syntax::Compound)?;
        let (path, command) = words.split_last()?;
        let path = RemotePath::new(path).ok()?;
        let mut last = self.last.lock();
        let last = last.as_mut().filter(|last| is_same(&last.path, &path))?;
        match command {
            [program, mode] if program == b"chmod" && (mode == b"0777" || mode == b"777") => {
                if last.stage == Stage::Uploaded {
                    last.stage = Stage::Opened;
                }
                Some(Step::Chmod)
            }
            [] if last.stage != Stage::Uploaded => {
                let content = last.script.mended();
                let is_there = last.stage == Stage::Opened && content == last.script.0;
                last.stage = Stage::Run;
                Some(Step::Run(Run {
                    path: last.unwritten.is_none().then_some(path),
                    content,
                    is_there,
                }))
            }
            _ => None,
        }
    }

    /// Returns whether a chmod has been put off for a run that has not come.
    pub fn owes_chmod(&self) -> bool {
        self.last.lock().as_ref().is_some_and(Upload::owes_chmod)
    }

    /// Returns that chmod, since the client is doing something else.
    pub fn take_chmod(&self) -> Option<Request> {
        let last = self.last.lock().take_if(|last| last.owes_chmod())?;
        let changes = Changes {
            mode: Some(0o777),
            ..Changes::default()
        };
        Some(Request::Change(last.path, Links::Followed, changes))
    }
}

impl Drop for Scripts {
    fn drop(&mut self) {
        let never_run = self
            .last
            .get_mut()
            .take()
            .filter(|last| last.stage != Stage::Run);
        if let Some(error) = never_run.and_then(|last| last.unwritten) {
            let error =
                error.context("an upload was taken for a script to run, and was not written");
            self.context.warn(&error);
        }
    }
}

/// One run of a script.
pub(super) struct Run {
    /// `None` if it could not be written.
    path: Option<RemotePath>,
    content: Vec<u8>,
    /// Whether the file has this content already.
    is_there: bool,
}

impl Run {
    /// Brings the file up to date, and returns the command that runs and removes it.
    pub async fn prepare(self, host: &Host) -> Result<Command> {
        // Auditors are not shown its text, since nothing says which parts of that are secret.
        let summary = format!("remote-exec, {} bytes", self.content.len());
        let Some(path) = self.path else {
            return Ok(Command::script(&self.content)
                .like_sshd()
                .described_as(summary));
        };
        if !self.is_there {
            let files = Filesystem::open(host, format!("adit: write {path}")).await?;
            let mut writer = Writer::new(path.clone(), 0o644, Place::Whole);
            drop(writer.write(&files, &self.content).await);
            let written = writer.land(&files).await.await;
            files.close().await;
            written.map_err(|error| error.context(format!("cannot write {path}")))?;
        }
        Ok(Command::uploaded_script(path, &self.content).described_as(summary))
    }
}

/// Compares two paths as Go's `path.Clean` would, since that is what clients do to one of them.
fn is_same(one: &RemotePath, other: &RemotePath) -> bool {
    fn parts(path: &RemotePath) -> Vec<&[u8]> {
        let mut parts = Vec::new();
        for part in path.as_bytes().split(|&byte| byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." if parts.last().is_some_and(|last| *last != b"..") => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        parts
    }
    one.is_in_home() == other.is_in_home() && parts(one) == parts(other)
}
