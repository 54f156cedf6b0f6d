//! Running a [`FileOp`] as a job, and explaining its failure.

use std::future::pending;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Masker, Result};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{FileOp, Packing};
use crate::posix::MISSING_STATUS;
use crate::runner::Lease;
use crate::{Capture, Command, Host, Streams};

/// No job moves more than a few megabytes, so only a hung disk or mount takes this long.
const TIMEOUT: Duration = Duration::from_mins(30);
/// A job that hashes or copies files on the instance gets a further second for so many bytes.
const MIN_DISK_SPEED: u64 = 5 << 20;
/// What any operation may print beyond the content that is expected of it.
const SMALL_OUTPUT: usize = 4096;

/// Performs an operation that takes no input and prints little, and returns what it printed.
pub(super) async fn perform(host: &Host, operation: FileOp) -> Result<Vec<u8>> {
    exchange(&mut Lease::new(host).await?, operation, &[], 0).await
}

/// Performs an operation with `input` on its stdin, and returns the `max_output` bytes or fewer that it printed.
pub(super) async fn exchange(
    lease: &mut Lease,
    operation: FileOp,
    mut input: &[u8],
    max_output: u64,
) -> Result<Vec<u8>> {
    let outcome = attempt(lease, operation, &mut input, max_output).await;
    outcome.map_err(Failure::into_error)
}

/// Why an operation has failed.
pub(super) enum Failure {
    /// Its session was lost, and another might succeed.
    Lost(Error),
    Final(Error),
}

impl Failure {
    pub fn into_error(self) -> Error {
        let (Self::Lost(error) | Self::Final(error)) = self;
        error
    }
}

/// Like [`exchange`], but tells a lost session from other failures.
pub(super) async fn attempt(
    lease: &mut Lease,
    operation: FileOp,
    stdin: &mut (dyn AsyncRead + Send + Unpin),
    max_output: u64,
) -> Result<Vec<u8>, Failure> {
    let doing = format!("cannot {operation}");
    let timeout = match operation {
        FileOp::Steps { weight, .. } => {
            Some(TIMEOUT + Duration::from_secs(weight / MIN_DISK_SPEED))
        }
        // Its input may be of any length.
        FileOp::Pour(_) => None,
        _ => Some(TIMEOUT),
    };
    let command = Command::file(operation).timeout(timeout);
    let mut stdout = Bounded {
        bytes: Vec::new(),
        limit: usize::try_from(max_output + SMALL_OUTPUT as u64).unwrap_or(usize::MAX),
        is_exceeded: false,
    };
    let mut stderr = Capture::new(SMALL_OUTPUT, &Masker::default());
    let streams = Streams {
        stdin,
        stdout: &mut stdout,
        stderr: &mut stderr,
    };
    let status = lease.run(&command, streams, pin!(pending())).await;
    let error = match status {
        _ if stdout.is_exceeded => Error::failed("it is larger than expected or allowed"),
        Ok(0) => return Ok(stdout.bytes),
        Ok(MISSING_STATUS) => Error::new(ErrorKind::NotFound, "there is no such file or directory")
            .with_cause(Cause::NoSuchFile),
        Ok(status) => explain(status, &stderr.finish().last_lines(5)),
        Err(error) if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Unreachable) => {
            return Err(Failure::Lost(error.context(doing)));
        }
        Err(error) => error,
    };
    Err(Failure::Final(error.context(doing)))
}

/// Returns how data should travel to and from this runner.
pub(super) fn packing_of(lease: &Lease) -> Packing {
    if lease.has_gzip() {
        Packing::Gzip
    } else {
        Packing::Plain
    }
}

/// Output in memory, which refuses more than `limit` bytes.
struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
    is_exceeded: bool,
}

impl AsyncWrite for Bounded {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_exceeded |= self.bytes.len() + bytes.len() > self.limit;
        if self.is_exceeded {
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        self.bytes.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Makes an error of what the instance's tools `said`.
fn explain(status: u8, said: &str) -> Error {
    let (first, rest) = said.split_once('\n').unwrap_or((said, ""));
    let error = match first {
        "" => Error::failed(format!("exit code {status}")),
        _ => Error::failed(first),
    };
    let error = error.detail(rest);
    if said.contains("Permission denied") || said.contains("not permitted") {
        error.hint("To act as another user, put root@ before the target.")
    } else if said.contains("No space left") || said.contains("quota exceeded") {
        error.hint("Free some space on the instance. The new file is written beside the old one.")
    } else if said.contains("which is the limit") && said.contains("names") {
        error.hint("Copy its directories one at a time, or leave some out with --exclude.")
    } else {
        error
    }
}
