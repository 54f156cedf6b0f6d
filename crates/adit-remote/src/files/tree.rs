//! `cp` between this computer and an instance: where things go, directories and links.

use std::ffi::OsStr;
use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use adit_core::{Error, Result};

use super::download::Download;
use super::script::Script;
use super::{Content, Entry, Kind, Mode, RemotePath, Transfer, Upload, local_error, locally};
use crate::Host;

const CALLS_IN_A_JOB: usize = 1000;
/// A new directory has only these beyond its own mode while it is filled, so an interrupted copy leaves nothing open.
const OWNERS_BITS: u32 = 0o700;

impl Host {
    /// As with `cp`, a destination that is a directory receives the source under its own name.
    pub async fn copy_to(
        &self,
        source: &Path,
        destination: &RemotePath,
        recursive: bool,
        transfer: &Transfer,
    ) -> Result<()> {
        let root = source.to_owned();
        let entries = locally(move || walk(&root, recursive)).await?;
        check_root(&entries[0], &source.display(), recursive)?;
        let is_directory = self
            .inspect(destination)
            .await?
            .is_some_and(|entry| entry.kind == Kind::Directory);
        let name = source
            .file_name()
            .filter(|_| !source.as_os_str().as_bytes().ends_with(b"/."));
        let root = match name {
            Some(name) if is_directory => destination.join(name.as_bytes()),
            _ if destination.ends_in_slash() && entries[0].kind == Kind::File => {
                return Err(Error::failed(format!(
                    "there is no directory {destination} on {}",
                    self.instance()
                )));
            }
            _ => destination.clone(),
        };

        let (mut folders, mut modes, mut files, mut last) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            let path = root.join(&entry.path);
            match entry.kind {
                Kind::File => files.push(Upload::new(
                    Content::path(&under(source, &entry.path))?,
                    path,
                    Mode::Exactly(entry.mode),
                )),
                Kind::Link(target) => last.push(("link", target, path)),
                Kind::Directory => {
                    folders.push((
                        "folder",
                        format!("{:o}", entry.mode | OWNERS_BITS).into_bytes(),
                        path.clone(),
                    ));
                    modes.push(("chmod", format!("{:o}", entry.mode).into_bytes(), path));
                }
                Kind::Other => self.skipped(&under(source, &entry.path).display()),
            }
        }
        // A directory that was there keeps its mode. The others get theirs once they are filled.
        let signs = self.call_each(&root, &folders).await?;
        last.extend(
            modes
                .into_iter()
                .zip(signs)
                .rev()
                .filter_map(|(call, sign)| (sign == b'+').then_some(call)),
        );
        self.upload(files, transfer).await?;
        self.call_each(&root, &last).await.map(drop)
    }

    /// Writes nothing outside `destination`, whatever the instance says.
    pub async fn copy_from(
        &self,
        source: &RemotePath,
        destination: &Path,
        recursive: bool,
        transfer: &Transfer,
    ) -> Result<()> {
        let missing = || Error::failed(format!("there is no {source} on {}", self.instance()));
        let entries = if recursive {
            self.list(source).await?
        } else {
            vec![self.inspect(source).await?.ok_or_else(missing)?]
        };
        check_root(&entries[0], source, recursive)?;
        let root = match source.name() {
            Some(name) if destination.is_dir() => destination.join(OsStr::from_bytes(name)),
            _ if destination.as_os_str().as_bytes().ends_with(b"/")
                && entries[0].kind == Kind::File =>
            {
                return Err(Error::failed(format!(
                    "there is no directory {}",
                    destination.display()
                )));
            }
            // The user's own link is followed. None under it is.
            _ => destination
                .canonicalize()
                .unwrap_or_else(|_| destination.to_owned()),
        };

        let (mut files, mut last) = (Vec::new(), Vec::new());
        for entry in entries {
            let path = under(&root, &entry.path);
            let existing = path
                .symlink_metadata()
                .ok()
                .map(|metadata| metadata.file_type());
            match (&entry.kind, existing) {
                (Kind::Other, _) => self.skipped(&source.join(&entry.path)),
                (Kind::Directory, None) => {
                    let created = DirBuilder::new()
                        .mode(entry.mode | OWNERS_BITS)
                        .create(&path);
                    created.map_err(|error| {
                        local_error(&error).context(format!("cannot create {}", path.display()))
                    })?;
                    last.push((path, entry));
                }
                (Kind::Directory, Some(existing)) if existing.is_dir() => {}
                (_, Some(existing))
                    if entry.kind == Kind::Directory
                        || !(existing.is_file() || existing.is_symlink()) =>
                {
                    return Err(Error::failed(format!(
                        "{} is in the way: it is of another kind than its source",
                        path.display()
                    )));
                }
                (Kind::File, _) => files.push(Download {
                    source: source.join(&entry.path),
                    destination: path,
                    size: entry.size,
                    mode: entry.mode,
                }),
                _ => last.push((path, entry)),
            }
        }
        self.download(files, transfer).await?;
        locally(move || {
            last.iter()
                .rev()
                .try_for_each(|(path, entry)| finish_locally(path, entry))
        })
        .await
    }

    /// Each call is a function, its first argument and a path. Returns what they print.
    async fn call_each(
        &self,
        root: &RemotePath,
        calls: &[(&str, Vec<u8>, RemotePath)],
    ) -> Result<Vec<u8>> {
        let mut printed = Vec::new();
        for calls in calls.chunks(CALLS_IN_A_JOB) {
            let script = calls.iter().fold(
                Script::new("create", root, &["mkdir", "ln", "chmod"]),
                |script, (function, first, path)| script.call(function, &[first, path.as_bytes()]),
            );
            printed.extend(script.run(self).await?);
        }
        Ok(printed)
    }

    fn skipped(&self, path: &dyn std::fmt::Display) {
        self.remote.reporter.warn(&Error::failed(format!(
            "left out {path}, which is a device, socket or pipe"
        )));
    }
}

