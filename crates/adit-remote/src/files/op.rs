//! File operations as data. [`crate::posix`] turns each into one job's text.

use std::fmt;

use super::{Mode, RemotePath, Secrecy};

/// One job's worth of work on an instance's files.
///
/// It displays as what errors and auditors are told, such as `read /etc/hosts`.
#[derive(Clone)]
pub(crate) enum FileOp {
    /// Prints a listing of the path alone, through any link.
    Inspect(RemotePath),
    /// Prints a listing of the path and all that is under it.
    List(RemotePath),
    /// Prints text that changes when the file does.
    Describe(RemotePath, Secrecy),
    /// Prints the file's SHA-256 first.
    Hash(RemotePath),
    Remove(RemotePath),
    /// Makes a directory, with this mode if one is given, and any that are missing above it.
    MakeDirectory(RemotePath, Option<u32>),
    /// Takes steps under the path.
    Arrange(RemotePath, Vec<TreeStep>),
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
    /// Prints each file, followed by its SHA-256. There is at least one.
    ReadMany {
        paths: Vec<RemotePath>,
        packing: Packing,
    },
    /// Prints a part of a file. The offset is a whole number of blocks.
    ReadRange {
        path: RemotePath,
        offset: u64,
        length: u64,
        packing: Packing,
    },
    /// Writes whole files, which come back to back on stdin. There is at least one.
    Write {
        files: Vec<WholeFile>,
        packing: Packing,
    },
    /// Makes an empty temporary file, for ranges to be written into.
    BeginWrite(Temporary),
    /// Writes stdin into a temporary file. The offset is a whole number of blocks.
    WriteRange {
        temporary: Temporary,
        offset: u64,
        packing: Packing,
    },
    /// Checks a temporary file and moves it into place.
    FinishWrite(Temporary, Attributes),
    /// Removes a temporary file.
    AbortWrite(Temporary),
}

impl fmt::Display for FileOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inspect(path) | Self::List(path) => write!(f, "list {path}"),
            Self::Describe(path, _) => write!(f, "check {path}"),
            Self::Remove(path) => write!(f, "remove {path}"),
            Self::MakeDirectory(path, _) | Self::Arrange(path, _) => write!(f, "create {path}"),
            Self::Hash(path) | Self::Read { path, .. } | Self::ReadRange { path, .. } => {
                write!(f, "read {path}")
            }
            Self::ReadEncrypted { path, .. } => write!(f, "read, encrypted, {path}"),
            Self::ReadMany { paths, .. } => {
                write!(f, "read {} files, from {}", paths.len(), paths[0])
            }
            Self::Write { files, .. } => match files.len() {
                1 => write!(f, "write {}", files[0].temporary.path),
                count => write!(f, "write {count} files, from {}", files[0].temporary.path),
            },
            Self::BeginWrite(temporary)
            | Self::WriteRange { temporary, .. }
            | Self::FinishWrite(temporary, _) => write!(f, "write {}", temporary.path),
            Self::AbortWrite(temporary) => write!(f, "tidy up after {}", temporary.path),
        }
    }
}

/// How a file's content travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Plain,
    Gzip,
}

/// One step in building a tree.
#[derive(Clone)]
pub(crate) enum TreeStep {
    /// Makes a directory with this mode, and prints `+`, or prints `=` if it was there.
    Directory(RemotePath, u32),
    SetMode(RemotePath, u32),
    /// Makes a symbolic link to this target.
    Link(RemotePath, Vec<u8>),
}

/// The file `.adit-TAG` beside `path`, which holds the content until it is whole.
#[derive(Clone)]
pub(crate) struct Temporary {
    pub path: RemotePath,
    pub tag: String,
}

/// What a written file must be like before it is moved into place.
#[derive(Clone)]
pub(crate) struct Attributes {
    pub sha256: String,
    pub mode: Mode,
    pub owner: Option<String>,
    pub group: Option<String>,
}

/// A file that is written in one go.
#[derive(Clone)]
pub(crate) struct WholeFile {
    pub temporary: Temporary,
    pub size: u64,
    pub attributes: Attributes,
}
