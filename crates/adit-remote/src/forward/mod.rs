//! Connections to one destination, over a small pool of port sessions.

mod connection;
mod mux;
mod route;

use std::sync::{Arc, Weak};
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

pub use self::connection::Connection;
pub use self::mux::Mux;
pub use self::route::Route;
use crate::session::{PortMode, Request, Session};
use crate::{Remote, Wait};

/// Sessions spend the account's quota, so a pool grows no further.
pub const MOST_SESSIONS: usize = 16;
const EXTRA_IDLE_TIME: Duration = Duration::from_mins(1);
const QUICK_TRY: Duration = Duration::from_secs(5);
const MOST_HOPS_TRIED: usize = 5;
pub(crate) const PORT_DOCUMENT: &str = "AWS-StartPortForwardingSession";
pub const SSH_DOCUMENT: &str = "AWS-StartSSHSession";

/// A session that is lost is replaced when the next connection needs one.
pub struct Forward {
    remote: Remote,
    route: Route,
    pool: Mutex<Vec<Arc<Mux>>>,
    /// Held while a session is started, so that a crowd of connections starts one.
    starting: tokio::sync::Mutex<()>,
}

impl Forward {
    pub fn new(remote: &Remote, route: Route) -> Result<Arc<Self>> {
        route.validate()?;
        let forward = Arc::new(Self {
            remote: remote.clone(),
            route,
            pool: Mutex::default(),
            starting: tokio::sync::Mutex::new(()),
        });
        tokio::spawn(close_idle_extras(Arc::downgrade(&forward)));
        Ok(forward)
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Starts the route's sessions ahead of any connection, which proves that it can be done.
    pub async fn prepare(&self, wait: Wait) -> Result<()> {
        let _one_at_a_time = self.starting.lock().await;
        if self.pool.lock().is_empty() && self.add_session(wait).await?.is_none() {
            let extras = (1..self.route.sessions).map(|_| self.add_session(Wait::none()));
            if let Some(error) = futures_util::future::join_all(extras)
                .await
                .into_iter()
                .find_map(Result::err)
            {
                self.remote
                    .reporter
                    .warn(&error.context("the tunnel has fewer sessions than were asked for"));
            }
        }
        Ok(())
    }

    /// For a plan, which must not stall. Only what waiting cannot mend is an error.
    pub async fn try_quickly(self: &Arc<Self>) -> Result<()> {
        let forward = Arc::clone(self);
        let attempt = tokio::spawn(async move { Box::pin(forward.prepare(Wait::none())).await });
        let cause = match tokio::time::timeout(QUICK_TRY, attempt).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(error)))
                if matches!(error.kind(), ErrorKind::Usage | ErrorKind::Credentials) =>
            {
                return Err(error);
            }
            Ok(Ok(Err(error))) => error,
            // It goes on in the background.
            _ if !self.pool.lock().is_empty() => return Ok(()),
            _ => Error::failed("it has not answered yet"),
        };
        let summary = format!(
            "cannot reach {} now: {}",
            self.route.destination(),
            cause.summary()
        );
        let mut warning = Error::new(cause.kind(), summary).detail(cause.details().join("\n"));
        for hint in cause.hints() {
            warning = warning.hint(hint);
        }
        self.warn(&warning.detail(format!(
            "A connection will wait up to {} for it.",
            duration::format(self.route.wait)
        )));
        Ok(())
    }

    pub async fn open(&self) -> Result<Connection> {
        let mut wait = Wait::new(self.route.wait);
        let calm = || {
            self.least_loaded()
                .filter(|mux| !mux.is_busy() || self.pool.lock().len() >= MOST_SESSIONS)
        };
        if let Some(mux) = calm() {
            return mux.open().await;
        }
        let _one_at_a_time = self.starting.lock().await;
        if calm().is_none() {
            let is_extra = self.least_loaded().is_some();
            if is_extra {
                wait = Wait::none();
            }
            match self.add_session(wait).await {
                Ok(Some(session)) => {
                    return Ok(Connection::whole(session, self.route.destination()));
                }
                Ok(None) => {}
                Err(error) if is_extra => tracing::info!("sharing a busy session: {error}"),
                Err(error) => return Err(error),
            }
        }
        // A session that ended at once is still in the pool, and has the reason.
        let newest = self.pool.lock().last().cloned();
        let mux = newest
            .filter(|mux| mux.has_ended())
            .or_else(|| self.least_loaded());
        mux.ok_or_else(|| Error::new(ErrorKind::Unreachable, "the session ended at once"))?
            .open()
            .await
    }

    /// A connection for a client inside this process. Why it broke, if it does, becomes a warning.
    pub async fn open_stream(self: &Arc<Self>) -> Result<DuplexStream> {
        let (connection, forward) = (self.open().await?, Arc::clone(self));
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(far);
            if let Err(error) = connection
                .carry(reader, writer, || true, &CancellationToken::new())
                .await
            {
                forward.remote.reporter.warn(&error);
            }
        });
        Ok(near)
    }

    pub(crate) fn warn(&self, warning: &Error) {
        self.remote.reporter.warn(warning);
    }

    fn least_loaded(&self) -> Option<Arc<Mux>> {
        let mut pool = self.pool.lock();
        pool.retain(|mux| !mux.has_ended());
        pool.iter().min_by_key(|mux| mux.load()).cloned()
    }

    /// Gives the session back if it cannot be shared.
    async fn add_session(&self, wait: Wait) -> Result<Option<Session>> {
        let mut session = self.start(wait).await?;
        match session.receiver.established().await?.port_mode() {
            Some(PortMode::Mux { needs_keepalive }) => {
                self.pool
                    .lock()
                    .push(Mux::new(session, needs_keepalive, self.route.destination()));
                Ok(None)
            }
            Some(PortMode::Stream | PortMode::Basic) => Ok(Some(session)),
            None => Err(Error::usage("the document does not start a port session")),
        }
    }

    async fn start(&self, wait: Wait) -> Result<Session> {
        let Route {
            target,
            port,
            document,
            ..
        } = &self.route;
        let mut parameters = vec![("portNumber", port.to_string())];
        let host = self.route.remote_host();
        parameters.extend(host.map(|host| ("host", host.to_owned())));
        let usual = if host.is_some() {
            "AWS-StartPortForwardingSessionToRemoteHost"
        } else {
            PORT_DOCUMENT
        };
        let request = |instance| Request {
            instance,
            document: Some(document.as_deref().unwrap_or(usual).to_owned()),
            parameters: parameters.clone(),
        };

        let is_hop = host.is_some_and(|host| {
            !host
                .parse::<std::net::IpAddr>()
                .is_ok_and(|address| address.is_loopback())
        });
        let candidates = if is_hop {
            self.remote.hops(target, wait).await?
        } else {
            vec![self.remote.resolve(target, wait).await?]
        };
        // An instance shows as online for minutes after it has gone.
        for instance in candidates
            .iter()
            .take(MOST_HOPS_TRIED)
            .filter(|_| candidates.len() > 1)
        {
            match self
                .remote
                .start_session(&request(instance.clone()), Wait::none())
                .await
            {
                Err(error) if error.kind() == ErrorKind::Unreachable => {}
                outcome => return outcome,
            }
        }
        self.remote
            .start_session(&request(candidates[0].clone()), wait)
            .await
    }
}

async fn close_idle_extras(forward: Weak<Forward>) {
    loop {
        tokio::time::sleep(EXTRA_IDLE_TIME / 6).await;
        let Some(forward) = forward.upgrade() else {
            return;
        };
        let mut pool = forward.pool.lock();
        while pool.len() > forward.route.sessions
            && let Some(idle) = pool
                .iter()
                .rposition(|mux| mux.idle_time() > EXTRA_IDLE_TIME)
        {
            pool.remove(idle);
        }
    }
}
