//! The client's messages: paced, kept until acknowledged, and resent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::delivery_check::DeliveryCheck;

/// The default size limit of a message's payload. At under 1,000 messages a second, it is the only
/// size that is proven on AWS.
pub const MAX_PAYLOAD: usize = 1024;
const SPACING: Duration = Duration::from_micros(1030);
/// Timers fire late, so this much lost time may be made up for.
const CATCH_UP: Duration = Duration::from_millis(10);
/// The agent acknowledges after writing to the destination, so this is also flow control.
const WINDOW: usize = 512;
const FIRST_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the oldest message is resent in vain before a [`DeliveryCheck`] starts.
const RESENDS_BEFORE_CHECK: u32 = 3;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    next: i64,
    unacknowledged: BTreeMap<i64, Sent>,
    round_trip: Option<RoundTrip>,
    /// When the most recently sent of the acknowledged messages left.
    newest_arrival: Option<Instant>,
    next_slot: Option<Instant>,
    waiting_since: Option<Instant>,
    /// The first message after the handshake, which is often dropped because the port or terminal
    /// is not ready yet.
    first_data: Option<i64>,
    /// Present once the session is open, unless the agent is known to acknowledge duplicates.
    check: Option<DeliveryCheck>,
    resent: u64,
    acknowledged: u64,
}

#[derive(Debug)]
struct Sent {
    frame: Bytes,
    /// `None` after the socket that carried it was lost.
    at: Option<Instant>,
    resends: u32,
    is_probe: bool,
}

impl Outbox {
    pub fn mark_first_data(&mut self) {
        self.first_data = Some(self.next);
    }

    /// Allows probes, for an agent that may not acknowledge duplicates.
    pub fn enable_delivery_check(&mut self) {
        self.check = Some(DeliveryCheck::default());
    }

    pub fn sent(&self) -> u64 {
        self.next.unsigned_abs()
    }

    pub fn resent(&self) -> u64 {
        self.resent
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    /// Returns the number and the frame of the oldest message that is not acknowledged.
    pub fn oldest(&self) -> Option<(i64, &Bytes)> {
        let (sequence, sent) = self.unacknowledged.first_key_value()?;
        Some((*sequence, &sent.frame))
    }

    /// Since when an acknowledgement has been due without any arriving.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    pub fn restart_wait(&mut self, now: Instant) {
        self.waiting_since = (!self.is_empty()).then_some(now);
    }

    pub fn handle_acknowledgement(&mut self, sequence: i64, now: Instant) {
        let Some(sent) = self.unacknowledged.remove(&sequence) else {
            if let Some(check) = &mut self.check {
                check.handle_repeated_acknowledgement(sequence);
            }
            return;
        };
        self.acknowledged += 1;
        // Nothing tells which copy of a resent message is meant.
        if let (Some(at), 0) = (sent.at, sent.resends) {
            self.newest_arrival = self.newest_arrival.max(Some(at));
            self.round_trip = Some(RoundTrip::updated(self.round_trip, now - at));
        }
        // A probe is no progress, or an agent that refuses one message for ever would never count
        // as dead.
        if !sent.is_probe || self.is_empty() {
            self.restart_wait(now);
        }
        let Some(check) = &mut self.check else {
            return;
        };
        if self.unacknowledged.is_empty() {
            check.cancel();
        } else if sent.is_probe
            && let Some(delivered_before) = check.handle_probe_acknowledged(sequence, sent.frame)
        {
            self.unacknowledged = self.unacknowledged.split_off(&delivered_before);
            self.restart_wait(now);
        }
    }

    pub fn handle_reconnect(&mut self, now: Instant) {
        for sent in self.unacknowledged.values_mut() {
            sent.at = None;
            sent.resends = 0;
        }
        // Copies that were lost with the socket must not count as ignored.
        if let Some(check) = &mut self.check {
            check.cancel();
        }
        self.restart_wait(now);
    }

    pub fn poll_resend(&mut self, now: Instant) -> Option<Bytes> {
        if !self.has_slot(now) {
            return None;
        }
        let frame = match &mut self.check {
            // The check goes first, since a whole window of resends could hold it up.
            Some(check) if check.wants_probe() => check.poll_copy()?,
            _ => self.next_overdue(now)?,
        };
        self.take_slot(now);
        self.resent += 1;
        Some(frame)
    }

