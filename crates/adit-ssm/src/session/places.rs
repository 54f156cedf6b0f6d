//! The limit on the sessions that one container has at a time.
//!
//! Its agent runs two and queues a third. After a further one it can block its control channel, and
//! then nobody gets in.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, duration};
use adit_remote::InstanceId;
use adit_remote::transport::MAX_CONTAINER_SESSIONS;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const PLACE_TIMEOUT: Duration = Duration::from_secs(30);

/// The places for sessions, by container.
#[derive(Default)]
pub(crate) struct Places(Mutex<HashMap<InstanceId, Container>>);

#[derive(Clone)]
struct Container {
    places: Arc<Semaphore>,
    /// Held, besides a place, by each session that is a command.
    commands: Arc<Semaphore>,
}

/// The right to have one session. It is given back when the last clone is dropped.
#[derive(Clone, Default)]
pub(crate) struct Place {
    _permits: Arc<Vec<OwnedSemaphorePermit>>,
}

/// What a place is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It waits for as long as it stands behind another command, since that will end.
    Command,
    Other,
}

impl Places {
    /// Waits for a place. An instance that is no container always has one.
    pub async fn take(&self, instance: &InstanceId, purpose: Purpose) -> Result<Place> {
        if !instance.is_container() {
            return Ok(Place::default());
        }
        let Container { places, commands } = self.container(instance);
        let mut acquire = pin!(places.acquire_owned());
        let place = loop {
            if let Ok(place) = timeout(PLACE_TIMEOUT, &mut acquire).await {
                break place;
            }
            let has_command = commands.available_permits() < MAX_CONTAINER_SESSIONS;
            if purpose == Purpose::Other || !has_command {
                return Err(no_place(instance));
            }
        };
        let mut permits = Vec::from_iter(place);
        if purpose == Purpose::Command {
            permits.extend(commands.acquire_owned().await);
        }
        Ok(Place {
            _permits: Arc::new(permits),
        })
    }

    fn container(&self, instance: &InstanceId) -> Container {
        let mut containers = self.0.lock();
        let container = containers
            .entry(instance.clone())
            .or_insert_with(|| Container {
                places: Arc::new(Semaphore::new(MAX_CONTAINER_SESSIONS)),
                commands: Arc::new(Semaphore::new(MAX_CONTAINER_SESSIONS)),
            });
        container.clone()
    }
}

fn no_place(instance: &InstanceId) -> Error {
    Error::failed(format!(
        "a container has room for {MAX_CONTAINER_SESSIONS} sessions, and this run is using both on {instance}"
    ))
    .detail(format!(
        "Waited {} for one to end.",
        duration::format(PLACE_TIMEOUT)
    ))
    .hint("Each tunnel and each command takes one. Use fewer at a time, or go through an instance.")
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_command_waits_behind_a_command_but_not_behind_tunnels() {
        let places = Places::default();
        let container = InstanceId::new("ecs:cluster_task_runtime");
        let take = |purpose| places.take(&container, purpose);
        let _tunnel = take(Purpose::Other).await.unwrap();
        let command = take(Purpose::Command).await.unwrap();
        assert!(take(Purpose::Other).await.is_err());
        let (next, ()) = tokio::join!(take(Purpose::Command), async {
            sleep(Duration::from_hours(1)).await;
            drop(command);
        });
        drop(next.unwrap());

        let _second_tunnel = take(Purpose::Other).await.unwrap();
        assert!(take(Purpose::Command).await.is_err());
    }
}
