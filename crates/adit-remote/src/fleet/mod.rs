//! One command on many instances.

mod prefixed;

use std::cell::Cell;
use std::io;
use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Result};
use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use self::prefixed::Prefixed;
use crate::{Capture, Command, Host, InstanceId, Remote, Streams, Wait};

/// How much of each stream is kept for each instance, when output is not shown.
const MAX_KEPT: usize = 1 << 20;
/// How long a stalled reader may hold up a timeout or Ctrl-C.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(1);

/// A command, and how it is rolled out.
pub struct Rollout<'a> {
    pub command: &'a Command,
    pub user: Option<&'a str>,
    /// What each instance gets on stdin.
    pub input: &'a [u8],
    /// How many instances run it at once.
    pub concurrency: usize,
    /// It is started on no more instances once more than this many have failed.
    pub max_errors: Option<usize>,
    /// How long each instance is given to boot.
    pub wait: Duration,
    /// Where output is shown as it comes. Without it, the end of the output is kept in the outcomes.
    pub screen: Option<Screen>,
}

impl Rollout<'_> {
    /// Runs the command on each instance, through a runner of its own.
    pub async fn run(&self, remote: &Remote, instances: Vec<InstanceId>) -> Vec<Outcome> {
        let failures = Cell::new(0);
        let is_screen_lost = Cell::new(false);
        let one = async |instance: InstanceId| {
            if is_screen_lost.get() {
                return Outcome::not_started(
                    instance,
                    "there was nowhere left to write its output",
                );
            }
            if self.max_errors.is_some_and(|max| failures.get() > max) {
                return Outcome::not_started(instance, "too many others had failed");
            }
            let user = self.user.map(str::to_owned);
            let host = remote.host_by_id(instance, user, Wait::new(self.wait));
            let outcome = match self.screen {
                Some(screen) => Box::pin(self.run_and_show(&host, screen, &is_screen_lost)).await,
                None => Box::pin(self.run_and_keep(&host)).await,
            };
            host.disconnect();
            if outcome.status != Ok(0) {
                failures.set(failures.get() + 1);
            }
            outcome
        };
        futures_util::stream::iter(instances)
            .map(one)
            .buffer_unordered(self.concurrency)
            .collect()
            .await
    }

    async fn run_and_keep(&self, host: &Host) -> Outcome {
        let mut stdout = Capture::new(MAX_KEPT, self.command.masker());
        let mut stderr = Capture::new(MAX_KEPT, self.command.masker());
        let streams = Streams {
            stdin: &mut { self.input },
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        let status = host.run(self.command, streams).await;
        let stdout = stdout.finish();
        let stderr = stderr.finish();
        Outcome {
            instance: host.instance().clone(),
            status,
            is_cut: stdout.dropped + stderr.dropped > 0,
            stdout: stdout.text,
            stderr: stderr.text,
        }
    }

    async fn run_and_show(&self, host: &Host, screen: Screen, is_lost: &Cell<bool>) -> Outcome {
        let mut stdout = Prefixed::new(host.instance(), (screen.stdout)());
        let mut stderr = Prefixed::new(host.instance(), (screen.stderr)());
        let streams = Streams {
            stdin: &mut { self.input },
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        let mut status = host.run(self.command, streams).await;
        let last_lines = async { written(stdout.shutdown().await.and(stderr.shutdown().await)) };
        if status.is_ok() {
            status = last_lines.await.and(status);
        } else {
            let _ = tokio::time::timeout(LAST_LINES_TIMEOUT, last_lines).await;
        }
        if stdout.has_failed || stderr.has_failed {
            is_lost.set(true);
        }
        Outcome::without_output(host.instance().clone(), status)
    }
}

/// The two streams that all instances' lines go to. Each instance opens its own handles.
#[derive(Clone, Copy)]
pub struct Screen {
    pub stdout: fn() -> Box<dyn AsyncWrite + Send + Unpin>,
    pub stderr: fn() -> Box<dyn AsyncWrite + Send + Unpin>,
}

impl Screen {
    /// Shows the output that an outcome holds, with the instance's id before each line.
    pub async fn show(self, outcome: &Outcome) -> Result<()> {
        for (text, open) in [
            (&outcome.stdout, self.stdout),
            (&outcome.stderr, self.stderr),
        ] {
            let mut stream = Prefixed::new(&outcome.instance, open());
            written(stream.write_all(text.as_bytes()).await)?;
            written(stream.shutdown().await)?;
        }
        Ok(())
    }
}

/// What became of the command on one instance.
pub struct Outcome {
    pub instance: InstanceId,
    /// The exit code, or an error whose [`effect`](Error::effect) says whether the command ran.
    pub status: Result<u8>,
    pub stdout: String,
    pub stderr: String,
    /// Whether a part of the output was dropped.
    pub is_cut: bool,
}

impl Outcome {
    /// Creates the outcome of an instance that never got the command.
    pub fn not_started(instance: InstanceId, why: &str) -> Self {
        Self::without_output(instance, Err(Error::new(ErrorKind::Unreachable, why)))
    }

    /// Creates an outcome that holds no output.
    pub fn without_output(instance: InstanceId, status: Result<u8>) -> Self {
        Self {
            instance,
            status,
            stdout: String::new(),
            stderr: String::new(),
            is_cut: false,
        }
    }
}

/// Judges a write. A reader that has gone, as `head` does, is no error.
fn written(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(crate::runner::output_lost(&error).with_effect(Effect::Started))
        }
        _ => Ok(()),
    }
}
