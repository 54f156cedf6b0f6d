//! The agent in a container, which runs two sessions at a time.
//!
//! It queues a third. A fourth blocks its control channel, and it answers in no session after that.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Sandbox;
use crate::cloud::Cloud;

const WORKERS: usize = 2;
const QUEUE: usize = 1;

/// The agents of the containers that have had a session, by their target's name.
#[derive(Default)]
pub(crate) struct Containers(Mutex<BTreeMap<String, Agent>>);

struct Agent {
    workers: Arc<Semaphore>,
    most_sessions: usize,
}

impl Sandbox {
    /// The most sessions that any one container has had at a time.
    pub fn most_container_sessions(&self) -> usize {
        let agents = self.cloud.containers.0.lock();
        let counts = agents.values().map(|agent| agent.most_sessions);
        counts.max().unwrap_or(0)
    }
}

/// Counts a session that has just been added, and returns whether its agent will ever answer.
pub(super) fn admits(cloud: &Cloud, target: &str) -> bool {
    if !target.starts_with("ecs:") {
        return true;
    }
    let open = cloud
        .sessions
        .lock()
        .values()
        .filter(|session| session.target == target)
        .count();
    let mut agents = cloud.containers.0.lock();
    let agent = agents.entry(target.to_owned()).or_insert_with(|| Agent {
        workers: Arc::new(Semaphore::new(WORKERS)),
        most_sessions: 0,
    });
    agent.most_sessions = agent.most_sessions.max(open);
    agent.most_sessions <= WORKERS + QUEUE
}

/// Waits for one of a container's workers. An instance has no limit that matters.
pub(super) async fn worker(cloud: &Cloud, target: &str) -> Option<OwnedSemaphorePermit> {
    let workers = Arc::clone(&cloud.containers.0.lock().get(target)?.workers);
    workers.acquire_owned().await.ok()
}
