//! Files to and from an instance, carried by the runner. `files.sh` is the instance's part.
//!
//! A file is written beside its destination, checked by SHA-256 and only then moved into place, so
//! a failed copy leaves the old one whole.

mod crew;
mod download;
mod listing;
mod path;
mod script;
mod secret;
pub(crate) mod tree;
mod upload;

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use adit_core::{Error, ErrorKind, Result};
use aws_lc_rs::digest::{Context, SHA256};

pub use self::listing::{Entry, Kind};
pub use self::path::RemotePath;
use self::script::Script;
pub use self::upload::{Content, Mode, Upload};
use crate::Host;

/// One session moves under 1 MB a second, so large copies use up to this many.
pub const USUAL_SESSIONS: usize = 10;
/// Files up to this size travel whole, several to a job. Larger ones are cut into pieces.
const SMALL_FILE: u64 = 1 << 20;
const FILES_IN_A_JOB: usize = 200;
/// Offsets are counted in these on the instance.
const BLOCK: u64 = 64 << 10;

/// How a copy is done, and how far it has come.
#[derive(Debug)]
pub struct Transfer {
    most_sessions: usize,
    total: AtomicU64,
    done: AtomicU64,
}

impl Transfer {
    pub fn new(most_sessions: usize) -> Arc<Self> {
        Arc::new(Self {
            most_sessions,
            total: AtomicU64::new(0),
            done: AtomicU64::new(0),
        })
    }

    /// Bytes done, and bytes in all.
    pub fn progress(&self) -> (u64, u64) {
        (
            self.done.load(Ordering::Relaxed),
            self.total.load(Ordering::Relaxed),
        )
    }

    fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Ordering::Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    /// A session takes over a second to start, in which another would have moved a megabyte.
    fn sessions_for(&self, bytes: u64) -> usize {
        usize::try_from(bytes >> 20)
            .unwrap_or(usize::MAX)
            .clamp(1, self.most_sessions)
    }
}

/// Whether a file's content may show in anything derived from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Plain,
    Secret,
}

impl Host {
    /// Text that changes when the file does. `None` if there is no such file.
    pub async fn fingerprint(&self, path: &RemotePath, secrecy: Secrecy) -> Result<Option<String>> {
        let kind = if secrecy == Secrecy::Secret {
            "secret"
        } else {
            "plain"
        };
        let script = Script::new("check", path, &["stat", "sha256sum"])
            .call("describe", &[path.as_bytes(), kind.as_bytes()]);
        Ok(unless_missing(script.run(self).await)?
            .map(|text| String::from_utf8_lossy(&text).into_owned()))
    }

    pub async fn remove_file(&self, path: &RemotePath) -> Result<()> {
        Script::new("remove", path, &["rm"])
            .call("remove", &[path.as_bytes()])
            .run(self)
            .await
            .map(drop)
    }

    /// With any that are missing above it.
    pub async fn make_directory(&self, path: &RemotePath, mode: Option<u32>) -> Result<()> {
        let call = mode.map_or("mkdir -p".to_owned(), |mode| {
            format!("mkdir -p -m {mode:o}")
        });
        Script::new("create", path, &["mkdir"])
            .call(&call, &[path.as_bytes()])
            .run(self)
            .await
            .map(drop)
    }
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if script::is_missing(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Large enough that starting a job costs little, and small enough that all sessions end together.
fn pieces(size: u64) -> impl Iterator<Item = (u64, u64)> {
    let length = (size / 64).clamp(8 * BLOCK, 32 * BLOCK) / BLOCK * BLOCK;
    (0..size.div_ceil(length)).map(move |index| (index * length, length.min(size - index * length)))
}

/// Groups of at most [`SMALL_FILE`] bytes.
fn batches<T>(files: impl IntoIterator<Item = T>, size: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let (mut batches, mut bytes) = (Vec::<Vec<T>>::new(), 0);
    for file in files {
        bytes += size(&file);
        match batches.last_mut() {
            Some(batch) if bytes <= SMALL_FILE && batch.len() < FILES_IN_A_JOB => batch.push(file),
            _ => {
                bytes = size(&file);
                batches.push(vec![file]);
            }
        }
    }
    batches
}

pub fn sha256(mut content: impl Read) -> io::Result<String> {
    let (mut context, mut buffer) = (Context::new(&SHA256), vec![0; 256 << 10]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            count => context.update(&buffer[..count]),
        }
    }
}

/// For work on local files. `fs_err` puts the path in the error.
async fn locally<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| local_error(&error))
}

fn local_error(error: &io::Error) -> Error {
    Error::new(ErrorKind::Failed, adit_core::chain(error))
}
