//! A transport in memory whose every destination echoes, for tests on a paused clock.

use std::sync::{Arc, Weak};

use adit_core::{Cause, Error, ErrorKind, Result, Silent};
use futures_util::future::{BoxFuture, pending, ready};
use parking_lot::Mutex;
use tokio::io::DuplexStream;

use super::{Dialer, Launcher, Pipe, Route, Transport};
use crate::{Context, InstanceId, Remote, Target, Wait};

/// The transport. Its host `refuses` refuses every connection.
#[derive(Default)]
pub(crate) struct Echo(Mutex<Vec<Weak<EchoDialer>>>);

impl Echo {
    /// Returns a remote over a new transport, and that transport.
    pub fn remote() -> (Remote, Arc<Self>) {
        let echo = Arc::new(Self::default());
        (Remote::new(echo.clone(), Arc::new(Silent)), echo)
    }

    /// Returns `HOST:PORT` for each dialer that is still held, oldest first.
    pub fn open_routes(&self) -> Vec<String> {
        let dialers = self.0.lock();
        let held = dialers.iter().filter_map(Weak::upgrade);
        held.map(|dialer| format!("{}:{}", dialer.host(), dialer.0.port))
            .collect()
    }
}

impl Transport for Echo {
    fn resolve<'a>(
        &'a self,
        _: &'a Target,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        Box::pin(ready(Ok(InstanceId::new("echo"))))
    }

    fn is_windows<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(ready(false))
    }

    fn dialer(&self, route: Route, _: Context) -> Arc<dyn Dialer> {
        let dialer = Arc::new(EchoDialer(route));
        self.0.lock().push(Arc::downgrade(&dialer));
        dialer
    }

    fn launcher<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(pending())
    }
}

struct EchoDialer(Route);

impl EchoDialer {
    fn host(&self) -> &str {
        self.0.remote_host().unwrap_or("localhost")
    }
}

impl Dialer for EchoDialer {
    fn prepare(&self, _: Wait) -> BoxFuture<'_, Result<()>> {
        Box::pin(ready(Ok(())))
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn dial(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        if self.host() == "refuses" {
            let error = Error::new(ErrorKind::Unreachable, "it refuses").with_cause(Cause::Refused);
            return Box::pin(ready(Err(error)));
        }
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(far);
            tokio::io::copy(&mut reader, &mut writer).await
        });
        Box::pin(ready(Ok(Box::new(near) as Box<dyn Pipe>)))
    }
}

impl Pipe for DuplexStream {
    fn can_half_close(&self) -> bool {
        true
    }
}
