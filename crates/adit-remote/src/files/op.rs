//! File operations as data. [`crate::posix`] turns each into one job's text.

use std::fmt;
use std::ops::Range;

use super::{RemotePath, Secrecy};

/// One job's worth of work on an instance's files.
///
/// It displays as what errors and auditors are told, such as `read /etc/hosts`.
#[derive(Clone)]
pub(crate) enum FileOp {
    /// Prints text that changes when the file does.
    Describe(RemotePath, Secrecy),
    Remove(RemotePath),
    /// Prints the absolute path, through all links.
    Locate(RemotePath),
    /// Makes a directory, with this mode if one is given, and any that are missing above it.
    MakeDirectory(RemotePath, Option<u32>),
    /// Prints a file of at most `limit` bytes, and then its SHA-256.
    Read {
        path: RemotePath,
        limit: u64,
        packing: Packing,
    },
    /// Prints what [`Read`](Self::Read) would, encrypted with `key`.
    ReadEncrypted {
        path: RemotePath,
        limit: u64,
        key: String,
    },
    /// Prints a part of a file, which starts at a whole number of blocks and is rounded up to one.
    ReadRange {
        path: RemotePath,
        range: Range<u64>,
        packing: Packing,
    },
    /// Writes stdin into `file`, which is to become `path`. The offset is a whole number of blocks.
    WriteRange {
        path: RemotePath,
        file: RemotePath,
        offset: u64,
        packing: Packing,
    },
    /// Writes stdin to a device or a pipe.
    Pour(RemotePath),
    /// Takes the [`Step`](super::Step)s that come on stdin.
    Steps {
        summary: String,
        input: Packing,
        output: Packing,
        /// How many bytes of files they may hash or copy.
        weight: u64,
    },
}

impl fmt::Display for FileOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Describe(path, _) => write!(f, "check {path}"),
            Self::Locate(path) => write!(f, "locate {path}"),
            Self::Remove(path) => write!(f, "remove {path}"),
            Self::MakeDirectory(path, _) => write!(f, "create {path}"),
            Self::Read { path, .. } | Self::ReadRange { path, .. } => write!(f, "read {path}"),
            Self::ReadEncrypted { path, .. } => write!(f, "read the secret file {path}"),
            Self::WriteRange { path, .. } | Self::Pour(path) => write!(f, "write {path}"),
            Self::Steps { summary, .. } => f.write_str(summary),
        }
    }
}

/// How a file's content travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    Gzip,
}
