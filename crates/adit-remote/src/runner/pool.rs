//! Runners that are kept between commands, since a new session costs a second and the account's quota.

use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use adit_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::job::{Job, never_started};
use super::start::{BOOTSTRAP, Runner};
use super::{Command, Host, Streams};
use crate::InstanceId;

const IDLE_TIME: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(crate) struct Pool {
    idle: Mutex<Vec<Idle>>,
    returned: Notify,
}

struct Idle {
    instance: InstanceId,
    user: Option<String>,
    runner: Runner,
    since: Instant,
}

impl Pool {
    pub fn forget(&self, instance: &InstanceId) {
        self.idle.lock().retain(|idle| idle.instance != *instance);
    }

    async fn take(&self, host: &Host) -> Runner {
        loop {
            let returned = self.returned.notified();
            {
                let mut idle = self.idle.lock();
                idle.retain(|idle| !idle.runner.lines.receiver.is_over());
                if let Some(place) = idle
                    .iter()
                    .rposition(|idle| idle.instance == host.instance && idle.user == host.user)
                {
                    return idle.remove(place).runner;
                }
            }
            returned.await;
        }
    }
}

/// A runner for one caller. Dropping it gives the runner back, unless a job was left half done:
/// then its session ends, and with that the job.
pub(crate) struct Lease {
    host: Host,
    runner: Option<Runner>,
}

impl Host {
    pub(crate) async fn lease(&self) -> Result<Lease> {
        self.remote.interruptible(self.lease_regardless()).await
    }

    /// Also after an interruption.
    pub(crate) async fn lease_regardless(&self) -> Result<Lease> {
        Ok(Lease {
            host: self.clone(),
            runner: Some(self.runner().await?),
        })
    }

    /// In a crowd, a runner often comes back before it is this caller's turn to start one.
    async fn runner(&self) -> Result<Runner> {
        let shared = &self.remote.shared;
        let slot = tokio::select! {
            biased;
            runner = shared.idle_runners.take(self) => return Ok(runner),
            slot = shared.start_pace.slot() => slot,
        };
        let session = Box::pin(self.remote.start_session_in(
            slot,
            &self.remote.terminal_request(&self.instance, BOOTSTRAP),
            self.wait,
        ))
        .await?;
        Box::pin(self.start_runner(session)).await
    }
}

impl Lease {
    pub fn has_gzip(&self) -> bool {
        self.runner.as_ref().is_some_and(|runner| runner.has_gzip)
    }

    pub async fn run(
        &mut self,
        command: &Command,
        streams: Streams<'_>,
        mut cancel: Pin<&mut (impl Future<Output = Error> + Send)>,
    ) -> Result<u8> {
        let (host, text) = (self.host.clone(), command.text()?);
        let mut cancel = pin!(async {
            tokio::select! {
                biased;
                error = host.remote.interruption(), if !command.is_clean_up => error,
                error = &mut cancel => error,
            }
        });
        // Until the runner has answered, none of the command has been sent. So a session that died
        // while it was idle can be replaced, with no risk of running anything twice.
        let begin = async {
            if let Some(runner) = self.runner.take() {
                match Job::begin(runner, command, text.len()).await {
                    Ok(job) => return Ok(job),
                    Err(error) => tracing::info!("replacing a session: {error}"),
                }
                host.disconnect();
            }
            Job::begin(host.runner().await?, command, text.len()).await
        };
        let job = tokio::select! {
            biased;
            error = &mut cancel => Err(error),
            job = Box::pin(begin) => job,
        };
        let (outcome, runner) = Box::pin(job.map_err(never_started)?.finish(
            text,
            streams,
            command.timeout,
            cancel,
            &*host.remote.reporter,
        ))
        .await;
        self.runner = runner;
        outcome.map_err(|error| command.masker().mask_error(error))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(runner) = self.runner.take() else {
            return;
        };
        let Host {
            remote,
            instance,
            user,
            ..
        } = self.host.clone();
        let pool = &remote.shared.idle_runners;
        pool.idle.lock().push(Idle {
            instance,
            user,
            runner,
            since: Instant::now(),
        });
        pool.returned.notify_waiters();
        tokio::spawn(async move {
            tokio::time::sleep(IDLE_TIME).await;
            remote
                .shared
                .idle_runners
                .idle
                .lock()
                .retain(|idle| idle.since.elapsed() < IDLE_TIME);
        });
    }
}
