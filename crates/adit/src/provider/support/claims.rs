//! Keeping one resource from removing what another writes in the same apply.
//!
//! That happens under `create_before_destroy`, and when a file moves from one resource to another.
//! Terraform runs the two in any order, and they may spell the path differently. So a writer claims
//! its real paths first, and a removal spares what is claimed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use adit_core::{Error, Result};
use adit_remote::files::{self, RemotePath};
use adit_remote::{Host, InstanceId};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

/// The paths that this apply writes, on each instance.
#[derive(Default)]
pub struct Claims(Mutex<BTreeMap<InstanceId, Arc<RwLock<Claimed>>>>);

/// Absolute paths with no link in them, and the directories above those.
type Claimed = Mutex<HashSet<Vec<u8>>>;

/// The right to remove things at or below one path. No claim on its instance is made while it is held.
pub struct Removal {
    claimed: OwnedRwLockWriteGuard<Claimed>,
    /// Where the path really is, unless its directory is missing.
    root: Option<RemotePath>,
}

impl Claims {
    /// Makes the directory that is to hold `path`, and claims each of `parts` below `path`. An
    /// empty part is the path itself.
    pub async fn claim(&self, host: &Host, path: &RemotePath, parts: &[&[u8]]) -> Result<()> {
        let claimed = self.on(host).read_owned().await;
        claim(&claimed, host, path, parts).await
    }

    /// Waits until no other resource is claiming or removing anything on the instance.
    pub async fn removal(&self, host: &Host, path: &RemotePath) -> Result<Removal> {
        let claimed = self.on(host).write_owned().await;
        let root = files::locate(host, path).await?;
        Ok(Removal { claimed, root })
    }

    fn on(&self, host: &Host) -> Arc<RwLock<Claimed>> {
        Arc::clone(self.0.lock().entry(host.instance().clone()).or_default())
    }
}

impl Removal {
    /// Returns whether this part below the path must be spared.
    pub fn is_claimed(&self, part: &[u8]) -> bool {
        let is_claimed =
            |root: &RemotePath| self.claimed.lock().contains(root.join(part).as_bytes());
        self.root.as_ref().is_some_and(is_claimed)
    }

    /// Does as [`Claims::claim`], for a writer that also removes.
    pub async fn claim(&self, host: &Host, path: &RemotePath, parts: &[&[u8]]) -> Result<()> {
        claim(&self.claimed, host, path, parts).await
    }
}

async fn claim(claimed: &Claimed, host: &Host, path: &RemotePath, parts: &[&[u8]]) -> Result<()> {
    let root = if let Some(root) = files::locate(host, path).await? {
        root
    } else {
        files::make_directory(host, &path.parent(), None).await?;
        let root = files::locate(host, path).await?;
        root.ok_or_else(|| Error::failed(format!("there is no directory {}", path.parent())))?
    };
    let bytes = root.as_bytes();
    let above = (1..bytes.len()).filter(|end| bytes[*end] == b'/');
    let mut claimed = claimed.lock();
    claimed.extend(above.map(|end| bytes[..end].to_vec()));
    claimed.extend(parts.iter().map(|part| root.join(part).as_bytes().to_vec()));
    Ok(())
}
