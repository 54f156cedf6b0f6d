//! What stands in for AWS while the provider block is not known yet.

use std::future::ready;
use std::sync::Arc;

use adit_core::Result;
use adit_remote::transport::{Dialer, Launcher, Pipe, Process, Terminal};
use adit_remote::{Context, InstanceId, Remote, Route, Target, Transport, Wait};
use futures_util::future::BoxFuture;

use super::{Call, Checked, account, reporter};
use crate::provider::not_configured;

/// Returns the way to instances for a listener that has to open in every plan. Until the provider
/// block is known, it refuses whoever connects.
pub async fn remote_or_refusal(call: &Call) -> Checked<Remote> {
    if call.provider.is_configured() {
        return Ok(account(call).await?.remote().clone());
    }
    Ok(Remote::new(Arc::new(Unconfigured), reporter(call)))
}

struct Unconfigured;

fn refuse<'a, T: Send + 'a>() -> BoxFuture<'a, Result<T>> {
    Box::pin(ready(Err(not_configured())))
}

impl Transport for Unconfigured {
    fn resolve<'a>(
        &'a self,
        _: &'a Target,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        refuse()
    }

    fn is_windows<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(ready(false))
    }

    fn dialer(&self, _: Route, _: Context) -> Arc<dyn Dialer> {
        Arc::new(Self)
    }

    fn launcher<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(ready(Box::new(Self) as Box<dyn Launcher>))
    }
}

impl Dialer for Unconfigured {
    fn prepare(&self, _: Wait) -> BoxFuture<'_, Result<()>> {
        refuse()
    }

    fn is_ready(&self) -> bool {
        false
    }

    fn dial(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        refuse()
    }
}

impl Launcher for Unconfigured {
    fn spawn<'a>(
        self: Box<Self>,
        _: Terminal<'a>,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<Process>> {
        refuse()
    }
}
