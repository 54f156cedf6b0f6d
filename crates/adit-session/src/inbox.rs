//! The agent's messages, put in order and acknowledged.

use std::collections::{BTreeMap, VecDeque};

use uuid::Uuid;

use crate::frame::Frame;

/// The agent has no send window and repairs ten losses a second, so much can pile up behind a gap.
/// What does not fit is left unacknowledged, and comes again.
const MAX_HELD_BYTES: usize = 32 << 20;
/// What a held message costs besides its payload.
const HELD_OVERHEAD: usize = 256;
const MAX_OWED: usize = 16_384;
/// More than the agent sends in the time that a message takes to reach it.
const REMEMBERED: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    next: i64,
    held: BTreeMap<i64, Frame>,
    held_bytes: usize,
    owed: VecDeque<Receipt>,
    recently_sent: VecDeque<Receipt>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub sequence: i64,
    pub id: Uuid,
}

impl Inbox {
    pub fn handle(&mut self, frame: Frame) {
        let receipt = Receipt {
            sequence: frame.sequence,
            id: frame.id,
        };
        if frame.sequence >= self.next && !self.held.contains_key(&frame.sequence) {
            if frame.sequence > self.next && self.held_bytes + cost(&frame) > MAX_HELD_BYTES {
                return;
            }
            self.held_bytes += cost(&frame);
            self.held.insert(frame.sequence, frame);
        }
        // Duplicates too: the agent resends only its oldest message, so one lost acknowledgement
        // would block every later repair.
        if self.owed.len() < MAX_OWED {
            self.owed.push_back(receipt);
        }
    }

    /// The last acknowledgements probably died with the socket. Each would cost the agent one of
    /// its ten resends a second, which the messages that were really lost need.
    pub fn handle_reconnect(&mut self) {
        for receipt in self.recently_sent.drain(..).rev() {
            self.owed.push_front(receipt);
        }
    }

    pub fn poll_frame(&mut self) -> Option<Frame> {
        let frame = self.held.remove(&self.next)?;
        self.held_bytes -= cost(&frame);
        self.next += 1;
        Some(frame)
    }

    pub fn poll_receipt(&mut self) -> Option<Receipt> {
        let receipt = self.owed.pop_front()?;
        if self.recently_sent.len() == REMEMBERED {
            self.recently_sent.pop_front();
        }
        self.recently_sent.push_back(receipt);
        Some(receipt)
    }

    /// How many different messages have arrived, in order or not.
    pub fn received(&self) -> u64 {
        self.next.unsigned_abs() + self.held.len() as u64
    }

    /// Whether a later message has come and an earlier one has not.
    pub fn has_gap(&self) -> bool {
        !self.held.is_empty()
    }
}

fn cost(frame: &Frame) -> usize {
    frame.payload.len() + HELD_OVERHEAD
}
