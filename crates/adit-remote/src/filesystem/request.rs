//! What can be asked of an instance's files, as data.

use bytes::Bytes;

use crate::files::RemotePath;

/// Content travels in pieces of this size: large enough to hide a round trip, and small enough
/// to share among sessions.
pub(crate) const PIECE: usize = 256 << 10;

/// One question or change, which has one answer.
#[derive(Clone)]
pub(crate) enum Request {
    Describe(RemotePath, Links),
    List(RemotePath),
    /// Asks for the absolute path, through all links. Its last part need not exist.
    Resolve(RemotePath),
    /// Asks for a user's home. The name must hold nothing that a shell would act on.
    Home(String),
    ReadLink(RemotePath),
    /// Asks for the size and free space of the path's file system.
    Measure(RemotePath),
    /// Asks for a file's description and the piece with this number.
    Read(RemotePath, u64),
    /// Fails as opening the file for writing would.
    Open(RemotePath, Access),
    /// Makes the temporary file that pieces are written into.
    Stage {
        temporary: RemotePath,
        path: RemotePath,
    },
    Write {
        temporary: RemotePath,
        index: u64,
        data: Bytes,
    },
    Land(Landing),
    /// Stages, writes and lands content of one piece.
    Put(Landing, Bytes),
    Discard(RemotePath),
    Change(RemotePath, Links, Changes),
    Sync(RemotePath),
    /// Makes one directory, with this mode less the umask.
    MakeDirectory(RemotePath, u32),
    /// Makes a directory and those above it, unless they are there.
    MakeDirectories(RemotePath),
    RemoveDirectory(RemotePath),
    Remove(RemotePath),
    /// Renames, unless the new name is taken.
    Rename(RemotePath, RemotePath),
    /// Renames, over anything that has the new name.
    Replace(RemotePath, RemotePath),
    HardLink(RemotePath, RemotePath),
    /// Makes a link to this target at the path.
    SymbolicLink(Vec<u8>, RemotePath),
}

impl Request {
    /// Returns whether it moves a piece, which any session may do, and do again.
    pub fn is_piece(&self) -> bool {
        matches!(self, Self::Read(..) | Self::Write { .. })
    }
}

/// Whether a request about a symbolic link is about the link or its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Links {
    Followed,
    Themselves,
}

/// Which files a client is prepared to write.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Any,
    Existing,
    /// Only one that is made now, with this mode less the umask.
    New(u32),
}

/// How whole content gets from its temporary file into its place.
#[derive(Clone)]
pub(crate) struct Landing {
    pub temporary: RemotePath,
    pub path: RemotePath,
    /// The mode of a new file, before the umask.
    pub mode: u32,
    pub place: Place,
}

/// Where in a file content goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// In place of all that was there.
    Whole,
    End,
    At(u64),
}

/// The attributes to set. What is `None` stays.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Changes {
    pub size: Option<u64>,
    /// The ids of a user and a group.
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    pub times: Option<Times>,
}

/// A file's times, in seconds since 1970.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Times {
    pub accessed: u64,
    pub modified: u64,
}

/// What `stat` says of a file.
#[derive(Clone)]
pub(crate) struct Status {
    /// With the bits of its type.
    pub mode: u32,
    pub size: u64,
    pub user_id: u32,
    pub group_id: u32,
    pub accessed: i64,
    pub modified: i64,
    pub links: u64,
    pub inode: u64,
    /// The mode as `ls -l` shows it.
    pub mode_text: String,
    pub user: String,
    pub group: String,
}

impl Status {
    const TYPE: u32 = 0o170_000;

    pub fn is_directory(&self) -> bool {
        self.mode & Self::TYPE == 0o040_000
    }

    pub fn is_file(&self) -> bool {
        self.mode & Self::TYPE == 0o100_000
    }

    pub fn is_link(&self) -> bool {
        self.mode & Self::TYPE == 0o120_000
    }
}
