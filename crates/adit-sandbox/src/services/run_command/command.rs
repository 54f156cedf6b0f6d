//! One command's rollout across a fleet, and its expiry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::invocation::{Invocation, State};
use crate::Instance;
use crate::api::epoch_seconds;
use crate::cloud::Cloud;

/// What SendCommand asks for.
pub(super) struct Job {
    pub script: String,
    pub concurrency: usize,
    pub max_errors: usize,
    pub delivery_timeout: Duration,
    pub execution_timeout: Duration,
}

/// A command that was sent, with its invocation on each instance.
pub(super) struct Command {
    pub id: String,
    pub sent: Instant,
    cloud: Arc<Cloud>,
    job: Job,
    /// The two timeouts are added once, from the send, however many waves the rollout takes.
    expires_after: SystemTime,
    cancelled: CancellationToken,
    invocations: Mutex<BTreeMap<String, Invocation>>,
}

impl Command {
    /// Starts the rollout in a task of its own.
    pub fn start(cloud: &Arc<Cloud>, job: Job, instances: Vec<Arc<Instance>>) -> Arc<Self> {
        let pending = instances
            .iter()
            .map(|instance| (instance.id.clone(), Invocation::new(State::Pending)));
        let command = Arc::new(Self {
            id: uuid::Uuid::new_v4().to_string(),
            sent: Instant::now(),
            cloud: Arc::clone(cloud),
            expires_after: cloud.now() + job.delivery_timeout + job.execution_timeout,
            job,
            cancelled: CancellationToken::new(),
            invocations: Mutex::new(pending.collect()),
        });
        tokio::spawn(Arc::clone(&command).roll_out(instances));
        command
    }

    /// Ends the invocations that are running, and starts no more.
    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    /// The invocations as they stand now, by instance id.
    ///
    /// Once the command has expired, all that had not finished have timed out, even those whose
    /// script is still running.
    pub fn invocations(&self) -> MutexGuard<'_, BTreeMap<String, Invocation>> {
        let mut invocations = self.invocations.lock();
        if self.cloud.now() >= self.expires_after {
            for invocation in invocations.values_mut() {
                if !invocation.state.is_final() {
                    *invocation = Invocation::new(State::DeliveryTimedOut);
                }
            }
        }
        invocations
    }

    /// The command as SendCommand and ListCommands describe it.
    pub fn summary(&self) -> Value {
        let invocations = self.invocations();
        let count = |test: fn(State) -> bool| count(&invocations, test);
        let total = invocations.len();
        let completed = count(State::is_final);
        let undelivered = count(|state| state == State::DeliveryTimedOut);
        let status = if completed < total {
            "InProgress"
        } else if self.cancelled.is_cancelled() {
            "Cancelled"
        } else if undelivered > 0 {
            "TimedOut"
        } else if count(|state| state == State::Success) == total {
            "Success"
        } else {
            "Failed"
        };
        json!({
            "CommandId": self.id,
            "Status": status,
            "TargetCount": total,
            "CompletedCount": completed,
            "ErrorCount": count(State::is_error),
            "DeliveryTimedOutCount": undelivered,
            "TimeoutSeconds": self.job.delivery_timeout.as_secs(),
            "ExpiresAfter": epoch_seconds(self.expires_after),
        })
    }

    async fn roll_out(self: Arc<Self>, instances: Vec<Arc<Instance>>) {
        futures_util::stream::iter(instances)
            .for_each_concurrent(self.job.concurrency, |instance| self.invoke(instance))
            .await;
    }

    async fn invoke(&self, instance: Arc<Instance>) {
        if count(&self.invocations(), State::is_error) > self.job.max_errors {
            self.advance(&instance, Invocation::new(State::Terminated));
        }
        if !self.advance(&instance, Invocation::new(State::InProgress)) {
            return;
        }
        let running = Invocation::run(&instance, &self.job.script);
        let running = tokio::time::timeout(self.job.execution_timeout, running);
        let outcome = match self.cancelled.run_until_cancelled(running).await {
            Some(Ok(finished)) => finished,
            Some(Err(_)) => Invocation::new(State::ExecutionTimedOut),
            None => Invocation::new(State::Cancelled),
        };
        self.advance(&instance, outcome);
    }

    /// Replaces an instance's invocation unless it is final, and returns whether it did.
    fn advance(&self, instance: &Instance, next: Invocation) -> bool {
        let mut invocations = self.invocations();
        if invocations[&instance.id].state.is_final() {
            return false;
        }
        invocations.insert(instance.id.clone(), next);
        true
    }
}

fn count(invocations: &BTreeMap<String, Invocation>, test: fn(State) -> bool) -> usize {
    let states = invocations.values().map(|invocation| invocation.state);
    states.filter(|state| test(*state)).count()
}
