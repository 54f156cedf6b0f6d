//! One test for each habit of the agent and the service that a client has to allow for.

use std::time::{Duration, Instant};

use adit_session::frame::{Frame, MessageType, PayloadType};
use adit_session::{ChannelError, Event, Statistics, smux};
use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::peer::*;

const MS: Duration = Duration::from_millis(1);

#[test]
fn a_duplicate_is_acknowledged_and_not_delivered() {
    let now = Instant::now();
    let mut channel = open(now);
    channel
        .handle_message(&output(0, PayloadType::DATA, "$ "), now)
        .unwrap();
    assert_eq!(acknowledged(&sent(&mut channel, now)[0]), Some(0));
    assert_eq!(events(&mut channel), []);
}

#[test]
fn data_waits_for_the_end_of_the_handshake_and_is_resent_early() {
    let now = Instant::now();
    let mut channel = connected(now);
    channel.send_data(b"\n");
    channel
        .handle_message(
            &output(
                0,
                PayloadType::HANDSHAKE_REQUEST,
                handshake_request(NEW_AGENT),
            ),
            now,
        )
        .unwrap();
    let early: Vec<_> = sent(&mut channel, now)
        .iter()
        .map(|frame| frame.payload_type)
        .collect();
    assert_eq!(early, [PayloadType::NONE, PayloadType::HANDSHAKE_RESPONSE]);

    let now = now + 20 * MS;
    channel
        .handle_message(&output(1, PayloadType::HANDSHAKE_COMPLETE, "{}"), now)
        .unwrap();
    channel.handle_message(&acknowledgement(0), now).unwrap();
    let first = sent(&mut channel, now).pop().unwrap();
    assert_eq!(first.payload, "\n");
    assert_eq!(sent(&mut channel, now + 30 * MS), [first]);
}

#[test]
fn a_gap_at_the_close_is_lost_data() {
    let now = Instant::now();
    let closed = frame(
        MessageType::ChannelClosed,
        0,
        PayloadType::NONE,
        r#"{"Output":"idle"}"#,
    );
    for (sequence, end) in [
        (
            1,
            Event::Closed {
                reason: "idle".into(),
            },
        ),
        (2, Event::Failed(ChannelError::DataLost)),
    ] {
        let mut channel = open(now);
        channel
            .handle_message(&output(sequence, PayloadType::DATA, "x"), now)
            .unwrap();
        channel.handle_message(&closed, now).unwrap();
        assert_eq!(events(&mut channel).pop(), Some(end));
        assert_eq!(channel.poll_timeout(now), None);
    }
}

#[test]
fn uploads_stay_inside_the_proven_envelope() {
    let start = Instant::now();
    let mut channel = open(start);
    channel.send_data(&vec![0; 4 << 20]);
    let mut count = 0;
    for elapsed in 0..=1000 {
        let now = start + elapsed * MS;
        for frame in sent(&mut channel, now) {
            assert_eq!(frame.payload.len(), 1024);
            channel
                .handle_message(&acknowledgement(frame.sequence), now)
                .unwrap();
            count += 1;
        }
    }
    assert!((950..1000).contains(&count), "{count}");
}

#[test]
fn a_blocked_agent_is_sent_one_window_and_few_repeats_until_it_counts_as_dead() {
    let start = Instant::now();
    let mut channel = open(start);
    channel.send_data(&vec![0; 4 << 20]);
    let mut now = start;
    let mut count = 0;
    let mut probes = 0;
    while let Some(next) = channel.poll_timeout(now) {
        now = next;
        channel.handle_pong(now);
        channel.handle_timeout(now);
        for frame in sent(&mut channel, now) {
            match frame.payload_type {
                PayloadType::DATA => count += 1,
                _ => probes += 1,
            }
        }
    }
    assert!((512..600).contains(&count), "{count}");
    assert!(probes < 70, "{probes}");
    assert_eq!(
        events(&mut channel),
        [Event::Failed(ChannelError::AgentSilent)]
    );
    assert_eq!(now - start, Duration::from_mins(5));
}

#[test]
fn a_silent_socket_is_reported_unless_nobody_was_listening() {
    let start = Instant::now();
    let after = |seconds| start + Duration::from_secs(seconds);
    let mut channel = open(start);
    channel.handle_not_reading(after(100));
    channel.handle_timeout(after(129));
    assert_eq!(events(&mut channel), []);
    channel.handle_timeout(after(130));
    assert_eq!(events(&mut channel), [Event::SocketSilent]);
}

