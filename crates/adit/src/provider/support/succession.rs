//! Telling which of two objects in the state owns a path.
//!
//! An apply that fails halfway through a `create_before_destroy` leaves two objects for one path, and
//! Terraform does not say which is which. They meet here, in the provider's memory, when they are refreshed.

use std::collections::BTreeMap;
use std::time::SystemTime;

use adit_remote::files::RemotePath;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Checked, Placement, login};

/// For each path, the latest `written_at` among the objects that this run has refreshed.
#[derive(Default)]
pub struct Refreshed(Mutex<BTreeMap<Key, u64>>);

/// What an object stores of its place among the objects for one path.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Succession {
    /// When it wrote the path, in Unix milliseconds.
    written_at: u64,
    /// The last refresh met an object that wrote the same path later, so this one must not remove it.
    pub has_successor: bool,
    /// The last refresh met an object that wrote it earlier, and that may be about to remove it.
    pub has_predecessor: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    instance: String,
    /// For a relative path, the user in whose home it starts. The session's own is empty.
    home: Option<String>,
    parts: Vec<Vec<u8>>,
}

impl Succession {
    /// Returns that of an object which has just written its path.
    pub fn now() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            written_at: now.as_millis().try_into().unwrap_or(u64::MAX),
            ..Self::default()
        }
    }
}

impl Refreshed {
    /// Looks for another object with the same path. They are refreshed in any order, so the second
    /// one takes the precaution.
    pub fn meet(
        &self,
        placement: Placement<'_>,
        path: &RemotePath,
        object: &mut Succession,
    ) -> Checked {
        let instance = placement.instance_id.text().unwrap_or_default();
        let user = login(placement.target, placement.user)?.and_then(|login| login.user);
        let parts = path.as_bytes().split(|&byte| byte == b'/');
        let key = Key {
            instance: instance.to_owned(),
            home: path.is_in_home().then(|| user.unwrap_or_default()),
            parts: parts
                .filter(|part| !matches!(*part, b"" | b"."))
                .map(<[u8]>::to_vec)
                .collect(),
        };
        let mut refreshed = self.0.lock();
        let latest = refreshed.entry(key).or_insert(object.written_at);
        object.has_successor = *latest > object.written_at;
        object.has_predecessor = *latest < object.written_at;
        *latest = object.written_at.max(*latest);
        Ok(())
    }
}
