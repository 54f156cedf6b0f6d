//! One session: the service's relay here and in [`socket`], and the agent's worker in the rest.

mod command;
pub(crate) mod container;
mod document;
pub(crate) mod habits;
mod handshake;
mod link;
mod mux;
mod port;
pub(crate) mod socket;
mod terminal;
mod wire;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub(crate) use self::document::{Document, Work};
use self::habits::Penalty;
use self::link::Link;
use crate::Instance;
use crate::cloud::{Cloud, random_hex};

/// How many messages the service holds for a side that is not reading.
const RELAY_BUFFER: usize = 2048;
/// How many payloads above [`crate::Config::max_payload`] a session may send before it counts as bulk.
const MAX_LARGE_PAYLOADS: usize = 8;

/// A session from its start to its end, across any number of sockets.
pub(crate) struct Session {
    pub id: String,
    pub target: String,
    instance: Arc<Instance>,
    cloud: Arc<Cloud>,
    document: Document,
    large_payloads: AtomicUsize,
    penalty: OnceLock<Penalty>,
    token: Mutex<Option<String>>,
    client: Mutex<Option<Client>>,
    to_agent: mpsc::Sender<(Instant, ToAgent)>,
    last_data: Mutex<Instant>,
    has_had_client: CancellationToken,
    ended: CancellationToken,
    reason: OnceLock<String>,
}

/// The socket that is attached now.
#[derive(Clone)]
struct Client {
    outgoing: mpsc::Sender<(Instant, Bytes)>,
    cut: CancellationToken,
    silenced: CancellationToken,
}

enum ToAgent {
    /// Lost if the socket that brought it is cut before it is due.
    Frame(Bytes, CancellationToken),
    Pause,
    Resume,
}

impl Session {
    /// Starts a session for the ARN `caller`. `boot` is cancelled when the instance goes down.
    pub fn start(
        cloud: &Arc<Cloud>,
        caller: &str,
        target: &str,
        instance: &Arc<Instance>,
        boot: CancellationToken,
        document: Document,
    ) -> Arc<Self> {
        let (to_agent, from_client) = mpsc::channel(RELAY_BUFFER);
        // The user's name, or the role session's.
        let name = caller.rsplit('/').next().unwrap_or_default();
        let session = Arc::new(Self {
            id: format!("{name}-{}", random_hex(17)),
            target: target.to_owned(),
            instance: Arc::clone(instance),
            cloud: Arc::clone(cloud),
            document,
            large_payloads: AtomicUsize::new(0),
            penalty: OnceLock::new(),
            token: Mutex::default(),
            client: Mutex::default(),
            to_agent,
            last_data: Mutex::new(Instant::now()),
            has_had_client: CancellationToken::new(),
            ended: CancellationToken::new(),
            reason: OnceLock::new(),
        });
        cloud
            .sessions
            .lock()
            .insert(session.id.clone(), Arc::clone(&session));
        cloud.iam.tag_session(&session.id, caller, target);
        let is_agent_silent = instance.ignores_next_session() || !container::admits(cloud, target);
        tokio::spawn(Arc::clone(&session).live(from_client, boot, is_agent_silent));
        session
    }

    /// Issues a token, which is good for one socket, and only until the next is issued.
    pub fn new_token(&self) -> String {
        self.token.lock().insert(random_hex(200)).clone()
    }

    /// Ends the session for good. The client is given the first reason.
    pub fn end(&self, reason: &str) {
        self.reason.get_or_init(|| reason.to_owned());
        self.ended.cancel();
    }

    /// Drops the socket that is attached, with all that is in flight.
    pub fn cut(&self) {
        self.client
            .lock()
            .iter()
            .for_each(|client| client.cut.cancel());
    }

    /// Lets nothing more through the socket that is attached, and leaves it open.
    pub fn silence(&self) {
        self.client
            .lock()
            .iter()
            .for_each(|client| client.silenced.cancel());
    }

    async fn live(
        self: Arc<Self>,
        from_client: mpsc::Receiver<(Instant, ToAgent)>,
        boot: CancellationToken,
        is_agent_silent: bool,
    ) {
        let agent = async {
            if is_agent_silent {
                std::future::pending::<()>().await;
            }
            let _worker = container::worker(&self.cloud, &self.target).await;
            self.has_had_client.cancelled().await;
            Link::run(Arc::clone(&self), from_client).await
        };
        tokio::select! {
            biased;
            () = boot.cancelled() => {}
            () = self.ended.cancelled() => {}
            () = self.idle() => self.end("Your session timed out due to inactivity."),
            outcome = agent => self.end(&outcome.err().unwrap_or_default()),
        }
        self.end("");
        self.cloud.sessions.lock().remove(&self.id);
        let reason = self.reason.get().map_or("", String::as_str);
        self.to_client(wire::channel_closed(&self.id, reason)).await;
        self.client.lock().take();
    }

    async fn idle(&self) {
        let deadline = || *self.last_data.lock() + self.cloud.config.idle_timeout;
        while deadline() > Instant::now() {
            sleep_until(deadline()).await;
        }
    }

    /// Whether the service passes this frame of the client's on to the agent.
    fn admits(&self, frame: &Bytes) -> bool {
        let Some(max_payload) = self.cloud.config.max_payload else {
            return true;
        };
        let is_large = wire::read(frame)
            .is_some_and(|frame| frame.name == wire::INPUT && frame.payload.len() > max_payload);
        if !is_large || self.large_payloads.fetch_add(1, Ordering::SeqCst) < MAX_LARGE_PAYLOADS {
            return true;
        }
        if *self
            .penalty
            .get_or_init(|| self.cloud.habits.next_penalty())
            == Penalty::End
        {
            self.end("");
        }
        false
    }

    /// Sends a frame to the client. It is lost if no socket is attached.
    async fn to_client(&self, frame: Bytes) {
        let client = self.client.lock().clone();
        if let Some(client) = client {
            let _ = client.outgoing.send((self.arrival(), frame)).await;
        }
    }

    /// When a message that is sent now reaches the other side.
    fn arrival(&self) -> Instant {
        Instant::now() + self.cloud.config.round_trip / 2
    }
}

/// Unlike a bare sleep, this does not wait for the timer's next tick when the time has come.
async fn until(due: Instant) {
    if due > Instant::now() {
        sleep_until(due).await;
    }
}

/// The numbers of a version such as 3.2.1041.0, which compare as versions do.
fn version(text: &str) -> Vec<u32> {
    text.split('.')
        .map(|part| part.parse().unwrap_or(0))
        .collect()
}