#[test]
fn what_piles_up_behind_a_gap_is_bounded() {
    let now = Instant::now();
    let mut channel = open(now);
    let megabyte = Bytes::from(vec![0; 1 << 20]);
    for sequence in 2..40 {
        channel
            .handle_message(&output(sequence, PayloadType::DATA, megabyte.clone()), now)
            .unwrap();
    }
    assert_eq!(sent(&mut channel, now).len(), 31);
    channel
        .handle_message(&output(1, PayloadType::DATA, megabyte), now)
        .unwrap();
    assert_eq!(events(&mut channel).len(), 32);
}

#[test]
fn the_payload_limit_decides_the_size_of_messages_and_of_the_queue() {
    let now = Instant::now();
    for (limit, size) in [(8192, 8192), (0, 64)] {
        let mut channel = open(now).with_max_payload(limit);
        channel.send_data(&vec![0; 2 * size - 1]);
        assert!(channel.has_room());
        channel.send_data(&[0; 2]);
        assert!(!channel.has_room());
        let frames = sent(&mut channel, now);
        let sizes: Vec<_> = frames.iter().map(|frame| frame.payload.len()).collect();
        assert_eq!(sizes, [size, size, 1]);
    }
}

#[test]
fn the_backlog_is_as_old_as_the_last_acknowledgement() {
    let start = Instant::now();
    let after = |milliseconds| start + milliseconds * MS;
    let mut channel = open(start);
    assert_eq!(channel.backlog_age(after(10)), Duration::ZERO);
    channel.send_data(&[0; 2048]);
    sent(&mut channel, after(10));
    assert_eq!(channel.backlog_age(after(50)), 40 * MS);
    for (sequence, at, age) in [(0, 60, 40), (0, 70, 40), (1, 80, 0)] {
        channel
            .handle_message(&acknowledgement(sequence), after(at))
            .unwrap();
        assert_eq!(channel.backlog_age(after(100)), age * MS);
    }
}

#[test]
fn statistics_count_each_message_once() {
    let start = Instant::now();
    let mut channel = open(start);
    channel.send_data(&[0; 3072]);
    sent(&mut channel, start);
    let now = start + 200 * MS;
    sent(&mut channel, now);
    for sequence in [0, 2, 2] {
        let message = output(sequence, PayloadType::DATA, "x");
        channel.handle_message(&message, now).unwrap();
    }
    for sequence in [1, 1, 7] {
        channel
            .handle_message(&acknowledgement(sequence), now)
            .unwrap();
    }
    let expected = Statistics {
        sent: 3,
        resent: 1,
        received: 2,
        acknowledged: 1,
    };
    assert_eq!(channel.statistics(), expected);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_frame_never_delivers_other_bytes(place in 0..130_usize, byte: u8, length in 0..200_usize) {
        let now = Instant::now();
        let mut bytes = output(1, PayloadType::DATA, "0123456789").to_vec();
        bytes[place] = byte;
        bytes.truncate(length);
        let mut channel = open(now);
        let _ = channel.handle_message(&bytes.into(), now);
        for event in events(&mut channel) {
            if let Event::Data(data) = event {
                prop_assert!(data.is_empty() || data == "0123456789");
            }
        }
    }

    #[test]
    fn any_payload_of_any_type_is_acknowledged(kind in 0..14_u32, payload in vec(any::<u8>(), 0..40)) {
        let now = Instant::now();
        let mut channel = connected(now);
        let message = output(0, PayloadType(kind), payload.clone());
        prop_assert_eq!(Frame::decode(&message).unwrap().payload, payload);
        channel.handle_message(&message, now).unwrap();
        prop_assert_eq!(acknowledged(&sent(&mut channel, now)[0]), Some(0));
    }

    #[test]
    fn smux_reads_alike_however_it_is_cut(bodies in vec(vec(any::<u8>(), 1..50), 1..8), cut in 1..70_usize) {
        let mut frames = vec![smux::Frame::Open(3), smux::Frame::Keepalive];
        frames.extend(bodies.iter().map(|body| smux::Frame::Data(3, body.clone().into())));
        frames.push(smux::Frame::Close(3));
        let wire: Vec<u8> = frames.iter().flat_map(smux::Frame::encode).collect();

        let (mut decoder, mut data, mut others) = (smux::Decoder::default(), Vec::new(), Vec::new());
        for piece in wire.chunks(cut) {
            let mut piece = Bytes::copy_from_slice(piece);
            while let Some(frame) = decoder.decode(&mut piece).unwrap() {
                match frame {
                    smux::Frame::Data(3, part) => data.extend(part),
                    other => others.push(other),
                }
            }
        }
        prop_assert_eq!(data, bodies.concat());
        prop_assert_eq!(others, [smux::Frame::Open(3), smux::Frame::Keepalive, smux::Frame::Close(3)]);
    }
}
