//! A channel and a model of the agent, joined by a bad network, on a pretend clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use adit_session::Event;
use adit_session::frame::{Frame, PayloadType};
use bytes::Bytes;
use proptest::prelude::*;

use crate::peer::*;

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
struct Weather {
    seed: u64,
    loss_percent: u8,
    duplicate_percent: u8,
    jitter_ms: u64,
    cut_every_ms: u64,
}

/// One direction.
struct Wire {
    weather: Weather,
    random: fastrand::Rng,
    in_flight: BTreeMap<(Instant, u64), Bytes>,
}

impl Wire {
    fn send(&mut self, message: &Bytes, now: Instant) {
        let copies = 1 + u8::from(self.random.u8(..100) < self.weather.duplicate_percent);
        for _ in 0..copies {
            if self.random.u8(..100) >= self.weather.loss_percent {
                let delay = Duration::from_millis(10 + self.random.u64(..=self.weather.jitter_ms));
                self.in_flight
                    .insert((now + delay, self.random.u64(..)), message.clone());
            }
        }
    }

    fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.keys().next().map(|(at, _)| *at)
    }

    fn receive(&mut self, now: Instant) -> Option<Bytes> {
        (self.next_arrival()? <= now).then(|| self.in_flight.pop_first().unwrap().1)
    }
}

/// Sends without a window, and resends only its oldest message, ten times a second.
#[derive(Default)]
struct Agent {
    version: &'static str,
    source: VecDeque<Bytes>,
    sent: i64,
    unacknowledged: BTreeMap<i64, Bytes>,
    expected: i64,
    early: BTreeMap<i64, Frame>,
    received: Vec<u8>,
}

impl Agent {
    fn send(&mut self, payload_type: PayloadType, payload: Bytes, wire: &mut Wire, now: Instant) {
        let message = output(self.sent, payload_type, payload);
        wire.send(&message, now);
        self.unacknowledged.insert(self.sent, message);
        self.sent += 1;
    }

    fn handle(&mut self, frame: Frame, wire: &mut Wire, now: Instant) {
        if let Some(sequence) = acknowledged(&frame) {
            self.unacknowledged.remove(&sequence);
            return;
        }
        if frame.sequence >= self.expected || self.version == NEW_AGENT {
            wire.send(&acknowledgement(frame.sequence), now);
        }
        self.early.insert(frame.sequence, frame);
        while let Some(frame) = self.early.remove(&self.expected) {
            self.expected += 1;
            if frame.payload_type == PayloadType::HANDSHAKE_RESPONSE {
                self.send(PayloadType::HANDSHAKE_COMPLETE, "{}".into(), wire, now);
                while let Some(piece) = self.source.pop_front() {
                    self.send(PayloadType::DATA, piece, wire, now);
                }
            } else if frame.payload_type == PayloadType::DATA {
                self.received.extend(frame.payload);
            }
        }
    }
}

fn exchange(version: &'static str, weather: Weather, up_length: usize, down_length: usize) {
    let mut random = fastrand::Rng::with_seed(weather.seed);
    let mut bytes = |length| {
        std::iter::repeat_with(|| random.u8(..))
            .take(length)
            .collect::<Vec<_>>()
    };
    let (upload, download) = (bytes(up_length), bytes(down_length));
    let mut wire = || Wire {
        weather,
        random: random.fork(),
        in_flight: BTreeMap::new(),
    };
    let (mut up, mut down) = (wire(), wire());

    let mut now = Instant::now();
    let mut channel = connected(now);
    channel.send_data(&upload);
    let source = download.chunks(1024).map(Bytes::copy_from_slice).collect();
    let mut agent = Agent {
        version,
        source,
        ..Agent::default()
    };
    agent.send(
        PayloadType::HANDSHAKE_REQUEST,
        handshake_request(version),
        &mut down,
        now,
    );

    let cut_every = Duration::from_millis(weather.cut_every_ms);
    let (mut next_tick, mut next_cut) = (now + TICK, now + cut_every);
    let mut received = Vec::new();
    for _ in 0..200_000 {
        if now >= next_cut {
            next_cut += cut_every;
            up.in_flight.clear();
            down.in_flight.clear();
            channel.handle_connect("token", now);
        }
        if now >= next_tick {
            next_tick += TICK;
            channel.handle_pong(now);
            if let Some(oldest) = agent.unacknowledged.values().next() {
                down.send(oldest, now);
            }
        }
        while let Some(message) = up.receive(now) {
            agent.handle(Frame::decode(&message).unwrap(), &mut down, now);
        }
        while let Some(message) = down.receive(now) {
            channel.handle_message(&message, now).unwrap();
        }
        channel.handle_timeout(now);
        for event in events(&mut channel) {
            match event {
                Event::Data(data) => received.extend(data),
                Event::Established(_) => assert!(received.is_empty()),
                other => panic!("{other:?}"),
            }
        }
        for frame in sent(&mut channel, now) {
            up.send(&frame.encode(), now);
        }
        if channel.is_flushed() && agent.unacknowledged.is_empty() {
            assert!(received == download && agent.received == upload);
            return;
        }
        let wake = [
            channel.poll_timeout(now),
            up.next_arrival(),
            down.next_arrival(),
            Some(next_tick),
            Some(next_cut),
        ];
        now = wake.into_iter().flatten().min().unwrap();
    }
    panic!("the exchange never finished");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_byte_arrives_once_and_in_order(
        seed: u64,
        loss_percent in 0..30_u8,
        duplicate_percent in 0..30_u8,
        jitter_ms in 0..80_u64,
        cut_every_ms in 250..5000_u64,
        up_length in 0..60_000_usize,
        down_length in 0..60_000_usize,
    ) {
        let weather = Weather { seed, loss_percent, duplicate_percent, jitter_ms, cut_every_ms };
        exchange(NEW_AGENT, weather, up_length, down_length);
    }

    #[test]
    fn every_byte_reaches_an_old_agent_once_and_in_order(
        seed: u64,
        loss_percent in 0..30_u8,
        duplicate_percent in 0..30_u8,
        jitter_ms in 0..80_u64,
        cut_every_ms in 2000..60_000_u64,
        up_length in 0..60_000_usize,
        down_length in 0..60_000_usize,
    ) {
        let weather = Weather { seed, loss_percent, duplicate_percent, jitter_ms, cut_every_ms };
        exchange(OLD_AGENT, weather, up_length, down_length);
    }
}

#[test]
fn an_upload_of_several_windows_survives_constant_cuts() {
    let weather = Weather {
        seed: 1,
        loss_percent: 5,
        duplicate_percent: 5,
        jitter_ms: 30,
        cut_every_ms: 300,
    };
    exchange(NEW_AGENT, weather, 2 << 20, 0);
}
