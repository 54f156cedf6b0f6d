//! Keeping an object that is on its way out from removing its successor's file or directory.
//!
//! Under `create_before_destroy`, or when a resource is renamed, Terraform holds two objects for one
//! path, and does not say which is which. They meet here, in the provider's memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use adit_remote::files::RemotePath;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::{Checked, Placement, login};

/// What this run knows of each path that a resource manages.
#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<Key, Arc<tokio::sync::Mutex<Claim>>>>);

/// What this run knows of one path.
#[derive(Default)]
pub struct Claim {
    /// Whether this apply has written it.
    is_written: bool,
    /// The latest `written_at` among the objects that this plan has refreshed.
    latest_write: Option<u64>,
}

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

impl Claims {
    /// Waits until no other object is working on the path.
    pub async fn lock(
        &self,
        placement: Placement<'_>,
        path: &RemotePath,
    ) -> Checked<OwnedMutexGuard<Claim>> {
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
        let claim = Arc::clone(self.0.lock().entry(key).or_default());
        Ok(claim.lock_owned().await)
    }
}

impl Claim {
    /// Records that this apply has written the path, and returns what the writer is to store.
    pub fn record_write(&mut self) -> Succession {
        self.is_written = true;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Succession {
            written_at: now.as_millis().try_into().unwrap_or(u64::MAX),
            ..Succession::default()
        }
    }

    /// Looks for another object with the same path, as an apply leaves that fails halfway through a
    /// `create_before_destroy`. They are refreshed in any order, so the second one takes the precaution.
    pub fn meet(&mut self, object: &mut Succession) {
        let other = self.latest_write.unwrap_or(object.written_at);
        object.has_successor = other > object.written_at;
        object.has_predecessor = other < object.written_at;
        self.latest_write = Some(other.max(object.written_at));
    }

    /// Returns whether what is at the path now belongs to a later object than this one.
    pub fn has_passed_from(&self, object: &Succession) -> bool {
        self.is_written || object.has_successor
    }
}
