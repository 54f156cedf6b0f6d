//! Reading this computer's files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use adit_core::{Error, Result};
use aws_lc_rs::digest::{Context, SHA256};
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::{Entry, Exclude, Kind};
use crate::os;

/// A SHA-256.
pub(crate) type Digest = [u8; 32];

/// Returns the SHA-256 of `content` in hexadecimal.
pub fn sha256(content: impl Read) -> io::Result<String> {
    hash(content, &Stop::default()).map(hex::encode)
}

/// Returns the SHA-256 of bytes in memory.
pub(crate) fn digest(bytes: &[u8]) -> Digest {
    let mut context = Context::new(&SHA256);
    context.update(bytes);
    finish(context)
}

/// Returns the SHA-256 of all that `content` gives.
pub(super) fn hash(mut content: impl Read, stop: &Stop) -> io::Result<Digest> {
    let mut context = Context::new(&SHA256);
    let mut buffer = vec![0; 32 << 10];
    loop {
        stop.check()?;
        match content.read(&mut buffer)? {
            0 => return Ok(finish(context)),
            count => context.update(&buffer[..count]),
        }
    }
}

fn finish(context: Context) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(context.finish().as_ref());
    digest
}

/// Lists `root` as an instance would, with each directory just before its content. An excluded
/// directory is listed without its content.
pub(super) fn walk(
    exclude: &Exclude,
    root: &Path,
    recursive: bool,
    stop: &Stop,
) -> io::Result<Vec<Entry>> {
    // The root is the user's own choice, so a link there is followed.
    let metadata = root.metadata().map_err(cannot("read", root))?;
    let mut entries = vec![entry(root, b"", &metadata)?];
    if !recursive || !metadata.is_dir() {
        return Ok(entries);
    }
    let mut walker = WalkDir::new(root).min_depth(1).into_iter();
    while let Some(found) = walker.next() {
        stop.check()?;
        let path = found?.into_path();
        let relative = path.strip_prefix(root).map_err(io::Error::other)?;
        let relative = &os::files::to_bytes(relative);
        let metadata = fs_err::symlink_metadata(&path)?;
        if metadata.is_dir() && exclude.matches(relative, true) {
            walker.skip_current_dir();
        }
        entries.push(entry(&path, relative, &metadata)?);
    }
    Ok(entries)
}

/// Returns the entry of what is at `path`, under the name `listed_as`.
pub(super) fn entry(
    path: &Path,
    listed_as: &[u8],
    metadata: &std::fs::Metadata,
) -> io::Result<Entry> {
    let kind = if metadata.is_file() {
        Kind::File
    } else if metadata.is_dir() {
        Kind::Directory
    } else if metadata.is_symlink() {
        Kind::Link(os::files::to_bytes(&fs_err::read_link(path)?))
    } else {
        Kind::Other
    };
    Ok(Entry {
        path: listed_as.to_vec(),
        ..os::files::entry(path, kind, metadata)
    })
}

/// Returns the local path of an [`Entry`] that was listed under `root`.
pub(super) fn under(root: &Path, relative: &[u8]) -> PathBuf {
    if relative.is_empty() {
        root.to_owned()
    } else {
        root.join(os::files::from_bytes(relative))
    }
}

/// Tells long work on another thread that nobody waits for it any more.
#[derive(Default)]
pub(super) struct Stop(CancellationToken);

impl Stop {
    /// Fails if the work should end.
    pub fn check(&self) -> io::Result<()> {
        if self.0.is_cancelled() {
            return Err(io::Error::other("interrupted"));
        }
        Ok(())
    }
}

/// Does blocking work on another thread, and tells it to stop if this is dropped.
///
/// Its errors must name their path, as those of `fs_err` do.
pub(super) async fn locally<T: Send + 'static>(
    work: impl FnOnce(&Stop) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let stop = Stop::default();
    let _when_dropped = stop.0.clone().drop_guard();
    tokio::task::spawn_blocking(move || work(&stop))
        .await
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| local_error(&error))
}

pub(super) fn local_error(error: &io::Error) -> Error {
    Error::failed(adit_core::chain(error))
}

/// Returns `None` where there is nothing at a path. Any other error stays one.
pub(super) fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns a function that puts what was being done with a path in front of an error.
pub(super) fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        let text = format!("cannot {verb} {}: {error}", path.display());
        io::Error::new(error.kind(), text)
    }
}
