//! smux version 1, in which a port session carries many connections.
//!
//! A frame is a version byte, a command byte, a little-endian `u16` length and `u32` stream id, and
//! a body. Frames and the session's messages have unrelated boundaries.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// The number of bytes before the body of a frame.
pub const HEADER_LENGTH: usize = 8;
const VERSION: u8 = 1;

/// One smux frame. The number is the id of its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Opens a stream, which makes the agent dial the destination.
    Open(u32),
    /// Ends both directions: the agent knows no half-close.
    Close(u32),
    /// Bytes of a stream. [`Decoder`] gives each part of a body as it arrives. A body to send has
    /// at most 65,535 bytes.
    Data(u32, Bytes),
    /// Shows that the sender is alive.
    Keepalive,
}

impl Frame {
    /// Returns the frame's bytes.
    pub fn encode(&self) -> Bytes {
        let (command, stream, body): (u8, u32, &[u8]) = match self {
            Self::Open(stream) => (0, *stream, &[]),
            Self::Close(stream) => (1, *stream, &[]),
            Self::Data(stream, body) => (2, *stream, body),
            Self::Keepalive => (3, 0, &[]),
        };
        let mut bytes = BytesMut::with_capacity(HEADER_LENGTH + body.len());
        bytes.put_slice(&[VERSION, command]);
        bytes.put_u16_le(
            body.len()
                .try_into()
                .expect("senders keep to the stated size"),
        );
        bytes.put_u32_le(stream);
        bytes.put_slice(body);
        bytes.freeze()
    }
}

/// Reads frames from a byte stream that is cut anywhere. It holds at most a header, whatever the
/// peer sends.
#[derive(Debug, Default)]
pub struct Decoder {
    header: Vec<u8>,
    stream: u32,
    body_left: usize,
}

impl Decoder {
    /// Takes the next frame off `input`. `None` once that is used up.
    pub fn decode(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Malformed> {
        while !input.is_empty() {
            if self.body_left > 0 {
                let part = input.split_to(self.body_left.min(input.len()));
                self.body_left -= part.len();
                return Ok(Some(Frame::Data(self.stream, part)));
            }
            let wanted = (HEADER_LENGTH - self.header.len()).min(input.len());
            self.header.extend_from_slice(&input.split_to(wanted));
            if self.header.len() < HEADER_LENGTH {
                break;
            }
            let mut header = &self.header[..];
            let (version, command) = (header.get_u8(), header.get_u8());
            let (length, stream) = (header.get_u16_le(), header.get_u32_le());
            self.header.clear();
            match (version, command, length) {
                (VERSION, 0, 0) => return Ok(Some(Frame::Open(stream))),
                (VERSION, 1, 0) => return Ok(Some(Frame::Close(stream))),
                (VERSION, 2, _) => (self.stream, self.body_left) = (stream, length.into()),
                (VERSION, 3, 0) => return Ok(Some(Frame::Keepalive)),
                _ => {
                    return Err(Malformed {
                        version,
                        command,
                        length,
                    });
                }
            }
        }
        Ok(None)
    }
}

/// A header that smux version 1 does not allow. The stream cannot be read past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an smux frame: version {version}, command {command}, length {length}")]
pub struct Malformed {
    version: u8,
    command: u8,
    length: u16,
}
