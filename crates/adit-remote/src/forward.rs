//! Connections to one destination.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

use crate::relay::relay;
use crate::transport::{Dialer, Pipe};
use crate::{Context, Remote, Route, Wait};

const QUICK_TRY: Duration = Duration::from_secs(5);

/// A route, with the transport's way along it. Clones share that way.
#[derive(Clone)]
pub struct Forward {
    route: Route,
    dialer: Arc<dyn Dialer>,
    context: Context,
}

impl Forward {
    /// Checks the route. No session is started until one is needed.
    ///
    /// An interruption does not reach it: after Ctrl-C, Terraform still needs its tunnels to finish up.
    pub fn new(remote: &Remote, route: Route) -> Result<Self> {
        route.validate()?;
        let context = remote.context().uninterrupted();
        Ok(Self {
            dialer: remote.transport.dialer(route.clone(), context.clone()),
            route,
            context,
        })
    }

    /// Returns where it leads.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Starts the route's sessions ahead of any connection, which proves that it can be done.
    pub async fn prepare(&self, wait: Wait) -> Result<()> {
        self.dialer.prepare(wait).await
    }

    /// Prepares without stalling, for a plan. Only what waiting cannot mend is an error, and the
    /// rest is a warning.
    pub async fn try_quickly(&self) -> Result<()> {
        let dialer = Arc::clone(&self.dialer);
        let attempt = tokio::spawn(async move { dialer.prepare(Wait::none()).await });
        let cause = match tokio::time::timeout(QUICK_TRY, attempt).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(error))) => error,
            // It goes on in the background.
            _ if self.dialer.is_ready() => return Ok(()),
            _ => Error::failed("it has not answered yet"),
        };
        if matches!(cause.kind(), ErrorKind::Usage | ErrorKind::Credentials) {
            return Err(cause);
        }
        let wait = duration::format(self.route.wait);
        let warning = cause
            .context(format!("cannot reach {} now", self.route.destination()))
            .detail(format!("A connection will wait up to {wait} for it."));
        self.warn(&warning);
        Ok(())
    }

    /// Opens a connection, and waits for a booting instance as the route allows.
    pub async fn open(&self) -> Result<Box<dyn Pipe>> {
        self.dialer.dial().await
    }

    /// Opens a connection for a protocol that must say whether that worked, as SOCKS must.
    ///
    /// A destination that has answered in the last few seconds is taken on trust, which saves a
    /// round trip. If it has gone since, that shows at the first read.
    pub async fn open_confirmed(&self) -> Result<Box<dyn Pipe>> {
        self.dialer.dial_confirmed().await
    }

    /// Opens a connection for a library that would hide why it broke. That becomes a warning.
    pub async fn open_stream(&self) -> Result<DuplexStream> {
        let pipe = self.open().await?;
        let context = self.context.clone();
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(async move {
            let (reader, mut writer) = tokio::io::split(far);
            if let Err(error) = relay(
                pipe,
                reader,
                &mut writer,
                || true,
                &CancellationToken::new(),
            )
            .await
            {
                context.warn(&error);
            }
        });
        Ok(near)
    }

    pub(crate) fn warn(&self, warning: &Error) {
        self.context.warn(warning);
    }
}
