//! The loop that joins a [`Job`] to its runner, its three streams and the clock.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use adit_core::{Error, Result};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::Runner;
use super::job::{INPUT_CHUNK, Job, Outcome, Started, silent};
use super::wire::{Report, Stream, damaged_input};
use crate::{Command, Context, Streams};

pub(super) const BEGIN_TIMEOUT: Duration = Duration::from_secs(45);
/// A runner that cannot take a job's last lines in this time is not worth keeping.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts a shell for `command`, whose text has `length` bytes. None of that text is sent yet.
pub(super) async fn begin(
    runner: &mut Runner,
    command: &Command,
    length: usize,
) -> Result<Started> {
    runner.jobs += 1;
    let number = runner.jobs;
    let mark = crate::random_hex(16);
    runner
        .orders
        .start(number, &mark, length, &command.summary());
    let pid = async {
        runner.input.send(runner.orders.take()).await;
        loop {
            match Report::parse(&runner.lines.next().await?, number)? {
                Some(Report::Started { pid }) => return Ok(pid),
                Some(Report::InputDamaged) => return Err(damaged_input()),
                Some(_) => {
                    return Err(Error::failed("the instance could not start a shell")
                        .hint("Check its memory and process limits."));
                }
                None => {}
            }
        }
    };
    let pid = timeout(BEGIN_TIMEOUT, pid).await.map_err(|_| silent())??;
    tracing::debug!(number, pid, "the command's shell has started");
    Ok(Started { number, mark, pid })
}

/// What a job needs besides its runner.
pub(super) struct Work<'a, 'b> {
    pub started: Started,
    pub text: &'a [u8],
    pub time_limit: Option<Duration>,
    pub streams: Streams<'b>,
    pub context: &'a Context,
}

/// Runs a job to its end, and gives the runner back if it is fit for another.
pub(super) async fn finish(
    mut runner: Runner,
    work: Work<'_, '_>,
    cancel: impl Future<Output = Error>,
) -> (Result<u8>, Option<Runner>) {
    let Streams {
        stdin,
        stdout,
        stderr,
    } = work.streams;
    let mut job = Job::new(
        &mut runner.orders,
        &work.started,
        work.text,
        work.time_limit,
        Instant::now(),
    );
    let mut cancel = pin!(cancel);
    let mut is_cancelled = false;
    let mut buffer = vec![0; INPUT_CHUNK];
    let mut unsent = Bytes::new();
    let outcome = loop {
        if let Some(warning) = job.poll_warning() {
            work.context.warn(&warning);
        }
        if let Some(outcome) = job.poll_outcome() {
            break outcome;
        }
        if unsent.is_empty() {
            unsent = job.poll_transmit();
        }
        let room = job.poll_input_room();
        // Every branch is safe to cancel.
        tokio::select! {
            () = runner.input.send(unsent.clone()), if !unsent.is_empty() => unsent.clear(),
            line = runner.lines.next(), if job.wants_lines() => job.handle_line(line, Instant::now()),
            read = stdin.read(&mut buffer[..room]), if room > 0 => {
                job.handle_input(read.map(|count| &buffer[..count]), Instant::now());
            }
            written = write(stdout, job.poll_output(Stream::Stdout)) => {
                job.handle_written(Stream::Stdout, written, Instant::now());
            }
            written = write(stderr, job.poll_output(Stream::Stderr)) => {
                job.handle_written(Stream::Stderr, written, Instant::now());
            }
            error = &mut cancel, if !is_cancelled => {
                is_cancelled = true;
                job.handle_cancel(error, Instant::now());
            }
            () = sleep_until(job.poll_timeout()) => job.handle_timeout(Instant::now()),
        }
    };
    match outcome {
        Outcome::Lost(error) => (Err(error), None),
        Outcome::Ended(result) => {
            let last = [unsent, runner.orders.take()].concat();
            let is_sent = timeout(FINISH_TIMEOUT, runner.input.send(last.into()))
                .await
                .is_ok();
            (result, is_sent.then_some(runner))
        }
    }
}

/// Writes some of `bytes`, or flushes if they are empty. With none it waits for ever.
async fn write(
    writer: &mut (dyn AsyncWrite + Send + Unpin),
    bytes: Option<Bytes>,
) -> io::Result<usize> {
    match bytes {
        None => pending().await,
        Some(bytes) if bytes.is_empty() => writer.flush().await.map(|()| 0),
        Some(bytes) => match writer.write(&bytes).await? {
            0 => Err(io::ErrorKind::WriteZero.into()),
            count => Ok(count),
        },
    }
}
