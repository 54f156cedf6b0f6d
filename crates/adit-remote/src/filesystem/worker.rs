//! One job on the instance that answers requests in order.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use adit_core::{Error, ErrorKind, Masker, Result};
use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Request;
use crate::posix::filesystem::{encode, outcome};
use crate::runner::Lease;
use crate::{Capture, Command, Host, Streams};

const BUFFER_SIZE: usize = 64 << 10;
/// The longest answer, which is a listing of some half a million names.
const MAX_ANSWER: usize = 64 << 20;
const MAX_COMPLAINT: usize = 2000;
/// An extra worker with nothing to do for this long gives its runner back.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the last requests may take once the client has gone or finished.
const CLOSE_TIMEOUT: Duration = Duration::from_mins(2);

/// What a worker is for.
pub(super) enum Role {
    /// It has its runner, and lives until the end.
    First(Box<Lease>),
    /// It helps with pieces once it has a runner of this host, and retires when idle.
    Extra(Host),
}

type Reply = oneshot::Sender<Result<Bytes>>;

/// The handle of a worker's task.
pub(super) struct Worker {
    calls: UnboundedSender<(Request, Reply)>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    has_runner: AtomicBool,
    unanswered: AtomicUsize,
    failure: OnceLock<Error>,
    ended: CancellationToken,
}

impl Worker {
    /// Starts one, which takes no more calls after `closed`.
    pub fn start(role: Role, summary: &str, closed: &CancellationToken) -> Arc<Self> {
        let (calls, queue) = unbounded_channel();
        let state = Arc::new(State::default());
        let (sent, awaited) = unbounded_channel();
        let mut task = Task {
            calls: Calls {
                queue,
                closed: closed.clone(),
                retires: matches!(role, Role::Extra(_)),
            },
            sent,
            awaited,
            state: Arc::clone(&state),
        };
        let summary = summary.to_owned();
        tokio::spawn(async move {
            // The task is dropped only after this, so whoever misses an answer finds the reason.
            if let Err(error) = Box::pin(task.run(role, summary)).await {
                tracing::debug!("a file server has failed: {error}");
                task.state.failure.get_or_init(|| error);
            }
            task.state.ended.cancel();
        });
        Arc::new(Self { calls, state })
    }

    /// Queues a request. If the worker ends first, the answer's sender is dropped.
    pub fn call(&self, request: Request) -> oneshot::Receiver<Result<Bytes>> {
        let (reply, answer) = oneshot::channel();
        self.state.unanswered.fetch_add(1, Ordering::Relaxed);
        drop(self.calls.send((request, reply)));
        answer
    }

    /// Returns how many calls it has not answered.
    pub fn load(&self) -> usize {
        self.state.unanswered.load(Ordering::Relaxed)
    }

    /// Returns whether it has a runner and takes calls.
    pub fn is_ready(&self) -> bool {
        self.state.has_runner.load(Ordering::Relaxed) && !self.calls.is_closed()
    }

    /// Returns whether it has ended for lack of work.
    pub fn has_retired(&self) -> bool {
        self.state.ended.is_cancelled() && self.failure().is_none()
    }

    pub fn failure(&self) -> Option<Error> {
        self.state.failure.get().cloned()
    }

    /// Returns the error for a call that it will never answer.
    pub fn loss(&self) -> Error {
        self.failure()
            .unwrap_or_else(|| Error::failed("the copy has been closed"))
    }

    pub async fn ended(&self) {
        self.state.ended.cancelled().await;
    }
}

struct Task {
    calls: Calls,
    /// The replies of the requests that are on their way, in order.
    sent: UnboundedSender<Reply>,
    awaited: UnboundedReceiver<Reply>,
    state: Arc<State>,
}

