//! One command, from its start to the last of its output.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Reporter, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, SetOnce, mpsc};
use tokio::time::{sleep, timeout};

use super::lines::{CHUNK, Lines};
use super::linger::{Linger, PROBE_INTERVAL};
use super::start::Runner;
use super::wire::{Marked, Report, damaged};
use super::{Command, Streams, time_limit};
use crate::session::Sender;

/// Two chunks fit the pipe to the feeder, and the feeder holds a third. So the dispatcher never
/// blocks, and a signal is never stuck behind stdin.
const INPUT_CHUNK: usize = 28 << 10;
const INPUT_WINDOW: usize = 3;
/// Few, because the agent repairs only ten lost messages a second after a reconnect.
const CREDITS: usize = 3;
/// Also holds off the account's idle timeout while a command is silent.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
const SILENCE_LIMIT: Duration = Duration::from_mins(3);
const BEGIN_TIMEOUT: Duration = Duration::from_secs(45);
const GRACE: Duration = Duration::from_secs(5);
const KILL_TIMEOUT: Duration = Duration::from_secs(15);
/// What a shell reports for a command whose reader has gone.
const BROKEN_PIPE_STATUS: u8 = 141;

pub(super) struct Job {
    runner: Runner,
    mark: String,
    pid: u32,
}

/// What the concurrent parts of a job share.
struct Progress<'a> {
    sender: &'a Sender,
    input_window: Semaphore,
    reporter: &'a dyn Reporter,
    status: OnceLock<u8>,
    /// Whether the command has exited and all its own output has come.
    is_lingering: AtomicBool,
    stop: SetOnce<Stop>,
    /// Chunks whose credit has not gone back yet.
    undelivered: AtomicUsize,
    /// Asks for the next heartbeat soon.
    probe: Notify,
}

#[derive(Clone)]
enum Stop {
    ReaderGone,
    Failed(Error),
}

impl Job {
    pub async fn begin(mut runner: Runner, command: &Command, length: usize) -> Result<Self> {
        runner.jobs += 1;
        let (job, mark) = (runner.jobs, crate::random_hex(16));
        runner
            .sender
            .send(format!("j {job} {mark} {length} {}\n", command.summary()))
            .await;
        let started = async {
            loop {
                match Report::parse(&runner.lines.next().await?, job)? {
                    Some(Report::Started { pid }) => return Ok(pid),
                    Some(_) => {
                        return Err(Error::failed("the instance could not start a shell")
                            .hint("Check its memory and process limits."));
                    }
                    None => {}
                }
            }
        };
        let pid = timeout(BEGIN_TIMEOUT, started)
            .await
            .map_err(|_| silent())??;
        Ok(Self { runner, mark, pid })
    }

    /// Gives the runner back if it is fit for another job.
    pub async fn finish(
        self,
        text: Vec<u8>,
        streams: Streams<'_>,
        limit: Option<Duration>,
        cancel: impl Future<Output = Error>,
        reporter: &dyn Reporter,
    ) -> (Result<u8>, Option<Runner>) {
        let Self {
            mut runner,
            mark,
            pid,
        } = self;
        let Runner {
            sender,
            lines,
            jobs,
            ..
        } = &mut runner;
        let progress = Progress {
            sender,
            input_window: Semaphore::new(INPUT_WINDOW),
            reporter,
            status: OnceLock::new(),
            is_lingering: AtomicBool::new(false),
            stop: SetOnce::new(),
            undelivered: AtomicUsize::new(0),
            probe: Notify::new(),
        };
        sender
            .send(format!(
                "p {pid}\n{}",
                format!("o {CHUNK}\ne {CHUNK}\n").repeat(CREDITS)
            ))
            .await;

        let ((to_stdout, for_stdout), (to_stderr, for_stderr)) =
            (mpsc::channel(CREDITS), mpsc::channel(CREDITS));
        let output = async {
            tokio::try_join!(
                progress.receive(lines, *jobs, &mark, [to_stdout, to_stderr]),
                progress.deliver(for_stdout, streams.stdout, 'o'),
                progress.deliver(for_stderr, streams.stderr, 'e'),
            )
        };
        let ended = tokio::select! {
            ended = output => ended.map(|(status, (), ())| status),
            error = progress.enforce(limit, cancel) => Err(error),
            never = progress.feed(&text, streams.stdin) => match never {},
            never = progress.beat() => match never {},
        };
        let stop = progress.stop.get().cloned();
        let status = match ended {
            Ok(status) => status,
            Err(error) => return (Err(lost(error, progress.status.get(), stop)), None),
        };
        sender
            .send(if stop.is_some() { "k KILL\nd\n" } else { "d\n" })
            .await;
        let outcome = match stop {
            None => Ok(status),
            Some(Stop::ReaderGone) => Ok(BROKEN_PIPE_STATUS),
            Some(Stop::Failed(error)) => Err(error
                .with_effect(Effect::Started)
                .detail("The command had started, and was ended.")),
        };
        (outcome, Some(runner))
    }
}

