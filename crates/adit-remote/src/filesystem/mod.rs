//! An instance's files, one request at a time, for the scp and SFTP servers.
//!
//! [`crate::files`] copies trees that it can plan ahead. These clients say only what comes next,
//! so one job stays open for them and each request costs a round trip. More jobs join for the
//! pieces of a large file.

mod reader;
mod request;
mod worker;
mod writer;

use std::sync::Arc;

use adit_core::{Error, Result};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::reader::Reader;
pub(crate) use self::request::{
    Access, Changes, Landing, Links, PIECE, Place, Request, Status, Times,
};
use self::worker::{Role, Worker};
pub(crate) use self::writer::Writer;
use crate::Host;
use crate::files::RemotePath;
use crate::posix::filesystem as answers;
use crate::runner::Lease;

/// The most sessions that carry one client's pieces.
const MAX_SESSIONS: usize = 8;

/// The answer to a request that is already on its way.
pub(crate) type Pending = BoxFuture<'static, Result<Bytes>>;

/// The files of one host. Dropping it removes what was staged and has not landed.
pub(crate) struct Filesystem {
    host: Host,
    summary: String,
    /// Takes all requests but pieces, and so keeps their order.
    first: Arc<Worker>,
    extras: Mutex<Vec<Arc<Worker>>>,
    closed: CancellationToken,
    _close_on_drop: DropGuard,
}

impl Filesystem {
    /// Connects to the host. `summary` is what auditors are told.
    pub async fn open(host: &Host, summary: String) -> Result<Self> {
        let closed = CancellationToken::new();
        let role = Role::First(Box::new(Lease::new(host).await?));
        Ok(Self {
            host: host.clone(),
            first: Worker::start(role, &summary, &closed),
            summary,
            extras: Mutex::default(),
            _close_on_drop: closed.clone().drop_guard(),
            closed,
        })
    }

    /// Sends a request now. An error is the instance's refusal, unless the way is [`lost`](Self::lost).
    pub fn send(&self, request: Request) -> Pending {
        let first = Arc::clone(&self.first);
        let extra = self
            .ready_extras()
            .into_iter()
            .min_by_key(|worker| worker.load())
            .filter(|worker| request.is_piece() && worker.load() <= first.load());
        let Some(extra) = extra else {
            let answer = first.call(request);
            return Box::pin(async move { answer.await.unwrap_or_else(|_| Err(first.loss())) });
        };
        let answer = extra.call(request.clone());
        Box::pin(async move {
            if let Ok(answer) = answer.await {
                return answer;
            }
            let again = first.call(request).await;
            again.unwrap_or_else(|_| Err(first.loss()))
        })
    }

    /// Returns what `stat` says of a path.
    pub async fn describe(&self, path: &RemotePath, links: Links) -> Result<Status> {
        answers::status(&self.send(Request::Describe(path.clone(), links)).await?)
    }

    /// Returns a directory's names, with `.` and `..`. Links are not followed.
    pub async fn list(&self, path: &RemotePath) -> Result<Vec<(Vec<u8>, Status)>> {
        answers::entries(&self.send(Request::List(path.clone())).await?)
    }

    /// Starts as many more sessions as are worth it for this many bytes. One takes over a second
    /// to start, in which another would have moved a megabyte.
    pub fn expect(&self, bytes: u64) {
        let limit = self.host.max_processes().unwrap_or(MAX_SESSIONS);
        let wanted = usize::try_from(bytes >> 20).map_or(limit, |megabytes| megabytes.min(limit));
        let mut extras = self.extras.lock();
        // One that failed keeps its place, so that a refusal is not asked for again and again.
        extras.retain(|worker| !worker.has_retired());
        while 1 + extras.len() < wanted {
            let role = Role::Extra(self.host.clone());
            extras.push(Worker::start(role, &self.summary, &self.closed));
        }
    }

    /// Returns how many pieces should be on their way, so that no session waits for a round trip.
    fn window(&self) -> usize {
        2 * (1 + self.ready_extras().len())
    }

    fn ready_extras(&self) -> Vec<Arc<Worker>> {
        let mut extras = self.extras.lock().clone();
        extras.retain(|worker| worker.is_ready());
        extras
    }

    /// Returns why no request can be answered any more, if that is so.
    pub fn lost(&self) -> Option<Error> {
        self.first.failure()
    }

    /// Takes no more requests. Those that were sent are still answered.
    pub fn finish(&self) {
        self.closed.cancel();
    }

    /// Finishes, and waits until the runner is free, so that the client's next command finds it.
    pub async fn close(self) {
        self.finish();
        self.first.ended().await;
    }
}
