//! The calls of Systems Manager, in memory. What is said on a websocket is in [`super::agent`].

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use adit_aws::Stream;
use adit_core::{Error, ErrorKind, Result};
use adit_remote::{InstanceId, Target};
use adit_session::KeyRequest;
use futures_util::future::{BoxFuture, ready};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::protocol::Role;

use super::agent::{self, Agent};
use super::{WEB_1, WEB_2};
use crate::Instance;
use crate::api::{Api, DataKey, Refusal, WebSocket};
use crate::session::{StartRequest, Ticket};

/// How long a call takes to arrive.
const LATENCY: Duration = Duration::from_millis(20);

/// An account with two instances. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Fake(Arc<Mutex<State>>);

#[derive(Default)]
pub(super) struct State {
    /// For each instance, what goes wrong with its next sessions.
    faults: HashMap<String, VecDeque<Fault>>,
    /// Until when no agent has connected or registered.
    pub absent_until: Option<Instant>,
    pub is_throttling: bool,
    /// How many of the next calls of StartSession fail with a server error.
    pub server_errors: usize,
    /// How many of the next websockets are closed as soon as they are open.
    pub flaps: usize,
    /// Whether TerminateSession never answers.
    pub terminate_hangs: bool,
    /// When StartSession was called, whatever came of it.
    pub start_calls: Vec<Instant>,
    pub resume_calls: Vec<Instant>,
    /// Every session that was started. Its place here is its number and its id.
    pub sessions: Vec<Agent>,
}

/// What can go wrong after StartSession has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The websocket's upgrade gets a 503.
    Unavailable,
    /// The agent never opens its side.
    Silent,
}

impl Fake {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn session(&self, number: usize) -> MappedMutexGuard<'_, Agent> {
        MutexGuard::map(self.state(), |state| &mut state.sessions[number])
    }

    /// Gives the next `count` sessions on an instance a fault.
    pub fn fail(&self, instance: &str, fault: Fault, count: usize) {
        let faults = vec![fault; count].into();
        self.state().faults.insert(instance.to_owned(), faults);
    }

    /// Returns the numbers of the sessions that have not ended.
    pub fn open_sessions(&self) -> Vec<usize> {
        let state = self.state();
        let numbers = 0..state.sessions.len();
        numbers
            .filter(|number| !state.sessions[*number].has_ended)
            .collect()
    }

    fn is_absent(&self) -> bool {
        let until = self.state().absent_until;
        until.is_some_and(|until| Instant::now() < until)
    }
}

impl Api for Fake {
    fn region(&self) -> &'static str {
        "eu-west-1"
    }

    fn instances<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<Vec<Instance>>> {
        let mut instances = Vec::from([WEB_1, WEB_2].map(|id| Instance {
            id: InstanceId::new(id),
            name: None,
            address: None,
            platform: None,
            agent_version: None,
            agent_status: "Online".into(),
            is_windows: false,
        }));
        if let Target::Id(id) = target {
            instances.retain(|instance| instance.id == *id);
        }
        instances.retain(|_| !self.is_absent());
        Box::pin(ready(Ok(instances)))
    }

    fn is_disconnected<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(ready(self.is_absent()))
    }

    fn start<'a>(
        &'a self,
        request: &'a StartRequest,
        _: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Ticket, Refusal>> {
        Box::pin(async move {
            self.state().start_calls.push(Instant::now());
            sleep(LATENCY).await;
            if self.is_absent() {
                return Err(Refusal::NotConnected);
            }
            let mut state = self.state();
            if state.is_throttling {
                return Err(Refusal::Throttled(unreachable("ThrottlingException")));
            }
            if state.server_errors > 0 {
                state.server_errors -= 1;
                return Err(Refusal::Transient(unreachable("InternalServerError")));
            }
            let faults = state.faults.get_mut(request.instance.as_str());
            let fault = faults.and_then(VecDeque::pop_front);
            let number = state.sessions.len();
            state.sessions.push(Agent::new(number, request, fault));
            Ok(ticket(number))
        })
    }

    fn resume<'a>(&'a self, session_id: &'a str) -> BoxFuture<'a, Result<Option<Ticket>>> {
        Box::pin(async move {
            self.state().resume_calls.push(Instant::now());
            sleep(LATENCY).await;
            let number = session_id.parse().unwrap();
            Ok((!self.session(number).has_ended).then(|| ticket(number)))
        })
    }

    fn terminate<'a>(&'a self, session_id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            sleep(LATENCY).await;
            if self.state().terminate_hangs {
                std::future::pending::<()>().await;
            }
            self.session(session_id.parse().unwrap()).has_ended = true;
            Ok(())
        })
    }

    fn open_socket<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<WebSocket>> {
        Box::pin(async move {
            sleep(LATENCY).await;
            let number = url.parse().unwrap();
            if self.session(number).fault == Some(Fault::Unavailable) {
                return Err(unreachable("503 Service Unavailable"));
            }
            let (near, far) = tokio::io::duplex(64 << 10);
            let far = WebSocket::from_raw_socket(Box::new(far), Role::Server, None).await;
            tokio::spawn(agent::serve(self.clone(), number, far));
            let near: Box<dyn Stream> = Box::new(near);
            Ok(WebSocket::from_raw_socket(near, Role::Client, None).await)
        })
    }

    fn data_key<'a>(
        &'a self,
        _: KeyRequest,
        _: &'a str,
        _: &'a InstanceId,
    ) -> BoxFuture<'a, Result<DataKey>> {
        panic!("this account does not encrypt its sessions")
    }
}

fn ticket(number: usize) -> Ticket {
    Ticket {
        session_id: number.to_string(),
        token: "token".into(),
        url: number.to_string(),
    }
}

fn unreachable(summary: &str) -> Error {
    Error::new(ErrorKind::Unreachable, summary)
}
