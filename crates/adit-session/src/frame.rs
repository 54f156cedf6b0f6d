//! One binary websocket message.
//!
//! | Offset | Size | Field, big-endian |
//! |---|---|---|
//! | 0 | 4 | header length: the offset of the payload length |
//! | 4 | 32 | message type, padded with spaces or NULs |
//! | 36 | 4 | schema version |
//! | 40 | 8 | creation time in Unix milliseconds |
//! | 48 | 8 | sequence number |
//! | 56 | 8 | flags |
//! | 64 | 16 | message id, second half first |
//! | 80 | 32 | SHA-256 of the payload |
//! | 112 | 4 | payload type, absent when the header length is 112 |
//! | 116 | 4 | payload length |

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const HEADER_LENGTH: usize = 116;
/// The service's own frames may leave out the payload type.
const SHORT_HEADER_LENGTH: usize = 112;
const TYPE_LENGTH: usize = 32;

/// One message of the data channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// What kind of message this is.
    pub message_type: MessageType,
    /// When the message was made, in Unix milliseconds.
    pub created_ms: u64,
    /// The place of stream data in its direction, counted from 0.
    pub sequence: i64,
    /// SYN (1) and FIN (2), which no reader looks at.
    pub flags: u64,
    /// The message's id, which a resend keeps.
    pub id: Uuid,
    /// What the payload of stream data holds.
    pub payload_type: PayloadType,
    /// The payload as it is sent, which may be encrypted.
    pub payload: Bytes,
}

impl Frame {
    /// Reads a websocket message, and checks the digest of stream data.
    pub fn decode(message: &Bytes) -> Result<Self, FrameError> {
        let too_short = FrameError::TooShort(message.len());
        let mut header = message.get(..SHORT_HEADER_LENGTH).ok_or(too_short)?;
        let header_length = header.get_u32() as usize;
        let message_type = MessageType::parse(&header[..TYPE_LENGTH]);
        header.advance(TYPE_LENGTH + 4);
        let created_ms = header.get_u64();
        let sequence = header.get_i64();
        let flags = header.get_u64();
        let low = header.get_u64();
        let high = header.get_u64();
        let stated_digest = header;

        if header_length < SHORT_HEADER_LENGTH || header_length > message.len() - 4 {
            return Err(FrameError::HeaderLength(header_length));
        }
        let payload_type = match &message[SHORT_HEADER_LENGTH..header_length] {
            [a, b, c, d, ..] => PayloadType(u32::from_be_bytes([*a, *b, *c, *d])),
            _ => PayloadType::NONE,
        };
        // Like the official readers, this takes the rest of the message whatever the length says.
        let payload = message.slice(header_length + 4..);
        // The service's own frames have been seen with any digest.
        if message_type.is_sequenced()
            && !payload.is_empty()
            && digest(&SHA256, &payload).as_ref() != stated_digest
        {
            return Err(FrameError::Digest(sequence));
        }
        Ok(Self {
            message_type,
            created_ms,
            sequence,
            flags,
            id: Uuid::from_u64_pair(high, low),
            payload_type,
            payload,
        })
    }

    /// Returns the frame as a websocket message.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "payloads are far below 4 GiB"
    )]
    pub fn encode(&self) -> Bytes {
        let mut bytes = BytesMut::with_capacity(HEADER_LENGTH + 4 + self.payload.len());
        let name = self.message_type.name();
        let (high, low) = self.id.as_u64_pair();
        bytes.put_u32(HEADER_LENGTH as u32);
        bytes.put_slice(name.as_bytes());
        bytes.put_bytes(b' ', TYPE_LENGTH - name.len());
        bytes.put_u32(1);
        bytes.put_u64(self.created_ms);
        bytes.put_i64(self.sequence);
        bytes.put_u64(self.flags);
        bytes.put_u64(low);
        bytes.put_u64(high);
        bytes.put_slice(digest(&SHA256, &self.payload).as_ref());
        bytes.put_u32(self.payload_type.0);
        bytes.put_u32(self.payload.len() as u32);
        bytes.put_slice(&self.payload);
        bytes.freeze()
    }
}

