//! The sessions of one copy, which all its files share.

use std::collections::VecDeque;

use adit_core::{Error, ErrorKind, Result};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::perform::{Failure, attempt, packing_of};
use super::step::{Script, Steps};
use super::{BLOCK, FileOp, Packing, Transfer};
use crate::Host;
use crate::runner::Lease;

/// A session takes over a second to start, in which another would have moved about this much.
const BYTES_FOR_A_SESSION: u64 = 768 << 10;
/// Pieces are large while much is left, so that starting a job costs little. They shrink towards
/// the end, so that all sessions finish together.
const MAX_PIECE: u64 = 2 << 20;
const MIN_PIECE: u64 = 256 << 10;
/// How many sessions one job is tried on.
const MAX_ATTEMPTS: u32 = 5;

/// Runners on one host, which are handed out in the order in which they are asked for.
///
/// A runner joins when it is ready, and one that cannot be had only slows the copy.
pub(super) struct Workers<'a> {
    pub host: &'a Host,
    pub transfer: &'a Transfer,
    /// How data travels to and from this host.
    pub packing: Packing,
    max: usize,
    state: Mutex<State>,
    ready: mpsc::UnboundedSender<Result<Lease>>,
    idle: tokio::sync::Mutex<mpsc::UnboundedReceiver<Result<Lease>>>,
}

struct State {
    /// The runners that are idle, at work or starting.
    count: usize,
    wanted: usize,
    failed_starts: u32,
    /// The bytes that no worker has taken yet.
    untaken: u64,
    starts: JoinSet<()>,
}

/// One of the [`Workers`], which goes back to them when it is dropped.
pub(super) struct Worker<'a> {
    workers: &'a Workers<'a>,
    lease: Option<Lease>,
}

impl<'a> Workers<'a> {
    /// Waits for the first runner.
    pub async fn new(host: &'a Host, transfer: &'a Transfer) -> Result<Self> {
        let first = Lease::new(host).await?;
        let limit = host.remote.transport.max_processes(&host.instance);
        let (ready, idle) = mpsc::unbounded_channel();
        let workers = Self {
            host,
            transfer,
            packing: packing_of(&first),
            max: transfer.max_sessions.min(limit.unwrap_or(usize::MAX)),
            state: Mutex::new(State {
                count: 1,
                wanted: 1,
                failed_starts: 0,
                untaken: 0,
                starts: JoinSet::new(),
            }),
            ready,
            idle: idle.into(),
        };
        drop(workers.ready.send(Ok(first)));
        Ok(workers)
    }

    /// Returns the most runners that there can be.
    pub fn max(&self) -> usize {
        self.max
    }

    /// Starts runners until there are this many, within the limit.
    pub fn want(&self, runners: u64) {
        let runners = usize::try_from(runners).unwrap_or(usize::MAX);
        let mut state = self.state.lock();
        state.wanted = runners.min(self.max).max(state.wanted);
        self.start_missing(&mut state);
    }

    /// Announces that so many bytes will be [`share`](Self::share)d, and starts runners for them.
    pub fn expect(&self, bytes: u64) {
        self.state.lock().untaken = bytes;
        self.want(bytes / BYTES_FOR_A_SESSION);
    }

    /// Begins the steps of one job.
    pub fn steps(&self) -> Steps {
        Steps::new(self.packing)
    }

    /// Runs a script on the next free runner, and returns the `max_output` bytes or fewer that it printed.
    pub async fn run(&self, script: Script, max_output: u64) -> Result<Vec<u8>> {
        self.take().await?.run(script, max_output).await
    }

