//! Connections from one target to any host and port.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, duration};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

use crate::transport::{MAX_CONTAINER_SESSIONS, Pipe};
use crate::{Forward, Remote, Route, Target};

/// The most destinations that have a session at one time. Each session is a process on the instance.
pub const MAX_DESTINATIONS: usize = 48;
/// The most sessions that all destinations together may add to their first, for bulk data.
pub const MAX_SPARE_SESSIONS: usize = 16;
/// How long a destination keeps its sessions without a connection.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a new destination waits for a place while none at all is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long it waits while places go to others.
const QUEUE_TIMEOUT: Duration = Duration::from_mins(5);

/// A pool that gives connections from one target to any host and port. Clones share it.
///
/// A session leads to one destination, so connections to the same host and port share sessions.
/// When the pool is full, the destination that has been idle longest gives up its place.
#[derive(Clone)]
pub struct Destinations {
    shared: Arc<Shared>,
    needs_existing_instance: bool,
}

struct Shared {
    remote: Remote,
    target: Target,
    wait: Duration,
    capacity: usize,
    spare_sessions: Arc<Semaphore>,
    state: Mutex<State>,
    /// Told when a destination loses its last connection, and when one is added.
    changed: Notify,
}

/// A host in lower case, and a port.
type Key = (String, u16);

struct State {
    entries: HashMap<Key, Entry>,
    last_added: Instant,
}

struct Entry {
    forward: Forward,
    connections: usize,
    last_used: Instant,
}

impl Destinations {
    /// Creates an empty pool. Each connection waits up to `wait` for a booting instance.
    pub fn new(remote: &Remote, target: Target, wait: Duration) -> Self {
        let (capacity, spare_sessions) = if target.is_container() {
            (MAX_CONTAINER_SESSIONS, 0)
        } else {
            (MAX_DESTINATIONS, MAX_SPARE_SESSIONS)
        };
        let shared = Arc::new(Shared {
            remote: remote.uninterrupted(),
            target,
            wait,
            capacity,
            spare_sessions: Arc::new(Semaphore::new(spare_sessions)),
            state: Mutex::new(State {
                entries: HashMap::new(),
                last_added: Instant::now(),
            }),
            changed: Notify::new(),
        });
        tokio::spawn(close_idle_destinations(Arc::downgrade(&shared)));
        Self {
            shared,
            needs_existing_instance: false,
        }
    }

    /// Sets [`Route::needs_existing_instance`] for its routes.
    pub fn needing_existing_instance(mut self, is_needed: bool) -> Self {
        self.needs_existing_instance = is_needed;
        self
    }

    /// Returns the target that the connections come from.
    pub fn target(&self) -> &Target {
        &self.shared.target
    }

    /// Opens a connection to `host`, which the instance resolves. `localhost` is the instance.
    ///
    /// A destination that refuses, stays silent or is unknown is an error here, as
    /// [`Forward::open_confirmed`] describes. A host that is no name or address is a usage error.
    pub async fn open(&self, host: &str, port: u16) -> Result<Box<dyn Pipe>> {
        let key = (host.to_ascii_lowercase(), port);
        let (forward, claim) = self.claim(key).await?;
        let pipe = forward.open_confirmed().await?;
        Ok(Box::new(Claimed {
            pipe,
            _claim: claim,
        }))
    }

    /// Counts one more connection to a destination, and waits for a place if it is new.
    async fn claim(&self, key: Key) -> Result<(Forward, Claim)> {
        let began = Instant::now();
        loop {
            let changed = self.shared.changed.notified();
            if let Some(forward) = self.shared.try_claim(&key, self.needs_existing_instance)? {
                let pool = Arc::clone(&self.shared);
                return Ok((forward, Claim { pool, key }));
            }
            let last_progress = self.shared.state.lock().last_added.max(began);
            let deadline = (last_progress + STALL_TIMEOUT).min(began + QUEUE_TIMEOUT);
            if timeout_at(deadline, changed).await.is_err() {
                return Err(self.shared.full(&key, began.elapsed()));
            }
        }
    }
}

