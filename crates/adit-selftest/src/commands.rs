//! The checks of commands and copies.

use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Result};
use adit_remote::files::{self, Content, Mode, RemotePath, Transfer, Upload};
use adit_remote::{Command, Host, Streams, random_hex};
use tokio::time::Instant;

use crate::measure::megabytes_a_second;
use crate::noise;

const STREAM_SIZE: usize = 1_000_000;
/// Large enough that a copy uses several sessions.
const COPY_SIZE: usize = 6_000_000;
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// What a command gave back.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ran {
    pub code: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Ran {
    /// Returns the error for a result that is not the one that the command must give.
    pub fn unexpected(&self, summary: &str) -> Error {
        let stderr = String::from_utf8_lossy(&self.stderr[..self.stderr.len().min(500)]);
        Error::failed(summary)
            .detail(format!(
                "The exit code was {}, with {} bytes of output.",
                self.code,
                self.stdout.len()
            ))
            .detail(stderr)
    }
}

/// Runs a command on `input`, and keeps all its output.
pub(crate) async fn run(host: &Host, command: &Command, mut input: &[u8]) -> Result<Ran> {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let streams = Streams {
        stdin: &mut input,
        stdout: &mut stdout,
        stderr: &mut stderr,
    };
    let code = host.run(command, streams).await?;
    Ok(Ran {
        code,
        stdout,
        stderr,
    })
}

/// Checks that a command's two streams and its exit code come back, each apart.
pub(crate) async fn exit_code(host: &Host) -> Result<String> {
    let ran = run(
        host,
        &Command::shell("echo out; echo err >&2; exit 42"),
        &[],
    )
    .await?;
    if ran.code != 42 || ran.stdout != b"out\n" || ran.stderr != b"err\n" {
        return Err(ran.unexpected("the command's output or exit code came back wrong"));
    }
    Ok("stdout, stderr and the exit code came back".to_owned())
}

/// Checks that binary data passes through a command unchanged.
pub(crate) async fn streams(host: &Host) -> Result<String> {
    let sent = noise(STREAM_SIZE);
    let ran = run(host, &Command::argv(&["cat"]), &sent).await?;
    if ran.code != 0 || ran.stdout != sent {
        return Err(ran.unexpected("what came out of cat is not what went in"));
    }
    Ok("1 MB passed through stdin and stdout".to_owned())
}

/// Checks that a command is ended at its time limit.
pub(crate) async fn time_limit(host: &Host) -> Result<String> {
    let command = Command::argv(&["sleep", "60"]).timeout(Some(TIME_LIMIT));
    match run(host, &command, &[]).await {
        Err(error) if error.kind() == ErrorKind::TimedOut && error.effect() == Effect::Started => {
            Ok("a command was ended at its time limit".to_owned())
        }
        Err(error) => Err(error),
        Ok(ran) => Err(ran.unexpected("a command was not ended at its time limit")),
    }
}

/// A file that is copied to the instance and back.
pub(crate) struct RoundTrip<'a> {
    host: &'a Host,
    path: RemotePath,
    content: Vec<u8>,
}

impl<'a> RoundTrip<'a> {
    pub fn new(host: &'a Host) -> Self {
        let name = format!("adit-selftest-{}", random_hex(4));
        Self {
            host,
            path: RemotePath::new(name).expect("the name is a valid path"),
            content: noise(COPY_SIZE),
        }
    }

    pub async fn upload(&self) -> Result<String> {
        let began = Instant::now();
        let file = Upload::new(
            Content::bytes(self.content.clone()),
            self.path.clone(),
            Mode::Exactly(0o600),
        );
        files::upload(self.host, vec![file], &Transfer::default()).await?;
        Ok(copied(began))
    }

    pub async fn download(&self) -> Result<String> {
        let local = |error| Error::caused("cannot keep the file on this computer", &error);
        let directory = tempfile::tempdir().map_err(local)?;
        let destination = directory.path().join("copy");
        let began = Instant::now();
        files::copy_from(
            self.host,
            &self.path,
            &destination,
            false,
            &Transfer::default(),
        )
        .await?;
        if fs_err::read(&destination).map_err(local)? != self.content {
            return Err(Error::failed("the file came back changed"));
        }
        Ok(copied(began))
    }

    /// Removes the file from the instance, also after an interruption.
    pub async fn remove(self) {
        if let Err(error) = files::remove(&self.host.for_clean_up(), &self.path).await {
            self.host
                .context()
                .warn(&error.context(format!("{} may be left in the user's home", self.path)));
        }
    }
}

fn copied(began: Instant) -> String {
    let speed = megabytes_a_second(COPY_SIZE, began.elapsed());
    format!("6 MB arrived whole, at {speed:.1} MB/s with the sessions' start")
}
