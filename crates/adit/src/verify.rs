//! `verify_via` and `via`: the way to a database, for a login or for SQL.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use adit_aws::Stream;
use adit_core::{Result, Silent};
use adit_password::{Dial, Verification};
use adit_remote::transport::Local;
use adit_remote::{Forward, Remote, Route, Target};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

/// Parses a target, or gives `None` for `direct`.
pub fn parse(via: &str) -> Result<Option<Target>> {
    (via != "direct").then(|| via.parse()).transpose()
}

/// Returns a way to log in that goes through `via`, or else starts from this computer.
pub fn verification(
    remote: &Remote,
    via: Option<Target>,
    wait: Duration,
    ca_bundle: Option<PathBuf>,
) -> Verification {
    let dial: Box<dyn Dial> = match via {
        Some(target) => Box::new(Through {
            remote: remote.clone(),
            target,
            wait,
            forwards: Mutex::default(),
        }),
        None => Box::new(Direct),
    };
    Verification { dial, ca_bundle }
}

/// The way through an instance. All logins at one server share a session.
struct Through {
    remote: Remote,
    target: Target,
    wait: Duration,
    forwards: Mutex<BTreeMap<(String, u16), Forward>>,
}

impl Dial for Through {
    fn dial<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let route = Route::new(self.target.clone(), Some(host.to_owned()), port, self.wait);
            let forward = match self.forwards.lock().entry((host.to_owned(), port)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(Forward::new(&self.remote, route)?).clone(),
            };
            Ok(Box::new(forward.open_stream().await?) as Box<dyn Stream>)
        })
    }
}

/// The way from this computer.
struct Direct;

impl Dial for Direct {
    fn dial<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let remote = Remote::new(Arc::new(Local::default()), Arc::new(Silent));
            let route = Route::new(Local::target(), Some(host.to_owned()), port, Duration::ZERO);
            let pipe = Forward::new(&remote, route)?.open().await;
            let pipe = pipe.map_err(|error| {
                error.hint("For a private database, go through an instance, with --via or its argument in Terraform.")
            })?;
            Ok(Box::new(pipe) as Box<dyn Stream>)
        })
    }
}
