//! Session Manager's data channel as a state machine: frames, ordered delivery, the handshake, KMS
//! encryption and the smux framing of port sessions.
//!
//! Start at [`Channel`]. This crate must never own a socket, a clock or an AWS client: it is handed
//! bytes and the time, and hands back bytes, events and a deadline. It is internal to adit and
//! offers no stable interface.

mod channel;
pub mod cipher;
mod delivery_check;
pub mod frame;
pub mod handshake;
mod inbox;
mod outbox;
pub mod smux;

pub use channel::{Channel, ChannelError, Event, Statistics, Transmit};
pub use handshake::{Established, KeyRequest, PortMode};
pub use outbox::MAX_PAYLOAD;
