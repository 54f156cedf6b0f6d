//! The agent's side of the data channel, with the real one's habits: no send window, only the
//! oldest message resent, and input handled on the thread that reads.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::document::Work;
use super::habits::SessionKind;
use super::handshake::{self, Cipher};
use super::wire::{self, Received};
use super::{Session, ToAgent, command, port, terminal, until, version};

pub(super) const READ_SIZE: usize = 1024;
/// A read, a send and a sleep of 1 ms take the real agent this long.
const PACE: Duration = Duration::from_micros(1250);
const RESEND_INTERVAL: Duration = Duration::from_millis(100);
const MAX_KEPT_MESSAGES: usize = 100_000;
const LAST_ACKNOWLEDGEMENTS: Duration = Duration::from_secs(2);
/// Between the end of the handshake and the port or terminal being ready.
const NOT_READY_FOR: Duration = Duration::from_millis(3);
/// How long the agent is away after a reset of its own socket.
const RECONNECT_TIME: Duration = Duration::from_millis(50);
/// The first agent that acknowledges a message which it has already counted.
const ACKNOWLEDGES_DUPLICATES_SINCE: &str = "3.2.1041.0";

/// How a session's work ended. An error's text is the reason that the client is given.
pub(super) type Outcome<T = ()> = Result<T, String>;
/// The client's messages in order, by payload type.
pub(super) type Input = mpsc::Receiver<(u32, Bytes)>;

/// The data channel as one session's worker sees it.
pub(super) struct Link {
    pub session: Arc<Session>,
    pub cipher: OnceLock<Cipher>,
    sending: Mutex<Sending>,
    paused: watch::Sender<bool>,
    ready_at: OnceLock<Instant>,
    /// Until then the agent's own socket is down, and frames in both directions are lost.
    reconnected_at: Mutex<Instant>,
}

struct Sending {
    next: i64,
    next_read: Instant,
    unacknowledged: BTreeMap<i64, (Bytes, Instant)>,
    pauses: u64,
}

impl Link {
    /// Does the session's work, while it receives and resends.
    pub async fn run(
        session: Arc<Session>,
        from_client: mpsc::Receiver<(Instant, ToAgent)>,
    ) -> Outcome {
        let link = Self {
            session,
            cipher: OnceLock::new(),
            sending: Mutex::new(Sending {
                next: 0,
                next_read: Instant::now(),
                unacknowledged: BTreeMap::new(),
                pauses: 0,
            }),
            paused: watch::Sender::new(false),
            ready_at: OnceLock::new(),
            reconnected_at: Mutex::new(Instant::now()),
        };
        let (deliver, input) = mpsc::channel(1);
        tokio::select! {
            outcome = link.work(input) => outcome,
            () = link.receive(from_client, deliver) => Ok(()),
            () = link.resend() => Ok(()),
        }
    }

    /// Sends a message of this payload type, and keeps it until it is acknowledged.
    pub async fn send(&self, kind: u32, payload: &[u8]) {
        let cipher = self
            .cipher
            .get()
            .filter(|_| matches!(kind, wire::DATA | wire::STDERR | wire::EXIT_CODE));
        let sealed = cipher.map(|cipher| cipher.seal(payload));
        let frame = {
            let mut sending = self.sending.lock();
            let sequence = sending.next;
            let frame = wire::output(sequence, kind, sealed.as_deref().unwrap_or(payload));
            sending.next += 1;
            if sending.unacknowledged.len() < MAX_KEPT_MESSAGES {
                sending
                    .unacknowledged
                    .insert(sequence, (frame.clone(), Instant::now()));
            }
            frame
        };
        *self.session.last_data.lock() = Instant::now();
        self.transmit(frame).await;
    }

    /// Sends one read's worth, then waits until the agent would read again.
    pub async fn send_paced(&self, payload: &[u8]) {
        self.send(wire::DATA, payload).await;
        let next_read = {
            let mut sending = self.sending.lock();
            // Timers here tick once a millisecond, so one tick's lateness is made up for.
            sending.next_read = (sending.next_read + PACE).max(Instant::now() - PACE);
            sending.next_read
        };
        until(next_read).await;
        let _ = self.paused.subscribe().wait_for(|paused| !paused).await;
    }

    /// How often the service has asked for a pause.
    pub fn pauses(&self) -> u64 {
        self.sending.lock().pauses
    }

    async fn transmit(&self, frame: Bytes) {
        if !self.is_reconnecting() {
            self.session.to_client(frame).await;
        }
    }

    fn is_reconnecting(&self) -> bool {
        Instant::now() < *self.reconnected_at.lock()
    }

