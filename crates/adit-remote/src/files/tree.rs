//! `cp` between this computer and an instance: where things go, directories and links.

use std::ffi::OsStr;
use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use adit_core::{Error, Result};

use super::download::{Download, download};
use super::local::{local_error, locally};
use super::{
    Content, Entry, FileOp, Kind, Mode, RemotePath, Transfer, TreeStep, Upload, inspect, list,
    perform, under, upload, walk,
};
use crate::Host;

const MAX_STEPS_IN_A_JOB: usize = 1000;
/// A new directory has only these beyond its own mode while it is filled, so an interrupted copy leaves nothing open.
const OWNERS_BITS: u32 = 0o700;

/// Copies a local file or directory to the instance.
///
/// As with `cp`, a destination that is a directory receives the source under its own name.
pub async fn copy_to(
    host: &Host,
    source: &Path,
    destination: &RemotePath,
    recursive: bool,
    transfer: &Transfer,
) -> Result<()> {
    let root = source.to_owned();
    let entries = locally(move || walk(&root, recursive)).await?;
    check_root(&entries[0], &source.display(), recursive)?;
    let is_directory = inspect(host, destination)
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
                host.instance()
            )));
        }
        _ => destination.clone(),
    };

    let mut directories = Vec::new();
    let mut modes = Vec::new();
    let mut files = Vec::new();
    let mut last = Vec::new();
    for entry in entries {
        let local = under(source, &entry.path);
        let path = root.join(&entry.path);
        match entry.kind {
            Kind::File => files.push(Upload::new(
                Content::path(&local)?,
                path,
                Mode::Exactly(entry.mode),
            )),
            Kind::Link(target) => last.push(TreeStep::Link(path, target)),
            Kind::Directory => {
                directories.push(TreeStep::Directory(path.clone(), entry.mode | OWNERS_BITS));
                modes.push(TreeStep::SetMode(path, entry.mode));
            }
            Kind::Other => warn_skipped(host, &local.display()),
        }
    }
    // A directory that was there keeps its mode. The others get theirs once they are filled.
    let signs = arrange(host, &root, &directories).await?;
    for (step, sign) in modes.into_iter().zip(signs).rev() {
        if sign == b'+' {
            last.push(step);
        }
    }
    upload(host, files, transfer).await?;
    arrange(host, &root, &last).await.map(drop)
}

/// Copies a file or directory from the instance. It writes nothing outside `destination`, whatever the instance says.
pub async fn copy_from(
    host: &Host,
    source: &RemotePath,
    destination: &Path,
    recursive: bool,
    transfer: &Transfer,
) -> Result<()> {
    let missing = || Error::failed(format!("there is no {source} on {}", host.instance()));
    let entries = if recursive {
        list(host, source).await?
    } else {
        vec![inspect(host, source).await?.ok_or_else(missing)?]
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

    let mut files = Vec::new();
    let mut last = Vec::new();
    for entry in entries {
        let path = under(&root, &entry.path);
        let existing = path
            .symlink_metadata()
            .ok()
            .map(|metadata| metadata.file_type());
        match (&entry.kind, existing) {
            (Kind::Other, _) => warn_skipped(host, &source.join(&entry.path)),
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
    download(host, files, transfer).await?;
    locally(move || {
        last.iter()
            .rev()
            .try_for_each(|(path, entry)| finish_locally(path, entry))
    })
    .await
}

/// Takes the steps in order, and returns what they print.
async fn arrange(host: &Host, root: &RemotePath, steps: &[TreeStep]) -> Result<Vec<u8>> {
    let mut printed = Vec::new();
    for steps in steps.chunks(MAX_STEPS_IN_A_JOB) {
        printed.extend(perform(host, FileOp::Arrange(root.clone(), steps.to_vec())).await?);
    }
    Ok(printed)
}

fn warn_skipped(host: &Host, path: &dyn std::fmt::Display) {
    host.context().warn(&Error::failed(format!(
        "left out {path}, which is a device, socket or pipe"
    )));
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

/// Sets a directory's mode, or makes a link. Links come after all files, so that none is ever written through one.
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
