//! The port sessions of one route.

use std::sync::{Arc, Weak};
use std::time::Duration;

use adit_core::{Error, Result};
use adit_remote::transport::{Dialer, MAX_SESSIONS, Pipe};
use adit_remote::{Context, InstanceId, Route, Wait};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use super::hops::{Carrier, Hops};
use super::mux::{Load, Mux};
use super::whole;
use crate::Sessions;

/// How long a session that was added under load is kept without a connection.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a connection waits for a session of its own before it shares a busy one.
const SHARE_AFTER: Duration = Duration::from_secs(1);

/// Sessions to one destination. One is added when the others are busy, and one that is lost is
/// replaced when the next connection needs it.
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    hops: Hops,
    route: Route,
    context: Context,
    muxes: Mutex<Vec<Arc<Mux>>>,
    /// The permits of the route's shared limit, one for each session beyond the first.
    spares: Mutex<Vec<OwnedSemaphorePermit>>,
    /// Held while a session is started, so that a crowd of connections starts one. It holds the
    /// time and the error of the last start that failed.
    starting: Arc<tokio::sync::Mutex<Option<(Instant, Error)>>>,
}

impl Pool {
    pub fn new(sessions: Sessions, route: Route, context: Context) -> Self {
        let shared = Arc::new(Shared {
            hops: Hops::new(sessions, route.clone(), context.clone()),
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

    fn check(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            match self.0.best(Load::Calm) {
                Some(mux) => mux.check().await,
                None => Ok(()),
            }
        })
    }

    fn instance(&self) -> Option<InstanceId> {
        self.0.hops.last()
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
        let carrier = Box::pin(self.hops.connect(wait)).await?;
        if let Carrier::Shared(mux) = &carrier {
            self.muxes.lock().push(Arc::clone(mux));
        }
        Ok(carrier)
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
