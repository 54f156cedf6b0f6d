//! This computer as a transport: a TCP stream, and a child process on a terminal.

#[cfg(unix)]
mod process;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use futures_util::future::{BoxFuture, ready};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Dialer, Launcher, Pipe, Process, Route, Terminal, Transport};
use crate::{Context, InstanceId, Target, Wait};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The transport on which every target is this computer.
///
/// It serves `direct`, and lets commands, copies and the SSH front be tested with no AWS.
#[derive(Clone, Debug, Default)]
pub struct Local {
    /// The whole environment of its processes.
    pub environment: Vec<(String, OsString)>,
    /// The shell that runs them, if not `sh` from that environment's PATH.
    pub shell: Option<PathBuf>,
}

impl Local {
    /// Returns the target that stands for this computer.
    pub fn target() -> Target {
        Target::Id(Self::instance())
    }

    fn instance() -> InstanceId {
        InstanceId::new("localhost")
    }

    #[cfg(windows)]
    #[expect(clippy::unused_self, reason = "the signature is that for Unix")]
    fn start(&self, _: Terminal<'_>) -> Result<Process> {
        Err(Error::usage(
            "commands need a POSIX shell, which Windows lacks",
        ))
    }
}

impl Transport for Local {
    fn resolve<'a>(
        &'a self,
        _: &'a Target,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        Box::pin(ready(Ok(Self::instance())))
    }

    fn is_windows<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(ready(cfg!(windows)))
    }

    fn dialer(&self, route: Route, _: Context) -> Arc<dyn Dialer> {
        Arc::new(TcpDialer(route))
    }

    fn launcher<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(ready(Box::new(self.clone()) as Box<dyn Launcher>))
    }
}

impl Launcher for Local {
    fn spawn<'a>(
        self: Box<Self>,
        program: Terminal<'a>,
        _: Wait,
        _: &'a Context,
    ) -> BoxFuture<'a, Result<Process>> {
        Box::pin(async move { self.start(program) })
    }
}

struct TcpDialer(Route);

impl Dialer for TcpDialer {
    fn prepare(&self, _: Wait) -> BoxFuture<'_, Result<()>> {
        Box::pin(ready(Ok(())))
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn dial(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        Box::pin(async move {
            let address = (self.0.remote_host().unwrap_or("localhost"), self.0.port);
            let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
                .await
                .unwrap_or_else(|late| Err(late.into()))
                .map_err(|error| Error::caused("cannot connect", &error))?;
            Ok(Box::new(stream) as Box<dyn Pipe>)
        })
    }
}

impl Pipe for TcpStream {
    fn can_half_close(&self) -> bool {
        true
    }
}
