//! Connections to one destination.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Result, duration};
use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;

use crate::relay::relay;
use crate::transport::{Dialer, Pipe};
use crate::{Context, InstanceId, Remote, Route, Wait};

const QUICK_TRY: Duration = Duration::from_secs(5);
/// The same for a named destination, where several instances may have to be tried.
const QUICK_SEARCH: Duration = Duration::from_secs(40);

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

    /// Prepares without stalling, for a plan, and tries the destination. Only what waiting cannot
    /// mend is an error, and the rest is a warning.
    ///
    /// This is the last moment at which Terraform is sure to show a cause: it takes no more
    /// diagnostics from a tunnel once something that uses it has failed.
    pub async fn try_quickly(&self) -> Result<()> {
        let dialer = Arc::clone(&self.dialer);
        let attempt = tokio::spawn(async move { dialer.prepare(Wait::none()).await });
        let limit = match self.route.name {
            Some(_) => QUICK_SEARCH,
            None => QUICK_TRY,
        };
        let outcome = match tokio::time::timeout(limit, attempt).await {
            Ok(Ok(Ok(()))) => self.dialer.check().await,
            Ok(Ok(Err(error))) => Err(error),
            // It goes on in the background.
            _ if self.dialer.is_ready() => Ok(()),
            _ => Err(Error::failed("it has not answered yet")),
        };
        let Err(cause) = outcome else {
            return Ok(());
        };
        if matches!(cause.kind(), ErrorKind::Usage | ErrorKind::Credentials) {
            return Err(cause);
        }
        let wait = duration::format(self.route.wait);
        let warning = match cause.cause() {
            Some(Cause::Refused | Cause::Filtered) => cause.detail(
                "While that lasts, the tunnel's users get errors such as \"connection reset by peer\".",
            ),
            _ if cause.kind() == ErrorKind::NotFound && self.route.needs_existing_instance => cause
                .context(format!("cannot reach {} now", self.route.destination()))
                .detail(format!("A connection will wait up to {wait} for an instance that is booting, and fail if there is none.")),
            _ => cause
                .context(format!("cannot reach {} now", self.route.destination()))
                .detail(format!("A connection will wait up to {wait} for it.")),
        };
        self.context.warn(&warning);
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
            let never = CancellationToken::new();
            let outcome = relay(pipe, reader, &mut writer, || true, &never).await;
            // A connection that the library has finished with is ended by the run's own exit.
            let is_dropped = matches!(writer.write(&[]).now_or_never(), Some(Err(_)));
            if let Err(error) = outcome
                && !is_dropped
            {
                context.warn(&error);
            }
        });
        Ok(near)
    }

    /// Returns the instance that its newest session goes through, if it has had one.
    pub fn instance(&self) -> Option<InstanceId> {
        self.dialer.instance()
    }

    pub(crate) fn warn(&self, warning: &Error) {
        self.context.warn(warning);
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }
}
