#![no_main]

use std::time::{Instant, SystemTime};

use adit_session::Channel;
use adit_session::frame::{Frame, MessageType, PayloadType};

libfuzzer_sys::fuzz_target!(|messages: Vec<(u8, i8, Vec<u8>)>| {
    let now = Instant::now();
    let mut channel = Channel::new(now, SystemTime::UNIX_EPOCH, 1);
    for (kind, sequence, bytes) in messages {
        // Raw bytes never guess a digest, so most are wrapped in a valid frame.
        let message_type = [
            MessageType::Output,
            MessageType::Acknowledge,
            MessageType::ChannelClosed,
        ]
        .get(usize::from(kind >> 6));
        let message = match message_type {
            Some(&message_type) => Frame {
                message_type,
                created_ms: 1,
                sequence: sequence.into(),
                flags: 0,
                id: Default::default(),
                payload_type: PayloadType(u32::from(kind & 15)),
                payload: bytes.into(),
            }
            .encode(),
            None => bytes.into(),
        };
        let _ = channel.handle_message(&message, now);
        channel.handle_data_key(&[0; 64], b"blob");
        while channel.poll_event().is_some() || channel.poll_transmit(now).is_some() {}
    }
});
