//! The port sessions of one route.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Result};
use adit_remote::transport::{Connections, Dialer, MAX_SESSIONS, Pipe};
use adit_remote::{Context, InstanceId, Route, Wait};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::mux::{Load, Mux};
use super::{PORT_DOCUMENT, REMOTE_HOST_DOCUMENT, SSH_DOCUMENT, whole};
use crate::session::{PortMode, Session, StartRequest};
use crate::{Sessions, lookup};

/// How long a session that was added under load is kept without a connection.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a connection waits for a session of its own before it shares a busy one.
const SHARE_AFTER: Duration = Duration::from_secs(1);
const MAX_HOPS: usize = 5;

/// Sessions to one destination. One is added when the others are busy, and one that is lost is
/// replaced when the next connection needs it.
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    sessions: Sessions,
    route: Route,
    context: Context,
    muxes: Mutex<Vec<Arc<Mux>>>,
    /// The permits of the route's shared limit, one for each session beyond the first.
    spares: Mutex<Vec<OwnedSemaphorePermit>>,
    /// Held while a session is started, so that a crowd of connections starts one. It holds the
    /// time and the error of the last start that failed.
    starting: Arc<tokio::sync::Mutex<Option<(Instant, Error)>>>,
}

/// A session that can take a connection.
enum Carrier {
    Shared(Arc<Mux>),
    Whole(Box<Session>),
}

impl Pool {
    pub fn new(sessions: Sessions, route: Route, context: Context) -> Self {
        let shared = Arc::new(Shared {
            sessions,
            route,
            context,
            muxes: Mutex::default(),
            spares: Mutex::default(),
            starting: Arc::default(),
        });
        tokio::spawn(close_idle_sessions(Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Finds the best session for a new connection.
    async fn carrier(&self) -> Result<Carrier> {
        if let Some(mux) = self.0.free() {
            return Ok(Carrier::Shared(mux));
        }
        let share = async {
            loop {
                sleep(SHARE_AFTER).await;
                if let Some(mux) = self.0.best(Load::Busy) {
                    return mux;
                }
            }
        };
        let error = tokio::select! {
            biased;
            grown = self.grow() => match grown {
                Ok(carrier) => return Ok(carrier),
                Err(error) => error,
            },
            mux = share => {
                tracing::debug!("sharing a busy session while another starts");
                return Ok(Carrier::Shared(mux));
            }
        };
        let Some(mux) = self.0.best(Load::Busy) else {
            return Err(error);
        };
        tracing::info!("sharing a busy session: {error}");
        Ok(Carrier::Shared(mux))
    }

    /// Adds a session, unless someone else just has. Once begun, the start goes on without its
    /// caller, for the sake of later connections.
    async fn grow(&self) -> Result<Carrier> {
        let mut wait = Wait::new(self.0.route.wait);
        let queued_at = Instant::now();
        let mut starting = Arc::clone(&self.0.starting).lock_owned().await;
        if let Some(mux) = self.0.free() {
            return Ok(Carrier::Shared(mux));
        }
        // Otherwise each in a crowd would wait out the same silent agent, one after another.
        if let Some((failed_at, error)) = &*starting
            && *failed_at > queued_at
            && wait.left().is_zero()
        {
            return Err(error.clone());
        }
        if self.0.best(Load::Busy).is_some() {
            wait = Wait::none();
        }
        let shared = Arc::clone(&self.0);
        let start = tokio::spawn(async move {
            let added = shared.add(wait).await;
            if let Err(error) = &added {
                *starting = Some((Instant::now(), error.clone()));
            }
            drop(starting);
            added
        });
        start
            .await
            .map_err(|error| Error::caused("cannot start a session", &error))?
    }
}

impl Dialer for Pool {
    fn prepare(&self, wait: Wait) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let _starting = self.0.starting.lock().await;
            if self.is_ready() {
                return Ok(());
            }
            if let Carrier::Whole(_) = self.0.add(wait).await? {
                return Ok(());
            }
            let others =
                join_all((1..self.0.route.sessions).map(|_| self.0.add(Wait::none()))).await;
            if let Some(error) = others.into_iter().find_map(Result::err) {
                self.0
                    .context
                    .warn(&error.context("the tunnel has fewer sessions than were asked for"));
            }
            Ok(())
        })
    }

    fn is_ready(&self) -> bool {
        self.0.best(Load::HeldUp).is_some()
    }

    fn dial(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        Box::pin(async move {
            match self.carrier().await? {
                Carrier::Shared(mux) => mux.open().await,
                Carrier::Whole(session) => Ok(whole(*session, self.0.route.destination())),
            }
        })
    }

    fn dial_confirmed(&self) -> BoxFuture<'_, Result<Box<dyn Pipe>>> {
        Box::pin(async move {
            match self.carrier().await? {
                Carrier::Shared(mux) => mux.open_confirmed().await,
                Carrier::Whole(session) => Ok(whole(*session, self.0.route.destination())),
            }
        })
    }
}

