//! What a directory holds, as a record that outlasts one copy.

use std::collections::BTreeMap;
use std::path::Path;

use adit_core::{Error, Result};

use super::local::{hash, locally, under, walk};
use super::{Exclude, Kind, digest};

/// Each path below a directory, with what is there. The directory itself has the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest(pub BTreeMap<Vec<u8>, Item>);

/// What a [`Manifest`] records of one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// `is_created` says that a copy has made it, so that it may also remove it.
    Directory { is_created: bool },
    File {
        sha256: [u8; 32],
        is_executable: bool,
    },
    /// A symbolic link, with its target.
    Link(Vec<u8>),
}

impl Manifest {
    /// Reads and hashes a local directory, less what is excluded.
    pub async fn read(source: &Path, exclude: &Exclude) -> Result<Self> {
        if source.exists() && !source.is_dir() {
            let summary = format!("{} is not a directory", source.display());
            return Err(Error::usage(summary));
        }
        let root = source.to_owned();
        let exclude = exclude.clone();
        locally(move |stop| {
            let mut entries = walk(&exclude, &root, true, stop)?;
            exclude.filter(&mut entries);
            let mut items = BTreeMap::new();
            for entry in entries {
                let item = match entry.kind {
                    Kind::Directory => Item::Directory { is_created: false },
                    Kind::File => Item::File {
                        sha256: hash(fs_err::File::open(under(&root, &entry.path))?, stop)?,
                        is_executable: entry.is_executable(),
                    },
                    Kind::Link(target) => Item::Link(target),
                    Kind::Other => continue,
                };
                items.insert(entry.path, item);
            }
            Ok(Self(items))
        })
        .await
    }

    /// Returns one SHA-256 of all names, contents, execute bits and link targets.
    ///
    /// It is kept in Terraform's state, so a change to what goes into it would plan every copy again.
    pub fn sha256(&self) -> String {
        let mut text = Vec::new();
        for (path, item) in &self.0 {
            let (tag, value): (u8, &[u8]) = match item {
                Item::Directory { .. } => (b'd', b""),
                Item::File {
                    sha256,
                    is_executable,
                } => (if *is_executable { b'x' } else { b'f' }, sha256),
                Item::Link(target) => (b'l', target),
            };
            text.extend([path, &[0, tag][..], value, &[0]].concat());
        }
        hex::encode(digest(&text))
    }

    /// Returns whether replacing this manifest by `next` removes anything.
    pub fn loses_any_to(&self, next: &Self) -> bool {
        self.owned().any(|(path, _)| !next.0.contains_key(&path))
    }

    /// Returns the paths that a copy has put there, and whether each is a directory.
    pub(super) fn owned(&self) -> impl Iterator<Item = (Vec<u8>, bool)> {
        self.0.iter().filter_map(|(path, item)| match item {
            Item::Directory { is_created } => is_created.then(|| (path.clone(), true)),
            Item::File { .. } | Item::Link(_) => Some((path.clone(), false)),
        })
    }
}
