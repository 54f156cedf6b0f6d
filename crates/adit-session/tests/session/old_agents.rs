//! Agents before 3.2.1041.0, which never repeat an acknowledgement that was lost.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use adit_session::frame::{Frame, MessageType, PayloadType};
use adit_session::{Channel, ChannelError, Event};

use crate::peer::*;

const ROUND_TRIP: Duration = Duration::from_millis(20);
const SECOND: Duration = Duration::from_secs(1);

/// A channel and the receiving half of an old agent, on a pretend clock.
struct Link {
    channel: Channel,
    now: Instant,
    expected: i64,
    early: BTreeMap<i64, Frame>,
    /// What the agent has written to its destination.
    delivered: Vec<u8>,
    /// The messages that were neither data nor part of the handshake.
    probes: usize,
    loses_acknowledgements: bool,
    /// The agent's port or terminal is not ready, so it passes over the message that is next.
    refuses_input: bool,
}

impl Link {
    /// A port session, whose handshake tells the agent's version.
    fn port(version: &str) -> Self {
        let now = Instant::now();
        let mut link = Self::new(connected(now), now);
        let request = handshake_request(version);
        let request = output(0, PayloadType::HANDSHAKE_REQUEST, request);
        link.channel.handle_message(&request, now).unwrap();
        link.run(SECOND);
        let complete = output(1, PayloadType::HANDSHAKE_COMPLETE, "{}");
        link.channel.handle_message(&complete, link.now).unwrap();
        events(&mut link.channel);
        link
    }

    /// A terminal session, which has no handshake and so no known version.
    fn terminal() -> Self {
        let now = Instant::now();
        Self::new(open(now), now)
    }

    fn new(channel: Channel, now: Instant) -> Self {
        Self {
            channel,
            now,
            expected: 0,
            early: BTreeMap::new(),
            delivered: Vec::new(),
            probes: 0,
            loses_acknowledgements: false,
            refuses_input: false,
        }
    }

    /// Sends `data`, and loses its acknowledgements with the socket.
    fn send_and_cut(&mut self, data: &[u8]) {
        self.channel.send_data(data);
        self.loses_acknowledgements = true;
        self.run(2 * SECOND);
        self.loses_acknowledgements = false;
        self.channel.handle_connect("token", self.now);
    }

    fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            let frames = sent(&mut self.channel, self.now);
            self.now += ROUND_TRIP;
            for frame in frames {
                let sequence = frame.sequence;
                if self.receive(frame) && !self.loses_acknowledgements {
                    let message = acknowledgement(sequence);
                    self.channel.handle_message(&message, self.now).unwrap();
                }
            }
            self.channel.handle_pong(self.now);
            self.channel.handle_timeout(self.now);
        }
    }

    /// Returns whether the agent acknowledges the frame.
    fn receive(&mut self, frame: Frame) -> bool {
        if frame.message_type != MessageType::Input || frame.sequence < self.expected {
            return false;
        }
        if frame.sequence == self.expected && self.refuses_input {
            return false;
        }
        self.early.insert(frame.sequence, frame);
        while let Some(frame) = self.early.remove(&self.expected) {
            self.expected += 1;
            match frame.payload_type {
                PayloadType::DATA => self.delivered.extend(frame.payload),
                PayloadType::HANDSHAKE_RESPONSE => {}
                _ => self.probes += 1,
            }
        }
        true
    }
}

#[test]
fn an_idle_session_outlives_a_lost_acknowledgement() {
    for mut link in [Link::port(OLD_AGENT), Link::terminal()] {
        link.send_and_cut(b"hello");
        link.run(3 * SECOND);
        let was_flushed = link.channel.is_flushed();
        link.run(600 * SECOND);
        assert_eq!(events(&mut link.channel), []);
        assert!(was_flushed);
        assert_eq!(link.delivered, b"hello");
        assert!(link.probes < 10, "{}", link.probes);
    }
}

#[test]
fn an_upload_goes_on_after_a_whole_window_of_acknowledgements_was_lost() {
    let upload: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
    let mut link = Link::port(OLD_AGENT);
    link.send_and_cut(&upload);
    assert!((500 << 10..=512 << 10).contains(&link.delivered.len()));
    link.run(5 * SECOND);
    assert!(link.channel.is_flushed());
    assert!(link.delivered == upload);
}

#[test]
fn a_message_that_the_agent_was_not_ready_for_is_not_taken_as_delivered() {
    for mut link in [Link::port(OLD_AGENT), Link::terminal()] {
        link.refuses_input = true;
        for byte in 0..60 {
            link.channel.send_data(&[byte]);
            link.run(SECOND);
            assert!(!link.channel.is_flushed());
        }
        link.refuses_input = false;
        link.run(6 * SECOND);
        assert!(link.channel.is_flushed());
        assert_eq!(link.delivered, (0..60).collect::<Vec<u8>>());
    }
}

#[test]
fn an_agent_that_acknowledges_only_probes_counts_as_dead() {
    let mut link = Link::port(OLD_AGENT);
    link.refuses_input = true;
    link.channel.send_data(b"hello");
    link.run(301 * SECOND);
    assert_eq!(
        events(&mut link.channel),
        [Event::Failed(ChannelError::AgentSilent)]
    );
}

#[test]
fn an_agent_that_is_known_to_be_new_is_sent_no_probe() {
    let mut link = Link::port(NEW_AGENT);
    link.send_and_cut(b"hello");
    link.run(60 * SECOND);
    assert_eq!(link.delivered, b"hello");
    assert_eq!(link.probes, 0);
}