impl Shared {
    /// Returns a session that a new connection should take without waiting for another.
    fn free(&self) -> Option<Arc<Mux>> {
        let calm = self.best(Load::Calm);
        if calm.is_none() && !self.reserve_session() {
            return self.best(Load::HeldUp);
        }
        calm
    }

    /// Returns whether the limits allow one more session, and takes a permit for it if one is needed.
    fn reserve_session(&self) -> bool {
        let count = self.muxes.lock().len();
        if count > 0 && self.route.target.is_container() {
            return false;
        }
        let mut spares = self.spares.lock();
        if let Some(limit) = &self.route.spare_sessions
            && spares.len() < count
        {
            spares.extend(Arc::clone(limit).try_acquire_owned());
            return spares.len() >= count;
        }
        count < MAX_SESSIONS
    }

    /// Returns the least loaded session, if its load is no worse than `limit`.
    fn best(&self, limit: Load) -> Option<Arc<Mux>> {
        let mut muxes = self.muxes.lock();
        muxes.retain(|mux| !mux.has_ended());
        let best = muxes.iter().min_by_key(|mux| mux.load())?;
        (best.load().0 <= limit).then(|| Arc::clone(best))
    }

    /// Starts a session, and keeps it if it can be shared.
    async fn add(&self, wait: Wait) -> Result<Carrier> {
        let session = Box::pin(self.start(wait)).await?;
        match session.established.port_mode() {
            Some(PortMode::Mux { .. }) => {
                let mux = Mux::new(session, self.route.destination());
                self.muxes.lock().push(Arc::clone(&mux));
                Ok(Carrier::Shared(mux))
            }
            Some(PortMode::Stream | PortMode::Basic) => Ok(Carrier::Whole(Box::new(session))),
            None => Err(Error::usage("the document does not start a port session")),
        }
    }

    /// Starts a session on the first instance that answers. Each is tried in every round, since an
    /// instance shows as online for minutes after it has gone.
    async fn start(&self, wait: Wait) -> Result<Session> {
        let instances = self.instances(wait).await?;
        let mut retries = wait.retries(&self.context);
        loop {
            let mut errors = Vec::new();
            for instance in &instances {
                match self
                    .sessions
                    .start(&self.request(instance), &self.context)
                    .await
                {
                    Err(error) if error.kind() == ErrorKind::Unreachable => errors.push(error),
                    outcome => return outcome,
                }
            }
            let most_hopeful = errors.into_iter().min_by_key(|error| match error.cause() {
                Some(Cause::NoAnswer) => 0,
                Some(Cause::NotConnected) => 1,
                _ => 2,
            });
            let error = most_hopeful.expect("a look-up finds at least one instance");
            self.sessions.pause(&instances, error, &mut retries).await?;
        }
    }

    /// Finds the instances to try. Any match can serve as a hop to another host, but a port of the
    /// instance itself needs the one instance that is meant.
    async fn instances(&self, wait: Wait) -> Result<Vec<InstanceId>> {
        let api = self.sessions.api();
        let is_loopback = |host: &str| {
            host.parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback())
        };
        if self.route.remote_host().is_none_or(is_loopback) {
            return Ok(vec![
                lookup::one(api, &self.route.target, wait, &self.context).await?,
            ]);
        }
        let mut hops = lookup::all(api, &self.route.target, wait, &self.context).await?;
        hops.truncate(MAX_HOPS);
        Ok(hops)
    }

    fn request(&self, instance: &InstanceId) -> StartRequest {
        let host = self.route.remote_host();
        let default_document = match (host, self.route.connections) {
            (Some(_), _) => REMOTE_HOST_DOCUMENT,
            (None, Connections::One) => SSH_DOCUMENT,
            (None, Connections::Many) => PORT_DOCUMENT,
        };
        let document = self.route.document.as_deref().unwrap_or(default_document);
        let request = StartRequest::new(instance.clone(), Some(document))
            .parameter("portNumber", self.route.port.to_string());
        match host {
            Some(host) => request.parameter("host", host),
            None => request,
        }
    }
}

/// Shrinks the pool back to the route's own number of sessions, for as long as the pool exists.
async fn close_idle_sessions(pool: Weak<Shared>) {
    loop {
        sleep(IDLE_TIMEOUT / 6).await;
        let Some(pool) = pool.upgrade() else {
            return;
        };
        let mut muxes = pool.muxes.lock();
        muxes.retain(|mux| !mux.has_ended());
        while muxes.len() > pool.route.sessions {
            // Of the idle ones, one that is held up goes first.
            let idle = muxes
                .iter()
                .enumerate()
                .filter(|(_, mux)| mux.idle_time() > IDLE_TIMEOUT);
            let Some((place, _)) = idle.max_by_key(|(_, mux)| mux.load()) else {
                break;
            };
            muxes.remove(place);
        }
        if pool.starting.try_lock().is_ok() {
            pool.spares.lock().truncate(muxes.len().saturating_sub(1));
        }
    }
}
