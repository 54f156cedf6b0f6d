//! `verify_via`: the way to a database for a login check.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use adit_aws::Stream;
use adit_core::Result;
use adit_password::{Dial, Direct, Verification};
use adit_remote::forward::{Forward, Route};
use adit_remote::{Remote, Target};
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

/// `None` for `direct`.
pub fn parse(via: &str) -> Result<Option<Target>> {
    (via != "direct").then(|| via.parse()).transpose()
}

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
            forward: OnceCell::new(),
        }),
        None => Box::new(Direct),
    };
    Verification { dial, ca_bundle }
}

/// One rotation has one server, so all its logins share a session.
struct Through {
    remote: Remote,
    target: Target,
    wait: Duration,
    forward: OnceCell<Arc<Forward>>,
}

impl Dial for Through {
    fn dial<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let route = Route::new(self.target.clone(), Some(host.to_owned()), port, self.wait);
            let forward = self
                .forward
                .get_or_try_init(|| async { Forward::new(&self.remote, route) })
                .await?;
            Ok(Box::new(forward.open_stream().await?) as Box<dyn Stream>)
        })
    }
}