impl Shared {
    fn try_claim(&self, key: &Key, needs_existing_instance: bool) -> Result<Option<Forward>> {
        let mut state = self.state.lock();
        if let Some(entry) = state.entries.get_mut(key) {
            entry.connections += 1;
            return Ok(Some(entry.forward.clone()));
        }
        let route = Route {
            spare_sessions: Some(Arc::clone(&self.spare_sessions)),
            needs_existing_instance,
            ..Route::new(self.target.clone(), Some(key.0.clone()), key.1, self.wait)
        };
        route.validate()?;
        if state.entries.len() >= self.capacity && !state.evict() {
            return Ok(None);
        }
        let forward = Forward::new(&self.remote, route)?;
        let entry = Entry {
            forward: forward.clone(),
            connections: 1,
            last_used: Instant::now(),
        };
        state.entries.insert(key.clone(), entry);
        state.last_added = Instant::now();
        self.changed.notify_waiters();
        Ok(Some(forward))
    }

    fn full(&self, (host, port): &Key, waited: Duration) -> Error {
        let summary = format!(
            "cannot connect to {host}:{port}, since {} other destinations are in use through {}",
            self.capacity, self.target
        );
        let waited = duration::format(Duration::from_secs(waited.as_secs()));
        Error::new(ErrorKind::Unreachable, summary)
            .detail(format!(
                "Each needs a session of its own. Waited {waited} for one to end."
            ))
            .hint("Close connections that are no longer needed.")
    }
}

impl State {
    /// Drops the destination that has been idle longest. Returns whether there was one.
    fn evict(&mut self) -> bool {
        let oldest = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.connections == 0)
            .min_by_key(|(_, entry)| entry.last_used)
            .map(|(key, _)| key.clone());
        oldest.is_some_and(|key| self.entries.remove(&key).is_some())
    }
}

async fn close_idle_destinations(pool: Weak<Shared>) {
    loop {
        sleep(IDLE_TIMEOUT / 6).await;
        let Some(pool) = pool.upgrade() else {
            return;
        };
        pool.state
            .lock()
            .entries
            .retain(|_, entry| entry.connections > 0 || entry.last_used.elapsed() < IDLE_TIMEOUT);
    }
}

/// Keeps a destination in the pool while a connection to it is open or opening.
struct Claim {
    pool: Arc<Shared>,
    key: Key,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        let Some(entry) = state.entries.get_mut(&self.key) else {
            return;
        };
        entry.connections -= 1;
        entry.last_used = Instant::now();
        if entry.connections == 0 {
            self.pool.changed.notify_waiters();
        }
    }
}

struct Claimed {
    pipe: Box<dyn Pipe>,
    _claim: Claim,
}

impl Pipe for Claimed {
    fn can_half_close(&self) -> bool {
        self.pipe.can_half_close()
    }
}

impl AsyncRead for Claimed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Claimed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.pipe).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::echo::Echo;

    fn pool(target: &str) -> (Destinations, Arc<Echo>) {
        let (remote, echo) = Echo::remote();
        let pool = Destinations::new(&remote, target.parse().unwrap(), Duration::ZERO);
        (pool, echo)
    }

    #[tokio::test(start_paused = true)]
    async fn a_destination_is_shared_while_used_and_closed_when_idle() {
        let (pool, echo) = pool("web");
        let held = pool.open("db.test", 1).await.unwrap();
        drop(pool.open("DB.test", 1).await.unwrap());
        drop(pool.open("db.test", 2).await.unwrap());
        assert_eq!(echo.open_routes(), ["db.test:1", "db.test:2"]);
        sleep(Duration::from_hours(1)).await;
        assert_eq!(echo.open_routes(), ["db.test:1"]);
        drop(held);
        sleep(IDLE_TIMEOUT * 2).await;
        assert!(echo.open_routes().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_pool_waits_for_an_idle_destination_and_then_gives_up() {
        let (pool, echo) = pool("ecs:cluster_task_runtime");
        let first = pool.open("a", 1).await.unwrap();
        let _second = pool.open("b", 1).await.unwrap();
        let error = pool.open("c", 1).await.err().unwrap();
        assert!(error.summary().contains("2 other destinations"), "{error}");
        let error = pool.open("no host", 1).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Usage);

        let (third, ()) = tokio::join!(pool.open("c", 1), async {
            sleep(STALL_TIMEOUT / 2).await;
            drop(first);
        });
        assert!(third.is_ok());
        assert_eq!(echo.open_routes(), ["b:1", "c:1"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_is_served_in_turn_within_the_limit() {
        let (pool, echo) = pool("web");
        let crowd = (0..500_u16).map(async |number| {
            let _pipe = pool.open("host", 1 + number % 200).await.unwrap();
            assert!(echo.open_routes().len() <= MAX_DESTINATIONS);
            sleep(STALL_TIMEOUT / 2).await;
        });
        futures_util::future::join_all(crowd).await;
    }
}
