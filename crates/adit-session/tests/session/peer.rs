//! Frames as an agent makes them, and a channel that has been through the handshake.

use std::time::{Instant, SystemTime};

use adit_session::frame::{Acknowledgement, Frame, MessageType, PayloadType};
use adit_session::{Channel, Event, Transmit};
use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use uuid::Uuid;

/// An agent that acknowledges every duplicate.
pub const NEW_AGENT: &str = "3.2.1041.0";
/// An agent that is silent about a message that it has already handed on.
pub const OLD_AGENT: &str = "3.2.985.0";

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn frame(
    message_type: MessageType,
    sequence: i64,
    payload_type: PayloadType,
    payload: impl Into<Bytes>,
) -> Bytes {
    Frame {
        message_type,
        created_ms: 1,
        sequence,
        flags: 0,
        id: Uuid::nil(),
        payload_type,
        payload: payload.into(),
    }
    .encode()
}

pub fn output(sequence: i64, payload_type: PayloadType, payload: impl Into<Bytes>) -> Bytes {
    frame(MessageType::Output, sequence, payload_type, payload)
}

pub fn acknowledgement(sequence: i64) -> Bytes {
    let body = json!({"AcknowledgedMessageSequenceNumber": sequence}).to_string();
    frame(MessageType::Acknowledge, 0, PayloadType::NONE, body)
}

pub fn acknowledged(frame: &Frame) -> Option<i64> {
    (frame.message_type == MessageType::Acknowledge).then(|| {
        serde_json::from_slice::<Acknowledgement>(&frame.payload)
            .unwrap()
            .sequence
    })
}

pub fn handshake_request(version: &str) -> Bytes {
    let parameters = json!({"SessionType": "Port", "Properties": {"portNumber": "22"}});
    let action = json!({"ActionType": "SessionType", "ActionParameters": parameters});
    json!({"AgentVersion": version, "RequestedClientActions": [action]})
        .to_string()
        .into()
}

pub fn connected(now: Instant) -> Channel {
    let mut channel = Channel::new(now, SystemTime::UNIX_EPOCH, 1);
    channel.handle_connect("token", now);
    channel
}

/// A terminal session whose first output has come and been acknowledged.
pub fn open(now: Instant) -> Channel {
    let mut channel = connected(now);
    channel
        .handle_message(&output(0, PayloadType::DATA, "$ "), now)
        .unwrap();
    sent(&mut channel, now);
    events(&mut channel);
    channel
}

pub fn sent(channel: &mut Channel, now: Instant) -> Vec<Frame> {
    std::iter::from_fn(|| channel.poll_transmit(now))
        .filter_map(|transmit| match transmit {
            Transmit::Frame(bytes) => Some(Frame::decode(&bytes).unwrap()),
            Transmit::Ping => None,
        })
        .collect()
}

pub fn events(channel: &mut Channel) -> Vec<Event> {
    std::iter::from_fn(|| channel.poll_event()).collect()
}