    /// Waits for a free runner.
    pub async fn take(&self) -> Result<Worker<'_>> {
        let mut idle = self.idle.lock().await;
        loop {
            self.start_missing(&mut self.state.lock());
            let error = match idle.recv().await.expect("the sender is kept beside it") {
                Ok(lease) => {
                    return Ok(Worker {
                        workers: self,
                        lease: Some(lease),
                    });
                }
                Err(error) => error,
            };
            let mut state = self.state.lock();
            state.count -= 1;
            state.failed_starts += 1;
            // The session was granted, and lost before it was ready.
            let is_lost = error.kind() == ErrorKind::Unreachable && error.cause().is_none();
            if is_lost && state.failed_starts < MAX_ATTEMPTS {
                continue;
            }
            state.wanted = state.count.max(1);
            if state.count == 0 {
                return Err(error);
            }
            tracing::info!("going on with {} sessions: {error}", state.count);
        }
    }

    /// Does `work` for all `parts`, on as many runners as are free.
    ///
    /// Each time that one is, `cut` takes a piece of about the given size off the parts, and returns
    /// it with its true size.
    pub async fn share<'w, T, Piece, Work>(
        &'w self,
        parts: VecDeque<T>,
        cut: impl Fn(&mut VecDeque<T>, u64) -> (Piece, u64),
        work: impl Fn(Worker<'w>, Piece) -> Work,
    ) -> Result<()>
    where
        Work: Future<Output = Result<()>>,
    {
        if parts.is_empty() {
            return Ok(());
        }
        let parts = Mutex::new(parts);
        let all_taken = CancellationToken::new();
        let next_piece = || {
            let mut parts = parts.lock();
            let mut state = self.state.lock();
            let (piece, size) = cut(&mut parts, state.piece_size());
            state.untaken = state.untaken.saturating_sub(size);
            if parts.is_empty() {
                all_taken.cancel();
            }
            piece
        };
        let lane = |_| async {
            while let Some(worker) = all_taken.run_until_cancelled(self.take()).await {
                let worker = worker?;
                if !all_taken.is_cancelled() {
                    Box::pin(work(worker, next_piece())).await?;
                }
            }
            Ok(())
        };
        try_join_all((0..self.max).map(lane)).await.map(drop)
    }

    /// Starts a runner in place of one that is lost, so that whoever is waiting gets one.
    fn replace_one(&self) {
        let mut state = self.state.lock();
        state.count -= 1;
        self.start_missing(&mut state);
    }

    fn start_missing(&self, state: &mut State) {
        while state.count < state.wanted {
            state.count += 1;
            let host = self.host.clone();
            let ready = self.ready.clone();
            state
                .starts
                .spawn(async move { drop(ready.send(Lease::new(&host).await)) });
        }
    }
}

impl State {
    fn piece_size(&self) -> u64 {
        if self.count <= 1 {
            return MAX_PIECE;
        }
        let share = self.untaken / (2 * self.count as u64);
        share.clamp(MIN_PIECE, MAX_PIECE) / BLOCK * BLOCK
    }
}

impl Worker<'_> {
    /// Runs a script, and returns the `max_output` bytes or fewer that it printed.
    pub async fn run(&mut self, script: Script, max_output: u64) -> Result<Vec<u8>> {
        self.exchange(script.operation, &script.input, max_output)
            .await
    }

    /// Performs an operation that is safe to repeat. If its session is lost, another takes over.
    pub async fn exchange(
        &mut self,
        operation: FileOp,
        input: &[u8],
        max_output: u64,
    ) -> Result<Vec<u8>> {
        let mut attempts = 0;
        loop {
            let mut stdin = input;
            let attempt = attempt(self.lease(), operation.clone(), &mut stdin, max_output);
            let lost = match Box::pin(attempt).await {
                Ok(printed) => return Ok(printed),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Lost(error)) => error,
            };
            self.lease = None;
            self.workers.replace_one();
            attempts += 1;
            if attempts == MAX_ATTEMPTS {
                let detail = format!("It was tried on {MAX_ATTEMPTS} sessions.");
                return Err(cut_short(&lost).detail(detail));
            }
            tracing::info!("trying again on another session: {lost}");
            match self.workers.take().await {
                Ok(mut other) => self.lease = other.lease.take(),
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                Err(error) => {
                    let detail = format!("No other session could be started: {error:#}");
                    return Err(cut_short(&lost).detail(detail));
                }
            }
        }
    }

    /// Returns its runner, for work that must not be repeated.
    pub fn lease(&mut self) -> &mut Lease {
        self.lease
            .as_mut()
            .expect("a worker is not used after it has failed")
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            drop(self.workers.ready.send(Ok(lease)));
        }
    }
}

/// Returns the error for a lost session without the warnings about commands, since a copy is safe to repeat.
fn cut_short(lost: &Error) -> Error {
    Error::new(ErrorKind::Unreachable, lost.summary())
        .with_effect(lost.effect())
        .hint("Run the copy again. It goes on from what has arrived.")
}
