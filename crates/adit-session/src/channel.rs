//! One session, across all the sockets that carry it.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::cipher::{self, Cipher};
use crate::frame::{Acknowledgement, Flag, Frame, FrameError, MessageType, PayloadType};
use crate::handshake::{CLIENT_VERSION, Established, HandshakeRequest, KeyRequest};
use crate::inbox::Inbox;
use crate::outbox::{MAX_PAYLOAD, Outbox};

const PING_INTERVAL: Duration = Duration::from_secs(10);
const DEAD_SOCKET_AFTER: Duration = Duration::from_secs(30);
/// A destination that does not read stops the agent's acknowledgements too, so this is generous.
const DEAD_AGENT_AFTER: Duration = Duration::from_mins(5);
/// Leaves room for data beside the cipher's overhead, and keeps a size or a flag in one message.
const MIN_PAYLOAD: usize = 64;

/// The client's side of a data channel.
///
/// On each new socket, send the text that [`handle_connect`](Self::handle_connect) returns. After
/// any `handle_*` or `send_*` call, drain [`poll_transmit`](Self::poll_transmit) and
/// [`poll_event`](Self::poll_event), and come back at [`poll_timeout`](Self::poll_timeout).
pub struct Channel {
    phase: Phase,
    established: Established,
    cipher: Option<Cipher>,
    inbox: Inbox,
    outbox: Outbox,
    max_payload: usize,
    /// Handshake replies, which go out while the user's data is still held back.
    replies: VecDeque<(PayloadType, Bytes)>,
    queue: VecDeque<(PayloadType, BytesMut)>,
    events: VecDeque<Event>,
    last_heard: Instant,
    last_ping: Instant,
    client_id: Uuid,
    epoch: (Instant, SystemTime),
    random: fastrand::Rng,
}

enum Phase {
    /// The agent acknowledges data that comes this early, and throws it away.
    Starting,
    AwaitingKey(HandshakeRequest),
    Open,
    Ended,
}