impl Task {
    async fn run(&mut self, role: Role, summary: String) -> Result<()> {
        let closed = self.calls.closed.clone();
        let mut lease = match role {
            Role::First(lease) => *lease,
            Role::Extra(host) => match closed.run_until_cancelled(Lease::new(&host)).await {
                Some(lease) => lease?,
                None => return Ok(()),
            },
        };
        self.state.has_runner.store(true, Ordering::Relaxed);
        let Some(first) = self.calls.next().await else {
            return Ok(());
        };
        let has_gzip = lease.has_gzip();
        let mark = crate::random_hex(16);
        let (mut requests, mut stdin) = duplex(BUFFER_SIZE);
        let (mut stdout, answers) = duplex(BUFFER_SIZE);
        let send = async {
            let mut next = Some(first);
            while let Some((request, reply)) = next {
                // Nobody wants a piece that was read ahead in vain.
                if request.is_piece() && reply.is_closed() {
                    self.state.unanswered.fetch_sub(1, Ordering::Relaxed);
                } else {
                    drop(self.sent.send(reply));
                    drop(requests.write_all(&encode(&request, &mark, has_gzip)).await);
                }
                next = self.calls.next().await;
            }
            drop(requests.shutdown().await);
            pending().await
        };
        let receive = async {
            let mut answers = Answers::new(answers, &mark);
            while let Some(answer) = answers.next().await? {
                self.state.unanswered.fetch_sub(1, Ordering::Relaxed);
                if let Ok(reply) = self.awaited.try_recv() {
                    drop(reply.send(answer));
                }
            }
            Ok::<_, Error>(())
        };
        let command = Command::file_server(&mark).described_as(summary);
        let job = async {
            let outcome = serve(&mut lease, &command, &mut stdin, &mut stdout, &closed).await;
            drop(stdout.shutdown().await);
            outcome
        };
        tokio::select! {
            (served, received) = async { tokio::join!(job, receive) } => received.and(served),
            never = send => never,
        }
    }
}

/// Runs the server until its input ends.
async fn serve(
    lease: &mut Lease,
    command: &Command,
    stdin: &mut DuplexStream,
    stdout: &mut DuplexStream,
    closed: &CancellationToken,
) -> Result<()> {
    let mut stderr = Capture::new(MAX_COMPLAINT, &Masker::default());
    let streams = Streams {
        stdin,
        stdout,
        stderr: &mut stderr,
    };
    let overdue = pin!(async {
        closed.cancelled().await;
        sleep(CLOSE_TIMEOUT).await;
        Error::new(
            ErrorKind::Interrupted,
            "the instance did not finish with its files",
        )
    });
    match lease.run(command, streams, overdue).await? {
        0 => Ok(()),
        status => Err(Error::failed(format!(
            "the shell that served the files ended with exit code {status}"
        ))
        .detail(stderr.finish().last_lines(5))),
    }
}

struct Calls {
    queue: UnboundedReceiver<(Request, Reply)>,
    closed: CancellationToken,
    retires: bool,
}

impl Calls {
    /// Returns the next call, and `None` once no more are taken and all have been handed out.
    async fn next(&mut self) -> Option<(Request, Reply)> {
        tokio::select! {
            biased;
            call = self.queue.recv() => return call,
            () = self.closed.cancelled() => {}
            () = sleep(IDLE_TIMEOUT), if self.retires => {}
        }
        self.queue.close();
        self.queue.recv().await
    }
}

/// The server's output, cut at its marks.
struct Answers<'a> {
    output: DuplexStream,
    mark: &'a [u8],
    buffer: BytesMut,
}

impl<'a> Answers<'a> {
    fn new(output: DuplexStream, mark: &'a str) -> Self {
        Self {
            output,
            mark: mark.as_bytes(),
            buffer: BytesMut::new(),
        }
    }

    /// Returns the next answer or refusal, and `None` at the end.
    async fn next(&mut self) -> Result<Option<Result<Bytes>>> {
        let Some(printed) = self.up_to_mark().await? else {
            return Ok(None);
        };
        let trailer = self.up_to_mark().await?;
        Ok(trailer.map(|trailer| outcome(&trailer).map(|()| printed)))
    }

    async fn up_to_mark(&mut self) -> Result<Option<Bytes>> {
        let mut searched = 0;
        loop {
            if let Some(offset) = memchr::memmem::find(&self.buffer[searched..], self.mark) {
                let end = searched + offset;
                let part = self.buffer.split_to(end + self.mark.len());
                return Ok(Some(part.freeze().slice(..end)));
            }
            if self.buffer.len() > MAX_ANSWER {
                return Err(Error::failed("a directory's listing is larger than 64 MiB"));
            }
            searched = self.buffer.len().saturating_sub(self.mark.len());
            self.buffer.reserve(BUFFER_SIZE);
            if !matches!(self.output.read_buf(&mut self.buffer).await, Ok(1..)) {
                return Ok(None);
            }
        }
    }
}