impl Progress<'_> {
    /// Returns the exit status once both streams have ended, or [`Linger`] gives up on that.
    async fn receive(
        &self,
        lines: &mut Lines,
        job: u64,
        mark: &str,
        outputs: [mpsc::Sender<Vec<u8>>; 2],
    ) -> Result<u8> {
        let mut streams = [Marked::new(mark), Marked::new(mark)];
        let (mut ended, mut linger) = (0, None::<Linger>);
        loop {
            let line = timeout(SILENCE_LIMIT, lines.next())
                .await
                .map_err(|_| silent())??;
            match Report::parse(&line, job)? {
                Some(Report::InputTaken) => self.input_window.add_permits(1),
                Some(Report::InputRefused) => self.input_window.close(),
                Some(Report::Exited(status)) => drop(self.status.set(status)),
                Some(Report::Output {
                    stream,
                    count,
                    data,
                }) => {
                    let data = streams[stream as usize].accept(
                        count,
                        data,
                        self.status.get().is_some(),
                    )?;
                    if let Some(linger) = &mut linger {
                        linger.handle_output(data.len());
                    }
                    self.undelivered.fetch_add(1, Ordering::Relaxed);
                    // There is room for every chunk that had a credit.
                    outputs[stream as usize]
                        .try_send(data)
                        .map_err(|_| damaged())?;
                }
                Some(Report::OutputEnded(stream)) if streams[stream as usize].is_past_mark => {
                    ended += 1
                }
                Some(Report::OutputEnded(_)) => {
                    return Err(Error::failed(
                        "a part of the runner was killed on the instance",
                    ));
                }
                Some(Report::Heartbeat) => {
                    if let Some(linger) = &mut linger {
                        linger.handle_answer(self.undelivered.load(Ordering::Relaxed) == 0);
                        self.probe.notify_one();
                    }
                }
                _ => {}
            }
            let is_past_marks = streams.iter().all(|stream| stream.is_past_mark);
            if let Some(status) = self.status.get().filter(|_| is_past_marks) {
                let linger = linger.get_or_insert_with(|| {
                    self.is_lingering.store(true, Ordering::Relaxed);
                    self.probe.notify_one();
                    Linger::default()
                });
                if ended == streams.len() || linger.is_quiet() || self.stop.initialized() {
                    return Ok(*status);
                }
                if linger.is_over() {
                    let warning = Error::failed(
                        "something that the command left running is still writing, and the rest of that is dropped",
                    );
                    self.reporter.warn(
                        &warning.hint(
                            "End the command with `wait`, or redirect what it leaves running.",
                        ),
                    );
                    return Ok(*status);
                }
            }
        }
    }

    /// A credit goes back when the local reader has taken a chunk. After a stop, output that the
    /// reader is not ready for is dropped, so that a stalled reader cannot hold up the end.
    async fn deliver(
        &self,
        mut chunks: mpsc::Receiver<Vec<u8>>,
        writer: &mut (dyn AsyncWrite + Send + Unpin),
        verb: char,
    ) -> Result<()> {
        let mut is_open = true;
        while let Some(chunk) = chunks.recv().await {
            let patience = async {
                self.stop.wait().await;
                sleep(Duration::from_millis(200)).await;
            };
            is_open = is_open
                && tokio::select! {
                    written = async { writer.write_all(&chunk).await.and(writer.flush().await) } => {
                        written.map_err(|error| match error.kind() {
                            io::ErrorKind::BrokenPipe => self.stop.set(Stop::ReaderGone).ok(),
                            _ => self.stop.set(Stop::Failed(Error::caused("cannot keep the command's output", &error))).ok(),
                        }).is_ok()
                    }
                    () = patience => false,
                };
            self.sender.send(format!("{verb} {CHUNK}\n")).await;
            self.undelivered.fetch_sub(1, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn feed(&self, text: &[u8], stdin: &mut (dyn AsyncRead + Send + Unpin)) -> Infallible {
        let mut input = AsyncReadExt::chain(text, stdin);
        let mut buffer = vec![0; INPUT_CHUNK];
        while let Ok(permit) = self.input_window.acquire().await {
            permit.forget();
            match input.read(&mut buffer).await {
                Ok(count) => {
                    self.sender
                        .send([format!("i {count}\n").as_bytes(), &buffer[..count]].concat())
                        .await;
                    if count == 0 {
                        break;
                    }
                }
                // No end of input is sent: the command would take a part for the whole.
                Err(error) => {
                    let _ = self.stop.set(Stop::Failed(Error::caused(
                        "cannot read the command's input",
                        &error,
                    )));
                    break;
                }
            }
        }
        pending().await
    }

    async fn beat(&self) -> Infallible {
        loop {
            if timeout(HEARTBEAT_INTERVAL, self.probe.notified())
                .await
                .is_ok()
            {
                sleep(PROBE_INTERVAL).await;
            }
            self.sender.send("h\n").await;
        }
    }

    /// Ends the command when it is time. Returns only if that does not work.
    async fn enforce(&self, limit: Option<Duration>, cancel: impl Future<Output = Error>) -> Error {
        let late = async {
            let error = time_limit(limit).await;
            if self.is_lingering.load(Ordering::Relaxed) {
                pending().await
            } else {
                error
            }
        };
        tokio::select! {
            error = cancel => drop(self.stop.set(Stop::Failed(error))),
            error = late => drop(self.stop.set(Stop::Failed(error))),
            _ = self.stop.wait() => {}
        }
        for (signal, patience) in [("k TERM\n", GRACE), ("k KILL\n", KILL_TIMEOUT)] {
            let _ = tokio::join!(timeout(patience, self.sender.send(signal)), sleep(patience));
        }
        Error::failed("the command could not be ended").hint(
            "A command that uses sudo by itself cannot be signalled. Run it as root@ instead.",
        )
    }
}

fn silent() -> Error {
    Error::new(ErrorKind::Unreachable, "the instance has stopped answering")
}

/// Tells the user that `error` came before any of the command was sent.
pub fn never_started(error: Error) -> Error {
    error
        .with_effect(Effect::None)
        .detail("The command was never started.")
}

fn lost(error: Error, status: Option<&u8>, stop: Option<Stop>) -> Error {
    let error = match stop {
        Some(Stop::Failed(why)) => error.context(why.summary()),
        _ => error,
    };
    match status {
        Some(status) => error
            .with_kind(ErrorKind::Failed)
            .with_effect(Effect::Started)
            .detail(format!(
                "The command exited with code {status}, but its output is incomplete."
            )),
        None => error
            .with_kind(ErrorKind::Failed)
            .with_effect(Effect::Unknown)
            .detail(
                "The command's outcome is unknown: it was started, and may have finished or not.",
            )
            .hint("Check the instance before you run it again."),
    }
}