impl Channel {
    /// Creates a channel that has no socket yet. `wall_clock` is the same moment as `now`. `seed`
    /// makes the message ids, which are no secret.
    pub fn new(now: Instant, wall_clock: SystemTime, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            phase: Phase::Starting,
            established: Established::default(),
            cipher: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            max_payload: MAX_PAYLOAD,
            replies: VecDeque::new(),
            queue: VecDeque::new(),
            events: VecDeque::new(),
            last_heard: now,
            last_ping: now,
            client_id: new_id(&mut random),
            epoch: (now, wall_clock),
            random,
        }
    }

    /// Sets the size limit of a message's payload, which is [`MAX_PAYLOAD`] by default. The pace of
    /// messages stays the same, so larger ones upload faster. A limit below 64 counts as 64.
    pub fn with_max_payload(mut self, bytes: usize) -> Self {
        self.set_max_payload(bytes);
        self
    }

    /// Changes that limit for the messages that have not been sent yet.
    pub fn set_max_payload(&mut self, bytes: usize) {
        self.max_payload = bytes.max(MIN_PAYLOAD);
    }

    /// Returns the number of the oldest unacknowledged message, if its payload is larger than
    /// [`MAX_PAYLOAD`].
    pub fn oldest_if_large(&self) -> Option<i64> {
        let (sequence, frame) = self.outbox.oldest()?;
        (Frame::decode(frame).ok()?.payload.len() > MAX_PAYLOAD).then_some(sequence)
    }

    /// Returns the text message that must open the socket. It holds the token, which is a secret.
    pub fn handle_connect(&mut self, token: &str, now: Instant) -> String {
        self.last_heard = now;
        self.last_ping = now;
        self.inbox.handle_reconnect();
        self.outbox.handle_reconnect(now);
        json!({
            "MessageSchemaVersion": "1.0",
            "RequestId": new_id(&mut self.random),
            "TokenValue": token,
            "ClientId": self.client_id,
            "ClientVersion": CLIENT_VERSION,
        })
        .to_string()
    }

    /// Takes one binary websocket message. A frame that is refused changes nothing: if it mattered,
    /// the agent sends it again.
    pub fn handle_message(&mut self, message: &Bytes, now: Instant) -> Result<(), FrameError> {
        self.last_heard = now;
        let frame = Frame::decode(message)?;
        match frame.message_type {
            _ if matches!(self.phase, Phase::Ended) => {}
            MessageType::Output => {
                self.inbox.handle(frame);
                while let Some(frame) = self.inbox.poll_frame() {
                    if let Err(failure) = self.process(frame) {
                        self.end(Event::Failed(failure));
                        break;
                    }
                }
            }
            MessageType::Acknowledge => {
                if let Ok(Acknowledgement { sequence, .. }) = serde_json::from_slice(&frame.payload)
                {
                    self.outbox.handle_acknowledgement(sequence, now);
                }
            }
            MessageType::ChannelClosed if self.inbox.has_gap() => {
                self.end(Event::Failed(ChannelError::DataLost));
            }
            MessageType::ChannelClosed => {
                let reason = text_field(&frame.payload, "Output");
                self.end(Event::Closed { reason });
            }
            // Publication frames speak of the other end's socket, and resending covers that.
            _ => {}
        }
        Ok(())
    }

    /// Takes a pong, which shows that the socket is alive.
    pub fn handle_pong(&mut self, now: Instant) {
        self.last_heard = now;
    }

    /// Restarts the timers for silence. Call it while the socket is not read for want of room,
    /// since silence then says nothing of the peer.
    pub fn handle_not_reading(&mut self, now: Instant) {
        self.last_heard = now;
        self.outbox.restart_wait(now);
    }

    /// Answers [`Event::KeyWanted`] with KMS's `Plaintext` and `CiphertextBlob`.
    pub fn handle_data_key(&mut self, plain: &[u8], encrypted: &[u8]) {
        let Phase::AwaitingKey(request) = &self.phase else {
            return;
        };
        let response = request.response(encrypted);
        self.cipher = Cipher::new(plain);
        if self.cipher.is_none() {
            return self.end(Event::Failed(ChannelError::Encryption));
        }
        self.reply(PayloadType::HANDSHAKE_RESPONSE, &response);
        self.phase = Phase::Starting;
    }

    /// Acts on the deadlines that have passed. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        let passed = |timer| {
            self.deadline(timer, now)
                .is_some_and(|deadline| deadline <= now)
        };
        if passed(Timer::DeadAgent) {
            self.end(Event::Failed(ChannelError::AgentSilent));
        } else if passed(Timer::DeadSocket) {
            self.last_heard = now;
            self.events.push_back(Event::SocketSilent);
        }
    }

    /// Queues all of `data` for the agent. The caller bounds memory by asking
    /// [`has_room`](Self::has_room) first.
    pub fn send_data(&mut self, data: &[u8]) {
        match self.queue.back_mut() {
            _ if data.is_empty() => {}
            Some((PayloadType::DATA, waiting)) => waiting.extend_from_slice(data),
            _ => self.queue.push_back((PayloadType::DATA, data.into())),
        }
    }

    /// Queues a new size for the session's terminal.
    pub fn send_size(&mut self, columns: u16, rows: u16) {
        let size = json!({"cols": columns, "rows": rows}).to_string();
        self.queue
            .push_back((PayloadType::SIZE, size.as_str().into()));
    }

    /// Asks the agent of a port session to end it. Other sessions have no such message.
    pub fn send_terminate(&mut self) {
        if self.established.understands_terminate_flag() {
            self.queue
                .push_back((PayloadType::FLAG, Flag::TerminateSession.bytes()[..].into()));
        }
    }

    /// Whether the caller should queue more data. The queue is kept to two messages, so that a
    /// small write does not wait behind a large one.
    pub fn has_room(&self) -> bool {
        let queued: usize = self.queue.iter().map(|(_, bytes)| bytes.len()).sum();
        queued < self.max_payload.saturating_mul(2)
    }

    /// Whether the agent has received all that was given to `send_*`.
    pub fn is_flushed(&self) -> bool {
        self.queue.is_empty() && self.outbox.is_empty()
    }

    /// Returns how long an acknowledgement has been due without any arriving, or zero when nothing
    /// is outstanding. It grows while the destination does not read. It starts again on a new
    /// socket, and while the caller [is not reading](Self::handle_not_reading).
    pub fn backlog_age(&self, now: Instant) -> Duration {
        self.outbox
            .waiting_since()
            .map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    /// Returns the counts of sequenced messages so far, across all sockets.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            sent: self.outbox.sent(),
            resent: self.outbox.resent(),
            received: self.inbox.received(),
            acknowledged: self.outbox.acknowledged(),
        }
    }

    /// Returns the next event, in the order in which they happened.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Returns the next thing to write to the socket, or `None` if nothing is due yet.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Transmit> {
        if let Some(receipt) = self.inbox.poll_receipt() {
            let acknowledgement = json!(Acknowledgement {
                message_type: MessageType::Output.name().to_owned(),
                id: receipt.id.to_string(),
                sequence: receipt.sequence,
                is_sequential: true,
            });
            let frame = Frame {
                message_type: MessageType::Acknowledge,
                flags: 3,
                ..self.frame(
                    0,
                    PayloadType::NONE,
                    acknowledgement.to_string().into(),
                    now,
                )
            };
            return Some(Transmit::Frame(frame.encode()));
        }
        if self.deadline(Timer::Ping, now)? <= now {
            self.last_ping = now;
            return Some(Transmit::Ping);
        }
        if let Some(frame) = self.outbox.poll_resend(now) {
            return Some(Transmit::Frame(frame));
        }
        let sequence = self.outbox.vacancy(now)?;
        let (payload_type, payload) = self.next_payload()?;
        let frame = self.frame(sequence, payload_type, payload, now).encode();
        self.outbox.record(frame.clone(), now);
        Some(Transmit::Frame(frame))
    }

    /// Returns when to call [`handle_timeout`](Self::handle_timeout) and
    /// [`poll_transmit`](Self::poll_transmit) next, or `None` once the session has ended.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let timers = [
            Timer::Transmit,
            Timer::Ping,
            Timer::DeadSocket,
            Timer::DeadAgent,
        ];
        timers
            .into_iter()
            .filter_map(|timer| self.deadline(timer, now))
            .min()
    }

    fn deadline(&self, timer: Timer, now: Instant) -> Option<Instant> {
        match timer {
            _ if matches!(self.phase, Phase::Ended) => None,
            Timer::Transmit => {
                let has_data = matches!(self.phase, Phase::Open) && !self.queue.is_empty();
                self.outbox
                    .next_transmit(has_data || !self.replies.is_empty(), now)
            }
            Timer::Ping => Some(self.last_ping + PING_INTERVAL),
            Timer::DeadSocket => Some(self.last_heard + DEAD_SOCKET_AFTER),
            Timer::DeadAgent => Some(self.outbox.waiting_since()? + DEAD_AGENT_AFTER),
        }
    }

    fn process(&mut self, frame: Frame) -> Result<(), ChannelError> {
        let payload = frame.payload;
        match (frame.payload_type, &self.phase) {
            (PayloadType::HANDSHAKE_REQUEST, Phase::Starting) => {
                let request: HandshakeRequest =
                    serde_json::from_slice(&payload).map_err(|_| ChannelError::Handshake)?;
                self.established = request.established();
                if let Some(key_request) = request.key_request() {
                    self.events.push_back(Event::KeyWanted(key_request));
                    self.phase = Phase::AwaitingKey(request);
                } else {
                    self.reply(PayloadType::HANDSHAKE_RESPONSE, &request.response(&[]));
                }
            }
            (PayloadType::CHALLENGE_REQUEST, Phase::Starting) => {
                let cipher = self.cipher.as_mut().ok_or(ChannelError::Handshake)?;
                let challenge = STANDARD.decode(text_field(&payload, "Challenge"));
                let challenge = challenge.ok().and_then(|sealed| cipher.open(&sealed));
                let answer =
                    STANDARD.encode(cipher.seal(&challenge.ok_or(ChannelError::Encryption)?));
                self.reply(
                    PayloadType::CHALLENGE_RESPONSE,
                    &json!({"Challenge": answer}),
                );
            }
            (PayloadType::HANDSHAKE_COMPLETE, Phase::Starting) => {
                self.established.message = text_field(&payload, "CustomerMessage");
                self.open();
            }
            (PayloadType::DATA | PayloadType::STDERR | PayloadType::EXIT_CODE, phase) => {
                if matches!(phase, Phase::Starting) {
                    self.open();
                }
                let plain = match &self.cipher {
                    Some(cipher) => cipher.open(&payload).ok_or(ChannelError::Encryption)?,
                    None => payload,
                };
                self.events.extend(match frame.payload_type {
                    PayloadType::DATA => Some(Event::Data(plain)),
                    PayloadType::STDERR => Some(Event::Stderr(plain)),
                    _ => exit_code(&plain).map(Event::ExitCode),
                });
            }
            (PayloadType::FLAG, _) if payload[..] == Flag::ConnectToPortError.bytes() => {
                self.events.push_back(Event::ConnectFailed);
            }
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self) {
        self.phase = Phase::Open;
        self.outbox.mark_first_data();
        if !self.established.acknowledges_duplicates() {
            self.outbox.enable_delivery_check();
        }
        self.events
            .push_back(Event::Established(self.established.clone()));
    }

    fn end(&mut self, event: Event) {
        self.phase = Phase::Ended;
        self.events.push_back(event);
    }

    fn reply(&mut self, payload_type: PayloadType, body: &Value) {
        self.replies
            .push_back((payload_type, body.to_string().into()));
    }

    fn next_payload(&mut self) -> Option<(PayloadType, Bytes)> {
        if self.outbox.wants_probe() {
            return Some((PayloadType::PARAMETER, Bytes::from_static(b"{}")));
        }
        if !self.replies.is_empty() || !matches!(self.phase, Phase::Open) {
            return self.replies.pop_front();
        }
        let (payload_type, waiting) = self.queue.front_mut()?;
        let payload_type = *payload_type;
        let payload = match &mut self.cipher {
            Some(cipher) if payload_type == PayloadType::DATA => {
                let length = waiting.len().min(self.max_payload - cipher::OVERHEAD);
                cipher.seal(&waiting.split_to(length))
            }
            _ => waiting
                .split_to(waiting.len().min(self.max_payload))
                .freeze(),
        };
        if waiting.is_empty() {
            self.queue.pop_front();
        }
        Some((payload_type, payload))
    }

    fn frame(
        &mut self,
        sequence: i64,
        payload_type: PayloadType,
        payload: Bytes,
        now: Instant,
    ) -> Frame {
        let created = (self.epoch.1 + (now - self.epoch.0)).duration_since(SystemTime::UNIX_EPOCH);
        Frame {
            message_type: MessageType::Input,
            // The agent refuses a time of 0.
            created_ms: created
                .unwrap_or_default()
                .as_millis()
                .try_into()
                .unwrap_or(u64::MAX)
                .max(1),
            sequence,
            flags: 0,
            id: new_id(&mut self.random),
            payload_type,
            payload,
        }
    }
}

