//! Keeping an object that is on its way out from removing its successor's file.
//!
//! Under `create_before_destroy`, or when a resource is renamed, Terraform holds two objects for one
//! file, and does not say which is which. They meet here, in the provider's memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use adit_remote::files::RemotePath;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// What this run knows of each file that a resource manages.
#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<Key, Arc<tokio::sync::Mutex<Claim>>>>);

/// What this run knows of one file.
#[derive(Default)]
pub struct Claim {
    /// Whether this apply has written it.
    pub is_written: bool,
    /// The latest `written_at` among the objects that this plan has refreshed.
    pub latest_write: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    instance: String,
    /// For a relative path, the user in whose home it starts. The session's own is empty.
    home: Option<String>,
    parts: Vec<Vec<u8>>,
}

impl Claims {
    /// Waits until no other object is working on the file.
    pub async fn lock(
        &self,
        instance: &str,
        user: Option<String>,
        path: &RemotePath,
    ) -> OwnedMutexGuard<Claim> {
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
        claim.lock_owned().await
    }
}
