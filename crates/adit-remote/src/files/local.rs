//! Work on this computer's files.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use adit_core::{Error, Result};
use aws_lc_rs::digest::{Context, SHA256};
use walkdir::WalkDir;

use super::{Entry, Kind};

/// Returns the SHA-256 of `content` in hexadecimal.
pub fn sha256(mut content: impl Read) -> io::Result<String> {
    let mut context = Context::new(&SHA256);
    let mut buffer = vec![0; 256 << 10];
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            count => context.update(&buffer[..count]),
        }
    }
}

/// Lists `root` as [`super::list`] would on an instance, with each directory just before its content.
pub(crate) fn walk(root: &Path, recursive: bool) -> io::Result<Vec<Entry>> {
    // The root is the user's own choice, so a link there is followed.
    let metadata = fs_err::metadata(root)?;
    let mut entries = vec![entry(root, Path::new(""), &metadata)?];
    if !recursive || !metadata.is_dir() {
        return Ok(entries);
    }
    for found in WalkDir::new(root).min_depth(1) {
        let path = found?.into_path();
        let relative = path.strip_prefix(root).map_err(io::Error::other)?;
        entries.push(entry(&path, relative, &fs_err::symlink_metadata(&path)?)?);
    }
    Ok(entries)
}

fn entry(path: &Path, relative: &Path, metadata: &std::fs::Metadata) -> io::Result<Entry> {
    let kind = if metadata.is_file() {
        Kind::File
    } else if metadata.is_dir() {
        Kind::Directory
    } else if metadata.is_symlink() {
        Kind::Link(fs_err::read_link(path)?.as_os_str().as_bytes().to_vec())
    } else {
        Kind::Other
    };
    Ok(Entry {
        path: relative.as_os_str().as_bytes().to_vec(),
        mode: metadata.permissions().mode() & kind.kept_bits(),
        kind,
        size: metadata.len(),
    })
}

/// Returns the local path of an [`Entry`] that was listed under `root`.
pub(crate) fn under(root: &Path, relative: &[u8]) -> PathBuf {
    if relative.is_empty() {
        root.to_owned()
    } else {
        root.join(OsStr::from_bytes(relative))
    }
}

/// Does blocking work on another thread. Its errors must name their path, as those of `fs_err` do.
pub(super) async fn locally<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| local_error(&error))
}

pub(super) fn local_error(error: &io::Error) -> Error {
    Error::failed(adit_core::chain(error))
}
