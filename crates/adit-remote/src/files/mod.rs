//! Files to and from an instance, carried by the runner.
//!
//! A copy ([`send`], [`receive`]) surveys both sides, plans, compares content by SHA-256, and sends
//! what differs over several sessions. A file is written beside its destination, checked, flushed and
//! only then moved into place, so a failed copy leaves the old one whole. `sync.rs` is the place to start.

mod compare;
mod content;
mod copy;
mod download;
mod entry;
mod exclude;
mod item;
mod local;
mod managed;
mod manifest;
mod name;
mod op;
mod options;
mod path;
mod perform;
mod plan;
mod read;
mod run;
mod single;
mod spelling;
mod step;
mod streams;
mod survey;
mod sync;
mod transfer;
mod upload;
pub(crate) mod windows;
mod workers;
mod write_locally;

use adit_core::{Cause, Result};

pub use self::content::Content;
pub use self::copy::{copy_from, receive, send};
pub use self::entry::{Entry, Kind};
pub use self::exclude::Exclude;
pub(crate) use self::exclude::Prune;
pub use self::local::sha256;
pub(crate) use self::local::{Digest, digest};
pub use self::managed::{Drift, drift, install, uninstall};
pub use self::manifest::{Item, Manifest};
pub(crate) use self::op::{FileOp, Packing};
pub use self::options::{Change, Mode, Modes, Options, Placement, Report, Verb};
pub use self::path::RemotePath;
use self::perform::{exchange, perform};
pub use self::read::read;
pub use self::single::{Upload, upload};
pub(crate) use self::step::{Action, Depth, Expected, Step};
pub use self::streams::{STANDARD_STREAM, is_stdout};
pub(crate) use self::survey::{Folder, MAX_LISTING_MIB, Survey, User};
pub(crate) use self::transfer::BLOCK;
pub use self::transfer::{DEFAULT_SESSIONS, Transfer};
use crate::Host;

/// Whether a file's content may show in anything derived from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Plain,
    Secret,
}

/// Returns text that changes when the file does, or `None` if there is no such file.
pub async fn fingerprint(
    host: &Host,
    path: &RemotePath,
    secrecy: Secrecy,
) -> Result<Option<String>> {
    let described = perform(host, FileOp::Describe(path.clone(), secrecy)).await;
    Ok(unless_missing(described)?.map(|text| String::from_utf8_lossy(&text).into_owned()))
}

/// Removes a file, through any link. One that is not there is no error.
pub async fn remove(host: &Host, path: &RemotePath) -> Result<()> {
    perform(host, FileOp::Remove(path.clone())).await.map(drop)
}

/// Returns the absolute path that `path` leads to, or `None` if the directory that would hold it is missing.
pub async fn locate(host: &Host, path: &RemotePath) -> Result<Option<RemotePath>> {
    let printed = unless_missing(perform(host, FileOp::Locate(path.clone())).await)?;
    let read = |line: Vec<u8>| RemotePath::new(line.strip_suffix(b"\n").unwrap_or(&line));
    printed.map(read).transpose()
}

/// Makes a directory, with any that are missing above it.
pub async fn make_directory(host: &Host, path: &RemotePath, mode: Option<u32>) -> Result<()> {
    perform(host, FileOp::MakeDirectory(path.clone(), mode))
        .await
        .map(drop)
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.cause() == Some(Cause::NoSuchFile) => Ok(None),
        other => other.map(Some),
    }
}
