//! Sessions against a fake of AWS in memory, on a paused clock, so that an hour takes no time.

mod agent;
mod fake;
mod pools;
mod sockets;
mod starts;

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Reporter, Result};
use adit_remote::transport::{Dialer, Pipe, Process, Terminal, pipe_error};
use adit_remote::{Context, InstanceId, Route, Target, Transport, Wait};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::fake::Fake;
use crate::{Sessions, Settings};

const WEB_1: &str = "i-00000000000000001";
const WEB_2: &str = "i-00000000000000002";
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

/// One run of adit, and the AWS that it talks to.
struct Run {
    aws: Fake,
    sessions: Sessions,
    context: Context,
    heard: Arc<Heard>,
}

impl Run {
    fn new() -> Self {
        let aws = Fake::default();
        let heard = Arc::new(Heard::default());
        Self {
            sessions: Sessions::new(Arc::new(aws.clone()), Settings::default()),
            context: Context::new(heard.clone()),
            aws,
            heard,
        }
    }

    /// Returns a pool for a port of [`WEB_1`] itself.
    fn pool(&self, wait: Duration) -> Arc<dyn Dialer> {
        self.pool_for(Route::new(WEB_1.parse().unwrap(), None, 80, wait))
    }

    /// Returns a pool for a database that both instances can reach.
    fn pool_with_hops(&self, wait: Duration) -> Arc<dyn Dialer> {
        let target: Target = "tag:Role=web".parse().unwrap();
        self.pool_for(Route::new(target, Some("db".into()), 5432, wait))
    }

    fn pool_for(&self, route: Route) -> Arc<dyn Dialer> {
        self.sessions.dialer(route, self.context.clone())
    }

    /// Starts a program, and returns it after its first output.
    async fn spawn(
        &self,
        instance: &str,
        program: Terminal<'_>,
        wait: Duration,
    ) -> Result<Process> {
        let wait = Wait::new(wait);
        let launcher = self.sessions.launcher(&InstanceId::new(instance)).await;
        let mut process = launcher.spawn(program, wait, &self.context).await?;
        process.output.next().await?;
        Ok(process)
    }

    async fn terminal(&self, instance: &str, wait: Duration) -> Result<Process> {
        self.spawn(instance, Terminal::Line("sh"), wait).await
    }

    fn warnings(&self) -> Vec<Error> {
        self.heard.warnings.lock().clone()
    }

    fn was_told(&self, progress: &str) -> bool {
        let messages = self.heard.progress.lock();
        messages.iter().any(|message| message.contains(progress))
    }
}

/// What the user has been told.
#[derive(Default)]
struct Heard {
    progress: Mutex<Vec<String>>,
    warnings: Mutex<Vec<Error>>,
}

impl Reporter for Heard {
    fn progress(&self, message: &str) {
        self.progress.lock().push(message.to_owned());
    }

    fn warn(&self, warning: &Error) {
        self.warnings.lock().push(warning.clone());
    }
}

/// A connection to the fake's destination, which greets with its session's number and then echoes.
struct Connection {
    pipe: Box<dyn Pipe>,
    session: usize,
}

impl Connection {
    async fn open(pool: &Arc<dyn Dialer>) -> Result<Self> {
        let mut pipe = pool.dial().await?;
        let session = pipe.read_u8().await.map_err(pipe_error)?.into();
        Ok(Self { pipe, session })
    }

    /// Sends `length` bytes, and checks that they come back.
    async fn echo(&mut self, length: usize) -> Result<()> {
        let mut sent = vec![0; length];
        fastrand::Rng::with_seed(7).fill(&mut sent);
        self.pipe.write_all(&sent).await.map_err(pipe_error)?;
        let mut received = vec![0; length];
        let read = self.pipe.read_exact(&mut received).await;
        read.map_err(pipe_error)?;
        assert!(received == sent, "the echo is damaged");
        Ok(())
    }
}

/// Returns the error of something that must have failed.
#[track_caller]
fn failure<T>(outcome: Result<T>) -> Error {
    outcome.map(drop).expect_err("it should have failed")
}

#[track_caller]
fn assert_says(error: &Error, text: &str) {
    assert!(error.one_line().contains(text), "{error:#}");
}
