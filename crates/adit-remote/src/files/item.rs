//! The files, directories and links of a copy, each with what it is to become.

use std::collections::VecDeque;
use std::ops::Range;

use super::survey::Side;
use super::transfer::{FILE_OVERHEAD, SMALL_FILE};
use super::{Action, Content, Entry, Placement, name};

/// The bits that a directory needs for its owner to fill it.
pub(super) const OWNERS_BITS: u32 = 0o700;

/// A regular file of the source.
pub(super) struct File {
    pub source: Vec<u8>,
    /// Its bytes, if they are not at `source`.
    pub content: Option<Box<Content>>,
    pub destination: Vec<u8>,
    pub size: u64,
    pub attributes: Attributes,
    pub placement: Placement,
    pub partial: Partial,
    pub delta: Delta,
    /// Whether something must be deleted to make way for it.
    pub is_blocked: bool,
}

/// What a large file is written into until it is whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Partial {
    /// A new file, under the name that the next copy will look for.
    Fresh,
    /// A file of that name and this size, which an earlier copy has left.
    Left(u64),
    /// A file of a random name, which does not outlast this copy.
    Private,
}

/// What has to travel for a file.
#[derive(PartialEq, Eq)]
pub(super) enum Delta {
    Nothing,
    Whole,
    /// These parts. The rest is in the file that is there, or in a [`Partial::Left`].
    Blocks(VecDeque<Range<u64>>),
}

/// A directory of the source.
pub(super) struct Directory {
    pub path: Vec<u8>,
    pub attributes: Attributes,
    pub is_blocked: bool,
}

/// A symbolic link of the source.
pub(super) struct Link {
    pub path: Vec<u8>,
    pub target: Vec<u8>,
    pub is_there: bool,
}

/// Something at the destination that is to be deleted.
pub(super) struct Stray {
    pub path: Vec<u8>,
    /// How it is, if it is a directory.
    pub directory: Option<Old>,
    /// Whether it is, or lies in, something that stands in the source's way.
    pub is_obstacle: bool,
}

/// The mode, time and owner that something is to have.
pub(super) struct Attributes {
    pub mode: u32,
    pub modified: Option<i64>,
    /// As `chown` takes it.
    pub owner: Option<String>,
    /// What is there now, if that is of the same kind.
    pub old: Option<Old>,
}

/// A file or directory as it was before the copy.
#[derive(Clone, Copy)]
pub(super) struct Old {
    pub size: u64,
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    pub modified: i64,
}

impl File {
    pub fn is_small(&self) -> bool {
        self.size <= SMALL_FILE
    }

    /// Returns the bytes that it has on this computer, when the copy goes to `side`.
    pub fn local(&self, side: Side) -> Content {
        match (&self.content, side) {
            (Some(content), _) => (**content).clone(),
            (None, Side::Instance) => Content::listed(name::local(&self.source), self.size),
            (None, Side::Local) => Content::listed(name::local(&self.destination), self.size),
        }
    }

    /// Returns its path on the instance, when the copy goes to `side`.
    pub fn remote(&self, side: Side) -> &[u8] {
        match side {
            Side::Instance => &self.destination,
            Side::Local => &self.source,
        }
    }

    /// Returns a path to write its content to.
    pub fn written_path(&self) -> Vec<u8> {
        match self.partial {
            _ if self.placement == Placement::InPlace => self.destination.clone(),
            Partial::Fresh | Partial::Left(_) => name::partial(&self.destination),
            Partial::Private => {
                name::tagged_partial(name::parent(&self.destination), &crate::random_hex(8))
            }
        }
    }

    /// Returns the parts that have to travel.
    pub fn ranges(&self) -> VecDeque<Range<u64>> {
        match &self.delta {
            Delta::Nothing => VecDeque::new(),
            Delta::Whole => std::iter::once(0..self.size).collect(),
            Delta::Blocks(ranges) => ranges.clone(),
        }
    }

    /// Returns how many bytes of content have to travel.
    pub fn bytes_to_send(&self) -> u64 {
        let ranges = self.ranges().into_iter();
        ranges.map(|range| range.end - range.start).sum()
    }

    /// Returns how much of a session's time it takes, counted in bytes.
    pub fn cost(&self) -> u64 {
        self.bytes_to_send() + FILE_OVERHEAD
    }

    /// Returns what is to be done to the file that its content has been written to.
    pub fn actions(&self) -> Vec<Action> {
        let attributes = &self.attributes;
        let is_new_inode = self.placement != Placement::InPlace;
        let old = attributes.old;
        let kept_owner = old.filter(|_| is_new_inode);
        let has_mode = !is_new_inode && old.is_some_and(|old| old.mode == attributes.mode);
        let actions = [
            kept_owner.map(|old| Action::KeepOwner(old.owner, old.group)),
            attributes.owner.clone().map(Action::SetOwner),
            attributes.modified.map(Action::SetTime),
            (!has_mode).then_some(Action::SetMode(attributes.mode)),
        ];
        actions.into_iter().flatten().collect()
    }
}

impl Attributes {
    /// Returns the changes of time and mode that the old file or directory needs.
    pub fn corrections(&self) -> impl Iterator<Item = Action> {
        let old_time = self.old.map(|old| old.modified);
        let time = self.modified.filter(|time| Some(*time) != old_time);
        let has_mode = self.old.is_some_and(|old| old.mode == self.mode);
        let mode = (!has_mode).then_some(Action::SetMode(self.mode));
        time.map(Action::SetTime).into_iter().chain(mode)
    }
}

impl Old {
    /// Returns whether this is a directory that `user` has closed to itself, and so can open.
    pub fn can_be_opened_by(self, user: u32) -> bool {
        user != 0 && self.owner == user && self.mode & OWNERS_BITS != OWNERS_BITS
    }
}

impl From<&Entry> for Old {
    fn from(entry: &Entry) -> Self {
        Self {
            size: entry.size,
            mode: entry.mode,
            owner: entry.owner,
            group: entry.group,
            modified: entry.modified,
        }
    }
}
