//! One job made of calls to the functions in `files.sh`.

use std::future::pending;
use std::io::Cursor;
use std::pin::pin;
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Masker, Result};

use super::RemotePath;
use crate::Host;
use crate::runner::{Capture, Command, Lease, Streams, quote, without_comments};

const MISSING_STATUS: u8 = 66;
const MISSING: &str = "there is no such file or directory";
/// No job moves more than a few megabytes or hashes more than one file, so only a hung disk or
/// mount takes this long.
const TIMEOUT: Duration = Duration::from_mins(30);
const SMALL_OUTPUT: usize = 4096;

pub(super) struct Script {
    doing: String,
    text: Vec<u8>,
    input: Vec<u8>,
    most_output: usize,
    is_clean_up: bool,
}

impl Script {
    /// `verb` and `path` are what errors and auditors are told.
    pub fn new(verb: &str, path: &RemotePath, tools: &[&str]) -> Self {
        let text = format!(
            "{}\nneed {}\n",
            without_comments(include_str!("files.sh")),
            tools.join(" ")
        );
        Self {
            doing: format!("{verb} {path}"),
            text: text.into_bytes(),
            input: Vec::new(),
            most_output: SMALL_OUTPUT,
            is_clean_up: false,
        }
    }

    /// A line of `code`, which is adit's own, and then `arguments` as quoted words.
    pub fn call(mut self, code: &str, arguments: &[&[u8]]) -> Self {
        self.text.extend(code.as_bytes());
        for argument in arguments {
            self.text.push(b' ');
            self.text.extend(quote(argument));
        }
        self.text.push(b'\n');
        self
    }

    pub fn input(mut self, input: Vec<u8>) -> Self {
        self.input = input;
        self
    }

    pub fn most_output(mut self, bytes: u64) -> Self {
        self.most_output = usize::try_from(bytes)
            .unwrap_or(usize::MAX)
            .saturating_add(SMALL_OUTPUT);
        self
    }

    pub async fn run(self, host: &Host) -> Result<Vec<u8>> {
        self.run_on(&mut host.lease().await?).await
    }

    /// Runs even after an interruption, but does not hold up the exit for long.
    pub async fn clean_up(mut self, host: &Host) -> bool {
        self.is_clean_up = true;
        let host = host.with_wait(crate::Wait::none());
        let work = async { self.run_on(&mut host.lease_regardless().await?).await };
        matches!(
            tokio::time::timeout(Duration::from_secs(15), work).await,
            Ok(Ok(_))
        )
    }

    pub async fn run_on(self, lease: &mut Lease) -> Result<Vec<u8>> {
        let mut command = Command::shell(&self.text)
            .described_as(format!("adit: {}", self.doing))
            .timeout(Some(TIMEOUT));
        if self.is_clean_up {
            command = command.for_clean_up();
        }
        // Zeroed memory costs nothing until it is written, and a full slice refuses more.
        let mut output = vec![0; self.most_output];
        let (mut stdout, mut stderr) = (
            Cursor::new(&mut output[..]),
            Capture::new(SMALL_OUTPUT, &Masker::default()),
        );
        let streams = Streams {
            stdin: &mut &self.input[..],
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        let status = lease.run(&command, streams, pin!(pending())).await;
        let length = usize::try_from(stdout.position()).unwrap_or(usize::MAX);
        let said = stderr.finish().last_lines(5);
        let error = match status {
            _ if length == self.most_output => {
                Error::failed("it is larger than expected or allowed")
            }
            // A pipeline's status is only its last part's, so a complaint counts as a failure too.
            Ok(0) if said.is_empty() => {
                output.truncate(length);
                return Ok(output);
            }
            Ok(MISSING_STATUS) => {
                Error::new(ErrorKind::NotFound, MISSING).with_cause(Cause::NoSuchFile)
            }
            Ok(status) => explain(status, &said),
            Err(error) => error,
        };
        Err(error.context(format!("cannot {}", self.doing)))
    }
}

pub(super) fn is_missing(error: &Error) -> bool {
    error.cause() == Some(Cause::NoSuchFile)
}

fn explain(status: u8, said: &str) -> Error {
    let (first, rest) = said.split_once('\n').unwrap_or((said, ""));
    let error = Error::failed(if first.is_empty() {
        format!("exit code {status}")
    } else {
        first.to_owned()
    })
    .detail(rest);
    if said.contains("Permission denied") || said.contains("not permitted") {
        error.hint("To act as another user, put root@ before the target.")
    } else if said.contains("No space left") || said.contains("quota exceeded") {
        error.hint("Free some space on the instance. The new file is written beside the old one.")
    } else {
        error
    }
}