    fn next_overdue(&mut self, now: Instant) -> Option<Bytes> {
        let (sequence, _) = self.resend_times(now).find(|(_, due)| *due <= now)?;
        let is_oldest = self.unacknowledged.keys().next() == Some(&sequence);
        let sent = self.unacknowledged.get_mut(&sequence)?;
        sent.at = Some(now);
        sent.resends += 1;
        if is_oldest
            && sent.resends >= RESENDS_BEFORE_CHECK
            && let Some(check) = &mut self.check
        {
            check.handle_stall(self.next);
        }
        Some(sent.frame.clone())
    }

    /// Whether the next new message must be a probe.
    pub fn wants_probe(&self) -> bool {
        self.check.as_ref().is_some_and(DeliveryCheck::wants_probe)
    }

    /// The sequence number for a new message, if the pace and the window allow one now.
    pub fn vacancy(&self, now: Instant) -> Option<i64> {
        // A probe ignores the window, which lost acknowledgements may have filled.
        let may_send = self.has_window() || self.wants_probe();
        (may_send && self.has_slot(now)).then_some(self.next)
    }

    /// Keeps a new message until it is acknowledged. It is a probe if one was wanted.
    pub fn record(&mut self, frame: Bytes, now: Instant) {
        self.take_slot(now);
        let is_probe = self.wants_probe();
        if is_probe && let Some(check) = &mut self.check {
            check.handle_probe_sent(self.next);
        }
        self.unacknowledged.insert(
            self.next,
            Sent {
                frame,
                at: Some(now),
                resends: 0,
                is_probe,
            },
        );
        self.waiting_since.get_or_insert(now);
        self.next += 1;
    }

    pub fn next_transmit(&self, has_new: bool, now: Instant) -> Option<Instant> {
        let wanted = if self.wants_probe() || (has_new && self.has_window()) {
            now
        } else {
            self.resend_times(now).map(|(_, due)| due).min()?
        };
        Some(self.next_slot.map_or(wanted, |slot| slot.max(wanted)))
    }

    /// Silence alone resends only the oldest message, since a blocked destination looks the same.
    fn resend_times(&self, now: Instant) -> impl Iterator<Item = (i64, Instant)> {
        let timeout = self.round_trip.map_or(FIRST_TIMEOUT, RoundTrip::timeout);
        let soon = self
            .round_trip
            .map_or(FIRST_TIMEOUT, RoundTrip::barely_late);
        let messages = self.unacknowledged.iter().enumerate();
        messages.filter_map(move |(place, (&sequence, sent))| {
            let Some(at) = sent.at else {
                return Some((sequence, now));
            };
            let wait = if self.newest_arrival > Some(at) || self.first_data == Some(sequence) {
                soon
            } else if place == 0 {
                timeout
            } else {
                return None;
            };
            Some((
                sequence,
                at + (wait * (1 << sent.resends.min(10))).min(MAX_TIMEOUT),
            ))
        })
    }

    fn has_window(&self) -> bool {
        self.unacknowledged.len() < WINDOW
    }

    fn has_slot(&self, now: Instant) -> bool {
        self.next_slot.is_none_or(|slot| slot <= now)
    }

    fn take_slot(&mut self, now: Instant) {
        let earliest = now.checked_sub(CATCH_UP).unwrap_or(now);
        self.next_slot = Some(self.next_slot.map_or(earliest, |slot| slot.max(earliest)) + SPACING);
    }
}

/// Smoothed as in RFC 6298.
#[derive(Clone, Copy, Debug)]
struct RoundTrip {
    mean: Duration,
    variation: Duration,
}

impl RoundTrip {
    fn updated(before: Option<Self>, sample: Duration) -> Self {
        match before {
            None => Self {
                mean: sample,
                variation: sample / 2,
            },
            Some(Self { mean, variation }) => Self {
                mean: (mean * 7 + sample) / 8,
                variation: (variation * 3 + mean.abs_diff(sample)) / 4,
            },
        }
    }

    fn timeout(self) -> Duration {
        self.mean + (self.variation * 4).max(Duration::from_millis(20))
    }

    fn barely_late(self) -> Duration {
        self.mean + self.mean / 8 + Duration::from_millis(3)
    }
}