/// Why a websocket message is not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The message has only this many bytes.
    #[error("a frame of {0} bytes is shorter than its header")]
    TooShort(usize),
    /// The stated length of the header does not fit the message.
    #[error("a frame states a header of {0} bytes")]
    HeaderLength(usize),
    /// The payload of the message with this sequence number is damaged.
    #[error("message {0} does not match its digest")]
    Digest(i64),
}

/// The kind of a [`Frame`]. Only `Input` and `Output` are sequenced and acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageType {
    /// Stream data from the client.
    Input,
    /// Stream data from the agent.
    Output,
    /// An [`Acknowledgement`], in either direction.
    Acknowledge,
    /// The service's notice that the session has ended.
    ChannelClosed,
    /// The service's notice that the other end is away.
    PausePublication,
    /// The service's notice that the other end is there.
    StartPublication,
    /// The agent's report to the service.
    AgentSessionState,
    /// Any other kind, which readers skip.
    Unknown,
}

impl MessageType {
    /// Returns the name that the header carries.
    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input_stream_data",
            Self::Output => "output_stream_data",
            Self::Acknowledge => "acknowledge",
            Self::ChannelClosed => "channel_closed",
            Self::PausePublication => "pause_publication",
            Self::StartPublication => "start_publication",
            Self::AgentSessionState => "agent_session_state",
            Self::Unknown => "",
        }
    }

    fn parse(field: &[u8]) -> Self {
        let name = str::from_utf8(field)
            .unwrap_or_default()
            .trim_matches([' ', '\0']);
        [
            Self::Output,
            Self::Acknowledge,
            Self::Input,
            Self::ChannelClosed,
            Self::PausePublication,
            Self::StartPublication,
            Self::AgentSessionState,
        ]
        .into_iter()
        .find(|known| known.name() == name)
        .unwrap_or(Self::Unknown)
    }

    fn is_sequenced(self) -> bool {
        matches!(self, Self::Input | Self::Output)
    }
}

/// What the payload of stream data holds. It is not an enum, because a newer agent may send other
/// types, which still take a sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PayloadType(pub u32);

impl PayloadType {
    /// The type in frames that are not stream data.
    pub const NONE: Self = Self(0);
    /// Bytes of a port, a terminal or standard output.
    pub const DATA: Self = Self(1);
    /// A terminal's size.
    pub const SIZE: Self = Self(3);
    /// A type that the agent acknowledges and ignores, which makes it fit for a probe.
    pub const PARAMETER: Self = Self(4);
    /// What the agent wants of the client.
    pub const HANDSHAKE_REQUEST: Self = Self(5);
    /// The client's answer to the handshake request.
    pub const HANDSHAKE_RESPONSE: Self = Self(6);
    /// The agent's notice that data may flow.
    pub const HANDSHAKE_COMPLETE: Self = Self(7);
    /// The agent's test of the data key.
    pub const CHALLENGE_REQUEST: Self = Self(8);
    /// The client's answer to that test.
    pub const CHALLENGE_RESPONSE: Self = Self(9);
    /// A [`Flag`].
    pub const FLAG: Self = Self(10);
    /// Bytes of a command's standard error.
    pub const STDERR: Self = Self(11);
    /// A command's exit code, as text.
    pub const EXIT_CODE: Self = Self(12);
}

/// The payload of [`PayloadType::FLAG`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// The client asks the agent to end a port session.
    TerminateSession = 2,
    /// The agent could not reach the destination.
    ConnectToPortError = 3,
}

impl Flag {
    /// Returns the flag as a payload.
    pub fn bytes(self) -> [u8; 4] {
        (self as u32).to_be_bytes()
    }
}

/// The payload of [`MessageType::Acknowledge`]. It stands for one message, never for those before.
#[derive(Debug, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// The name of the acknowledged message's type.
    #[serde(rename = "AcknowledgedMessageType", default)]
    pub message_type: String,
    /// The acknowledged message's id.
    #[serde(rename = "AcknowledgedMessageId", default)]
    pub id: String,
    /// The acknowledged message's sequence number, which alone identifies it.
    #[serde(rename = "AcknowledgedMessageSequenceNumber")]
    pub sequence: i64,
    /// A field that both sides set to true.
    #[serde(rename = "IsSequentialMessage", default)]
    pub is_sequential: bool,
}
