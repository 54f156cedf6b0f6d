//! Files to and from an instance, carried by the runner.
//!
//! A file is written beside its destination, checked by SHA-256 and only then moved into place, so
//! a failed copy leaves the old one whole.

mod content;
mod download;
mod entry;
mod local;
mod op;
mod path;
mod perform;
mod read;
mod transfer;
mod tree;
mod upload;
mod workers;

use adit_core::{Cause, Error, Result};

pub use self::content::Content;
pub use self::entry::{Entry, Kind};
pub use self::local::sha256;
pub(crate) use self::local::{under, walk};
pub(crate) use self::op::{Attributes, FileOp, Packing, Temporary, TreeStep};
pub use self::path::RemotePath;
use self::perform::{exchange, perform};
pub use self::read::read;
pub(crate) use self::transfer::BLOCK;
pub use self::transfer::{DEFAULT_SESSIONS, Transfer};
pub use self::tree::{copy_from, copy_to};
pub use self::upload::{Mode, Upload, upload};
use crate::runner::Lease;
use crate::{Host, posix};

const MAX_LISTING: u64 = 32 << 20;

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

/// Makes a directory, with any that are missing above it.
pub async fn make_directory(host: &Host, path: &RemotePath, mode: Option<u32>) -> Result<()> {
    perform(host, FileOp::MakeDirectory(path.clone(), mode))
        .await
        .map(drop)
}

/// Returns what is at a path, through any link, or `None` if there is nothing.
pub async fn inspect(host: &Host, path: &RemotePath) -> Result<Option<Entry>> {
    let entries = unless_missing(listing(host, path, FileOp::Inspect).await)?;
    Ok(entries.and_then(|entries| entries.into_iter().next()))
}

/// Returns the path and all that is under it. Links under it are not followed.
pub async fn list(host: &Host, path: &RemotePath) -> Result<Vec<Entry>> {
    listing(host, path, FileOp::List).await
}

async fn listing(
    host: &Host,
    path: &RemotePath,
    operation: fn(RemotePath) -> FileOp,
) -> Result<Vec<Entry>> {
    let mut lease = Lease::new(host).await?;
    let printed = exchange(&mut lease, operation(path.clone()), &[], MAX_LISTING).await?;
    posix::listing::parse(&printed).ok_or_else(|| {
        Error::failed(format!("the instance's listing of {path} is not valid"))
            .detail("It is damaged, or names a path outside that directory.")
    })
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.cause() == Some(Cause::NoSuchFile) => Ok(None),
        other => other.map(Some),
    }
}
