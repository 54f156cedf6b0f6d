//! The far end of the fake's websockets: the service and an agent.
//!
//! It loses nothing of its own accord. Delivery under loss is tested in adit-session and against the sandbox.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use adit_remote::InstanceId;
use adit_session::frame::{Acknowledgement, Frame, MessageType, PayloadType};
use adit_session::smux;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{self, Message};

use super::fake::{Fake, Fault};
use super::{MINUTE, SECOND};
use crate::api::WebSocket;
use crate::session::StartRequest;

/// The close code and text of a socket that flaps.
pub(super) const FLAP: (u16, &str) = (1013, "the relay is overloaded");
/// The service closes each websocket after about this long.
const SOCKET_LIFE: Duration = Duration::from_mins(55);

/// The agent's side of one session, across its sockets.
pub(super) struct Agent {
    pub instance: InstanceId,
    pub fault: Option<Fault>,
    pub started_at: Instant,
    /// When it first sent anything.
    pub answered_at: Option<Instant>,
    pub has_ended: bool,
    /// Whether its destination has stopped reading, which stops all that is inbound.
    pub is_stalled: bool,
    /// The service ends the session when it has had no input for this long.
    pub idle_timeout: Duration,
    number: u8,
    is_port: bool,
    last_input: Instant,
    expected: i64,
    sent: i64,
    unacknowledged: BTreeMap<i64, Bytes>,
    outgoing: VecDeque<Bytes>,
    decoder: smux::Decoder,
}

impl Agent {
    pub fn new(number: usize, request: &StartRequest, fault: Option<Fault>) -> Self {
        let mut parameters = request.parameters.iter();
        Self {
            instance: request.instance.clone(),
            fault,
            started_at: Instant::now(),
            answered_at: None,
            has_ended: false,
            is_stalled: false,
            idle_timeout: 20 * MINUTE,
            number: number.try_into().unwrap(),
            is_port: parameters.any(|(name, _)| *name == "portNumber"),
            last_input: Instant::now(),
            expected: 0,
            sent: 0,
            unacknowledged: BTreeMap::new(),
            outgoing: VecDeque::new(),
            decoder: smux::Decoder::default(),
        }
    }

    /// Takes a new socket, on which it answers or sends again what may have been lost.
    fn handle_connect(&mut self) {
        self.outgoing = self.unacknowledged.values().cloned().collect();
        if self.answered_at.is_some() || self.fault == Some(Fault::Silent) {
            return;
        }
        self.answered_at = Some(Instant::now());
        if !self.is_port {
            return self.send(PayloadType::DATA, "$ ".into());
        }
        let parameters =
            json!({"SessionType": "Port", "Properties": {"type": "LocalPortForwarding"}});
        let action = json!({"ActionType": "SessionType", "ActionParameters": parameters});
        let request = json!({"AgentVersion": "3.3.987.0", "RequestedClientActions": [action]});
        self.send(PayloadType::HANDSHAKE_REQUEST, request.to_string().into());
    }

    fn handle_frame(&mut self, input: Frame) {
        if input.message_type == MessageType::Acknowledge {
            let acknowledgement: Acknowledgement = serde_json::from_slice(&input.payload).unwrap();
            self.unacknowledged.remove(&acknowledgement.sequence);
            return;
        }
        if self.is_stalled || input.sequence > self.expected {
            return;
        }
        let receipt = json!({"AcknowledgedMessageSequenceNumber": input.sequence}).to_string();
        let receipt = frame(MessageType::Acknowledge, receipt.into());
        self.outgoing.push_back(receipt.encode());
        if input.sequence < self.expected {
            return;
        }
        self.expected += 1;
        self.last_input = Instant::now();
        match input.payload_type {
            PayloadType::HANDSHAKE_RESPONSE => {
                self.send(PayloadType::HANDSHAKE_COMPLETE, "{}".into());
            }
            PayloadType::DATA if self.is_port => self.handle_connections(input.payload),
            _ => {}
        }
    }

    /// Plays a destination that greets with the session's number, and then echoes.
    fn handle_connections(&mut self, mut bytes: Bytes) {
        while let Some(frame) = self.decoder.decode(&mut bytes).unwrap() {
            let reply = match frame {
                smux::Frame::Open(id) => smux::Frame::Data(id, vec![self.number].into()),
                other => other,
            };
            self.send(PayloadType::DATA, reply.encode());
        }
    }

    fn send(&mut self, payload_type: PayloadType, payload: Bytes) {
        let output = Frame {
            sequence: self.sent,
            payload_type,
            ..frame(MessageType::Output, payload)
        };
        self.unacknowledged.insert(self.sent, output.encode());
        self.outgoing.push_back(output.encode());
        self.sent += 1;
    }

    fn idle_deadline(&self) -> Instant {
        self.last_input + self.idle_timeout
    }
}

/// Serves one websocket of session `number`, until either side closes it.
pub(super) async fn serve(
    aws: Fake,
    number: usize,
    mut socket: WebSocket,
) -> tungstenite::Result<()> {
    let closes_at = Instant::now() + SOCKET_LIFE;
    let _opening = socket.next().await;
    // The agent waits for a second before a terminal's first output.
    let is_new_terminal = {
        let agent = aws.session(number);
        !agent.is_port && agent.answered_at.is_none()
    };
    if aws.state().flaps > 0 {
        aws.state().flaps -= 1;
        return close(socket, FLAP).await;
    }
    if is_new_terminal {
        sleep(SECOND).await;
    }
    aws.session(number).handle_connect();
    loop {
        let outgoing = std::mem::take(&mut aws.session(number).outgoing);
        for frame in outgoing {
            socket.send(Message::Binary(frame)).await?;
        }
        let idle_deadline = aws.session(number).idle_deadline();
        let message = tokio::select! {
            message = socket.next() => message,
            () = sleep_until(closes_at) => return close(socket, (1000, "Bye")).await,
            () = sleep_until(idle_deadline) => break,
        };
        if aws.state().flaps > 0 {
            return close(socket, FLAP).await;
        }
        match message.transpose()? {
            Some(Message::Binary(bytes)) => {
                let frame = Frame::decode(&bytes).unwrap();
                aws.session(number).handle_frame(frame);
            }
            Some(_) => {}
            None => return Ok(()),
        }
    }
    aws.session(number).has_ended = true;
    let reason = json!({"Output": "Your session timed out due to inactivity"}).to_string();
    let notice = frame(MessageType::ChannelClosed, reason.into());
    socket.send(Message::Binary(notice.encode())).await
}

async fn close(mut socket: WebSocket, (code, reason): (u16, &str)) -> tungstenite::Result<()> {
    let frame = CloseFrame {
        code: code.into(),
        reason: reason.into(),
    };
    socket.close(Some(frame)).await
}

fn frame(message_type: MessageType, payload: Bytes) -> Frame {
    Frame {
        message_type,
        created_ms: 1,
        sequence: 0,
        flags: 0,
        #[expect(clippy::default_trait_access, reason = "uuid is no dependency here")]
        id: Default::default(),
        payload_type: PayloadType::NONE,
        payload,
    }
}
