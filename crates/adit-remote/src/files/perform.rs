//! Running a [`FileOp`] as a job, and explaining its failure.

use std::future::pending;
use std::io::Cursor;
use std::pin::pin;
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Masker, Result};

use super::FileOp;
use crate::posix::MISSING_STATUS;
use crate::runner::Lease;
use crate::{Capture, Command, Host, Streams};

/// No job moves more than a few megabytes or hashes more than one file, so only a hung disk or
/// mount takes this long.
const TIMEOUT: Duration = Duration::from_mins(30);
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
    let doing = format!("cannot {operation}");
    let command = Command::file(operation).timeout(Some(TIMEOUT));
    let capacity = usize::try_from(max_output).unwrap_or(usize::MAX);
    let capacity = capacity.saturating_add(SMALL_OUTPUT);
    // Zeroed memory costs nothing until it is written, and a full slice refuses more.
    let mut output = vec![0; capacity];
    let mut stdout = Cursor::new(&mut output[..]);
    let mut stderr = Capture::new(SMALL_OUTPUT, &Masker::default());
    let streams = Streams {
        stdin: &mut input,
        stdout: &mut stdout,
        stderr: &mut stderr,
    };
    let status = lease.run(&command, streams, pin!(pending())).await;
    let length = usize::try_from(stdout.position()).unwrap_or(usize::MAX);
    let said = stderr.finish().last_lines(5);
    let error = match status {
        _ if length == capacity => Error::failed("it is larger than expected or allowed"),
        // A pipeline's status is only its last part's, so a complaint counts as a failure too.
        Ok(0) if said.is_empty() => {
            output.truncate(length);
            return Ok(output);
        }
        Ok(MISSING_STATUS) => Error::new(ErrorKind::NotFound, "there is no such file or directory")
            .with_cause(Cause::NoSuchFile),
        Ok(status) => explain(status, &said),
        Err(error) => error,
    };
    Err(error.context(doing))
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
    } else {
        error
    }
}