#[derive(Clone, Copy)]
enum Timer {
    Transmit,
    Ping,
    DeadSocket,
    DeadAgent,
}

/// Counts of a session's sequenced messages. Acknowledgements and pings are not among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Messages sent to the agent, each counted once.
    pub sent: u64,
    /// Further copies of those messages.
    pub resent: u64,
    /// Messages from the agent, each counted once.
    pub received: u64,
    /// Sent messages that the agent has acknowledged, each counted once.
    pub acknowledged: u64,
}

/// Something to write to the socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transmit {
    /// A binary websocket message.
    Frame(Bytes),
    /// A websocket ping.
    Ping,
}

/// Something that happened in the session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The agent wants a data key. Call GenerateDataKey, then [`Channel::handle_data_key`].
    KeyWanted(KeyRequest),
    /// The session is open. This comes once, before any data.
    Established(Established),
    /// The next bytes from the port, the terminal or standard output.
    Data(Bytes),
    /// The next bytes of a command's standard error, if the document keeps it apart.
    Stderr(Bytes),
    /// A command's exit code. Output may still follow.
    ExitCode(i32),
    /// The agent could not reach the destination. It does not say for which connection.
    ConnectFailed,
    /// Not even pongs arrive. Drop the socket and resume.
    SocketSilent,
    /// The service has ended the session. A websocket that closes, however politely, does not end
    /// it.
    Closed {
        /// The service's explanation, which is often empty.
        reason: String,
    },
    /// The session has ended because the channel cannot go on.
    Failed(ChannelError),
}

/// Why a channel cannot go on. Each message continues a sentence about the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChannelError {
    /// The session was closed while a message from the agent was still missing.
    #[error("it ended before all of its data had arrived")]
    DataLost,
    /// An acknowledgement has been due for five minutes.
    #[error("the agent has acknowledged nothing for five minutes")]
    AgentSilent,
    /// A handshake message was malformed or out of place.
    #[error("the agent's handshake is not understood")]
    Handshake,
    /// The data key had the wrong length, or a payload could not be decrypted.
    #[error("its data does not match the KMS key")]
    Encryption,
}

fn new_id(random: &mut fastrand::Rng) -> Uuid {
    uuid::Builder::from_random_bytes(random.u128(..).to_be_bytes()).into_uuid()
}

fn text_field(json: &[u8], name: &str) -> String {
    let value: Value = serde_json::from_slice(json).unwrap_or_default();
    value[name].as_str().unwrap_or_default().to_owned()
}

/// The payload reads `EXIT_CODE: 7`.
fn exit_code(payload: &[u8]) -> Option<i32> {
    str::from_utf8(payload)
        .ok()?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
}