fn check_root(root: &Entry, name: &dyn std::fmt::Display, recursive: bool) -> Result<()> {
    match root.kind {
        Kind::Directory if !recursive => {
            Err(Error::usage(format!("{name} is a directory")).hint("Give -r to copy it."))
        }
        Kind::Other => Err(Error::failed(format!("{name} is not a regular file"))),
        _ => Ok(()),
    }
}

/// This computer's counterpart of [`Host::list`], with each directory just before its content.
pub(crate) fn walk(root: &Path, recursive: bool) -> io::Result<Vec<Entry>> {
    let (mut entries, mut to_visit) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(relative) = to_visit.pop() {
        let path = under(root, relative.as_os_str().as_bytes());
        let metadata = if entries.is_empty() {
            fs_err::metadata(&path)
        } else {
            fs_err::symlink_metadata(&path)
        }?;
        let kind = match metadata.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_symlink() => {
                Kind::Link(fs_err::read_link(&path)?.as_os_str().as_bytes().to_vec())
            }
            _ => Kind::Other,
        };
        if recursive && kind == Kind::Directory {
            for child in fs_err::read_dir(&path)? {
                to_visit.push(relative.join(child?.file_name()));
            }
        }
        let path = relative.as_os_str().as_bytes().to_vec();
        entries.push(Entry {
            path,
            mode: metadata.permissions().mode() & kind.kept_bits(),
            kind,
            size: metadata.len(),
        });
    }
    Ok(entries)
}

pub(crate) fn under(root: &Path, relative: &[u8]) -> PathBuf {
    if relative.is_empty() {
        root.to_owned()
    } else {
        root.join(OsStr::from_bytes(relative))
    }
}

/// Links come after all files, so that none is ever written through one.
fn finish_locally(path: &Path, entry: &Entry) -> io::Result<()> {
    match &entry.kind {
        Kind::Directory => fs_err::set_permissions(path, Permissions::from_mode(entry.mode)),
        Kind::Link(target) => {
            if path.symlink_metadata().is_ok() {
                fs_err::remove_file(path)?;
            }
            fs_err::os::unix::fs::symlink(OsStr::from_bytes(target), path)
        }
        Kind::File | Kind::Other => Ok(()),
    }
}