    async fn work(&self, mut input: Input) -> Outcome {
        let client_version = handshake::perform(self, &mut input).await?;
        self.ready_at.get_or_init(|| Instant::now() + NOT_READY_FOR);
        let outcome = match &self.session.document.work {
            Work::Ssh(_) | Work::PortForwarding { .. } => {
                port::run(self, &client_version, input).await
            }
            Work::Terminal(line) => terminal::run(self, line.as_deref(), input).await,
            Work::Command {
                line,
                separate_output,
            } => command::run(self, line, *separate_output, input).await,
        };
        let drained = async {
            while !self.sending.lock().unacknowledged.is_empty() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        // After that the rest is lost.
        let _ = timeout(LAST_ACKNOWLEDGEMENTS, drained).await;
        outcome
    }

    async fn receive(
        &self,
        mut from_client: mpsc::Receiver<(Instant, ToAgent)>,
        deliver: mpsc::Sender<(u32, Bytes)>,
    ) {
        let acknowledges_duplicates = version(&self.session.cloud.config.agent_version)
            >= version(ACKNOWLEDGES_DUPLICATES_SINCE);
        let mut expected = 0;
        let mut early = BTreeMap::new();
        while let Some((due, message)) = from_client.recv().await {
            until(due).await;
            let Some(message) = self.sequenced(message) else {
                continue;
            };
            let acknowledgement = wire::acknowledgement(&message);
            if message.sequence == expected {
                if self
                    .ready_at
                    .get()
                    .is_some_and(|ready| Instant::now() < *ready)
                {
                    continue;
                }
                let is_reset = self.is_socket_reset_by(&message);
                self.process(message, &deliver).await;
                // The agent counts a frame only once it has written the acknowledgement. So it
                // takes the client's resend for a new frame, and hands it on again.
                if is_reset {
                    *self.reconnected_at.lock() = Instant::now() + RECONNECT_TIME;
                    continue;
                }
                expected += 1;
            } else if message.sequence > expected {
                if early.len() >= MAX_KEPT_MESSAGES {
                    continue;
                }
                early.insert(message.sequence, message);
            } else if !acknowledges_duplicates {
                continue;
            }
            self.transmit(acknowledgement).await;
            while let Some(message) = early.remove(&expected) {
                self.process(message, &deliver).await;
                expected += 1;
            }
        }
    }

    /// Whether the agent's own socket is reset while it hands this message on.
    fn is_socket_reset_by(&self, message: &Received) -> bool {
        let kind = if self.session.document.work.is_port() {
            SessionKind::Port
        } else {
            SessionKind::Terminal
        };
        let habits = &self.session.cloud.habits;
        message.kind == wire::DATA && habits.resets_agent_socket(kind, message.payload.len())
    }

    /// Deals with all but the client's stream data, which it returns.
    fn sequenced(&self, message: ToAgent) -> Option<Received> {
        let pause = |paused| {
            self.paused
                .send_if_modified(|now| std::mem::replace(now, paused) != paused)
        };
        let frame = match message {
            ToAgent::Frame(_, cut) if cut.is_cancelled() || self.is_reconnecting() => return None,
            ToAgent::Frame(frame, _) => wire::read(&frame)?,
            ToAgent::Pause | ToAgent::Resume => {
                let paused = matches!(message, ToAgent::Pause);
                self.sending.lock().pauses += u64::from(paused);
                pause(paused);
                return None;
            }
        };
        pause(false);
        if frame.name == "acknowledge" {
            let body: Value = serde_json::from_slice(&frame.payload).ok()?;
            self.sending
                .lock()
                .unacknowledged
                .remove(&body["AcknowledgedMessageSequenceNumber"].as_i64()?);
        }
        (frame.name == wire::INPUT).then_some(frame)
    }

    async fn process(&self, message: Received, deliver: &mpsc::Sender<(u32, Bytes)>) {
        *self.session.last_data.lock() = Instant::now();
        let payload = match self.cipher.get() {
            // Acknowledged, and thrown away.
            _ if self.ready_at.get().is_none() && !handshake::REPLIES.contains(&message.kind) => {
                return;
            }
            Some(cipher) if message.kind == wire::DATA => match cipher.open(&message.payload) {
                Some(plain) => plain.into(),
                None => return self.session.end("The input could not be decrypted."),
            },
            _ => message.payload,
        };
        let _ = deliver.send((message.kind, payload)).await;
    }

    async fn resend(&self) {
        let resend_timeout = self.session.cloud.config.round_trip + Duration::from_millis(10);
        loop {
            sleep(RESEND_INTERVAL).await;
            let overdue = self
                .sending
                .lock()
                .unacknowledged
                .values_mut()
                .next()
                .and_then(|(frame, sent)| {
                    (sent.elapsed() > resend_timeout && !*self.paused.borrow()).then(|| {
                        *sent = Instant::now();
                        frame.clone()
                    })
                });
            if let Some(frame) = overdue {
                self.transmit(frame).await;
            }
        }
    }
}
