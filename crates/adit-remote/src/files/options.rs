//! What a copy is asked to do, and what it has done.

use super::Exclude;

/// The choices of one copy.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether a source may be a directory.
    pub recursive: bool,
    pub modes: Modes,
    /// The user that all is given to, by name or number. This takes root, and only an upload does it.
    pub owner: Option<String>,
    /// The group that all is given to.
    pub group: Option<String>,
    pub exclude: Exclude,
    /// Whether to remove what a source directory lacks from its copy.
    pub delete: bool,
    /// Whether to report the changes without making them.
    pub dry_run: bool,
    pub placement: Placement,
}

/// Which modes and times copies get.
#[derive(Clone, Copy, Debug, Default)]
pub enum Modes {
    /// As with `cp`: what is new has its source's mode less the umask, and what was there keeps its own.
    #[default]
    Umask,
    /// All gets its source's mode and modification time.
    Preserve,
    /// What is new has 0755, or 0644 if its source is not executable. What was there keeps all but
    /// its execute bits.
    ExecuteBits,
    /// Files get this mode.
    Given(Mode),
}

/// The permission bits of one file.
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Exactly(u32),
    /// A file that is replaced keeps its mode.
    IfNew(u32),
}

/// How new content gets into a file that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// A new file is written beside it, checked, and renamed, so a reader sees the old or the new.
    #[default]
    Rename,
    /// A new file is written beside it, checked, and copied into it, so it keeps its inode.
    Overwrite,
    /// It is written into as the content arrives, which needs no room for a second file.
    InPlace,
}

/// What a copy has done, or would do.
#[derive(Debug, Default)]
pub struct Report {
    pub changes: Vec<Change>,
    /// How many files and links had the right content already.
    pub skipped: usize,
    /// How much content had to travel, before compression.
    pub bytes: u64,
}

/// One thing that a copy has changed.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub verb: Verb,
    /// The path on the destination's side.
    pub path: Vec<u8>,
}

/// What was done to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// A directory was made.
    Create,
    /// A file or link was written.
    Send,
    /// Only its mode or time was changed.
    Update,
    Delete,
}

impl Report {
    /// Returns how many changes there are of one kind.
    pub fn count(&self, verb: Verb) -> usize {
        let changes = self.changes.iter();
        changes.filter(|change| change.verb == verb).count()
    }
}

impl Verb {
    /// Returns the word for it in a copy's output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Send => "send",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}
