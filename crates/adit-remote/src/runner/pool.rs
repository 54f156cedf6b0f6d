//! Runners that are kept between commands, since a new session costs a second and the account's quota.

use std::collections::HashSet;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::drive::{self, Work};
use super::job::Started;
use super::{Kind, Runner, start};
use crate::transport::Launcher;
use crate::{Command, Host, InstanceId, Streams, never_started, posix};

const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// The same where processes are few, and an idle runner may keep out a tunnel or another user.
const SCARCE_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// The instance and the user that a runner serves.
type Owner = (InstanceId, Option<String>);

/// The idle runners of all hosts.
#[derive(Default)]
pub(crate) struct Pool {
    idle: Mutex<Vec<Idle>>,
    returned: Notify,
    warned: Mutex<HashSet<Owner>>,
}

struct Idle {
    owner: Owner,
    runner: Runner,
    until: Instant,
}

impl Pool {
    /// Ends the idle runners on an instance.
    pub fn forget(&self, instance: &InstanceId) {
        self.idle.lock().retain(|idle| idle.owner.0 != *instance);
    }

    /// Returns `true` once for each host, so that its runners do not all give the same warning.
    pub(super) fn is_first_warning(&self, host: &Host) -> bool {
        self.warned.lock().insert(owner(host))
    }

    /// Returns an idle runner or a new one. In a crowd, one often comes back before it is this
    /// caller's turn to start another.
    pub(super) async fn runner(&self, host: &Host, kind: Kind) -> Result<Runner> {
        let launcher = tokio::select! {
            biased;
            runner = self.take(host, kind) => return Ok(runner),
            launcher = launcher(host) => launcher,
        };
        Box::pin(start::start(host, kind, launcher)).await
    }

    async fn take(&self, host: &Host, kind: Kind) -> Runner {
        let owner = owner(host);
        loop {
            let returned = self.returned.notified();
            {
                let mut idle = self.idle.lock();
                idle.retain(|idle| !idle.runner.lines.is_over());
                if let Some(place) = idle
                    .iter()
                    .rposition(|idle| idle.owner == owner && idle.runner.kind == kind)
                {
                    return idle.remove(place).runner;
                }
            }
            returned.await;
        }
    }

    pub(super) fn give_back(self: &Arc<Self>, host: &Host, runner: Runner) {
        let timeout = match host.max_processes() {
            Some(_) => SCARCE_IDLE_TIMEOUT,
            None => IDLE_TIMEOUT,
        };
        self.idle.lock().push(Idle {
            owner: owner(host),
            runner,
            until: Instant::now() + timeout,
        });
        self.returned.notify_waiters();
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(timeout).await;
            if let Some(pool) = pool.upgrade() {
                pool.idle.lock().retain(|idle| Instant::now() < idle.until);
            }
        });
    }
}

/// Waits until a process may be started, and says so where others may hold it up for long.
async fn launcher(host: &Host) -> Box<dyn Launcher> {
    let mut launcher = host.remote.transport.launcher(&host.instance);
    if let Some(limit) = host.max_processes() {
        if let Ok(launcher) = timeout(SCARCE_IDLE_TIMEOUT, &mut launcher).await {
            return launcher;
        }
        host.context().progress(&format!(
            "waiting for one of the {limit} sessions that {} allows",
            host.instance
        ));
    }
    launcher.await
}

fn owner(host: &Host) -> Owner {
    (host.instance.clone(), host.user.clone())
}

/// A runner for one caller. Dropping it gives the runner back, unless a job was left half done:
/// then its session ends, and with that the job.
pub(crate) struct Lease {
    host: Host,
    runner: Option<Runner>,
}

impl Lease {
    /// Takes an idle runner of the host, or starts one.
    pub async fn new(host: &Host) -> Result<Self> {
        let runner = host.remote.runners.runner(host, Kind::Pipes);
        let runner = host.context().interruptible(runner).await?;
        Ok(Self {
            host: host.clone(),
            runner: Some(runner),
        })
    }

    /// Returns whether the instance has gzip.
    pub fn has_gzip(&self) -> bool {
        self.runner.as_ref().is_some_and(|runner| runner.has_gzip)
    }

    /// Runs one command, as [`Host::run_until`] describes.
    #[tracing::instrument(name = "job", skip_all, fields(instance = %self.host.instance))]
    pub async fn run(
        &mut self,
        command: &Command,
        streams: Streams<'_>,
        cancel: Pin<&mut (impl Future<Output = Error> + Send)>,
    ) -> Result<u8> {
        let checked = self
            .runner
            .as_ref()
            .map_or(Ok(()), |runner| runner.check(command));
        let text = checked
            .and_then(|()| posix::text(command))
            .map_err(never_started)?;
        let context = self.host.context().clone();
        let mut cancel = pin!(async {
            tokio::select! {
                biased;
                error = context.interruption() => error,
                error = cancel => error,
            }
        });
        let begun = tokio::select! {
            biased;
            error = &mut cancel => Err(error),
            begun = Box::pin(self.begin(command, text.len())) => begun,
        };
        let (runner, started) = begun.map_err(never_started)?;
        let work = Work {
            started,
            text: &text,
            time_limit: command.timeout,
            streams,
            context: &context,
        };
        let (outcome, runner) = Box::pin(drive::finish(runner, work, cancel)).await;
        self.runner = runner;
        let outcome = outcome.map_err(|error| command.masker().mask_error(error));
        match &outcome {
            Ok(status) => tracing::debug!(status, "done"),
            Err(error) => tracing::debug!(effect = ?error.effect(), "failed: {error}"),
        }
        outcome
    }

    /// Until the runner has answered, none of the command has been sent. So a session that died
    /// while it was idle can be replaced, with no risk of running anything twice.
    async fn begin(&mut self, command: &Command, length: usize) -> Result<(Runner, Started)> {
        if let Some(mut runner) = self.runner.take() {
            match drive::begin(&mut runner, command, length).await {
                Ok(started) => return Ok((runner, started)),
                Err(error) => tracing::info!("replacing a session: {error}"),
            }
            self.host.disconnect();
        }
        let mut runner = self
            .host
            .remote
            .runners
            .runner(&self.host, Kind::Pipes)
            .await?;
        let started = drive::begin(&mut runner, command, length).await?;
        Ok((runner, started))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(runner) = self.runner.take() {
            self.host.remote.runners.give_back(&self.host, runner);
        }
    }
}
