//! One thing in a directory tree.

/// A file, directory or link under a listed path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Under the listed path, which itself is the first entry and has none. Every part of it is a
    /// plain name, and every part but the last is a directory that came before.
    pub path: Vec<u8>,
    pub kind: Kind,
    /// The permission bits, with the set-id and sticky bits.
    pub mode: u32,
    pub size: u64,
    /// The user's number.
    pub owner: u32,
    /// The group's number.
    pub group: u32,
    /// When its content last changed, in Unix seconds.
    pub modified: i64,
}

impl Entry {
    /// Returns the entry of a file that has no path, owner or time.
    pub(super) fn file(size: u64, mode: u32) -> Self {
        Self {
            path: Vec::new(),
            kind: Kind::File,
            mode,
            size,
            owner: 0,
            group: 0,
            modified: 0,
        }
    }

    pub(super) fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// Returns whether its owner may run it.
    pub(super) fn is_executable(&self) -> bool {
        self.mode & 0o100 != 0
    }

    /// Returns the mode bits that a copy passes on. A file's set-id bits would grant another owner's
    /// rights, while a directory's sticky and setgid bits protect what is in it.
    pub(super) fn kept_mode(&self) -> u32 {
        self.mode & if self.is_directory() { 0o3777 } else { 0o777 }
    }
}

/// What sort of thing an [`Entry`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// A symbolic link, with its target.
    Link(Vec<u8>),
    /// A device, socket or pipe.
    Other,
}

impl Kind {
    /// Returns what messages call it.
    pub(super) fn noun(&self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Directory => "directory",
            Self::Link(_) => "link",
            Self::Other => "device, socket or pipe",
        }
    }
}
