//! One thing in a directory tree.

/// A file, directory or link under a listed path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Under the listed path, which itself is the first entry and has none. Every part of it is a
    /// plain name, and every part but the last is a directory that came before.
    pub path: Vec<u8>,
    pub kind: Kind,
    /// The permission bits that a copy keeps.
    pub mode: u32,
    pub size: u64,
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
    /// Returns the mode bits that a copy keeps. A file's set-id bits would grant another owner's
    /// rights, while a directory's sticky and setgid bits protect what is in it.
    pub(crate) fn kept_bits(&self) -> u32 {
        if *self == Self::Directory {
            0o3777
        } else {
            0o777
        }
    }
}
