//! Finds out whether an old agent has handed on messages whose acknowledgements were lost.
//!
//! An agent before 3.2.1041.0 is silent about a message that it has already handed on. It is just
//! as silent about the next message while its port or terminal is not ready, and it acknowledges
//! later ones all the same. So silence about a resend proves nothing, however often it is overtaken.
//!
//! A message that the agent *has* acknowledged tells the two apart. While it waits behind a gap,
//! the agent acknowledges every copy of it again. Once it has been handed on, and so have all
//! before it, the agent ignores the copies. The check therefore goes like this:
//!
//! 1. Send a probe, which is a sequenced message that the agent's handlers ignore. Once it is
//!    acknowledged, it is the *witness*.
//! 2. Send copies of the witness, and then a new probe, whose acknowledgement ends the round.
//! 3. If a copy is acknowledged, there is a gap or the agent is a new one. Resending mends both.
//! 4. If no copy is acknowledged in several rounds, all before the witness has been delivered.

use bytes::Bytes;

/// A copy that is lost looks like one that is ignored. A wrong verdict needs the loss of every copy
/// in every round, while the probes between them get through.
const COPIES_PER_ROUND: u32 = 8;
const ROUNDS: u32 = 3;

/// The state of the check. At most one runs at a time.
#[derive(Debug, Default)]
pub(crate) struct DeliveryCheck {
    step: Step,
    wants_probe: bool,
}

impl DeliveryCheck {
    /// Starts the check, or asks for another probe in case the last one got no answer. `next` is
    /// the sequence number of the next new message.
    pub fn handle_stall(&mut self, next: i64) {
        if matches!(self.step, Step::Idle) {
            self.step = Step::AwaitingWitness { first_probe: next };
        }
        self.wants_probe = true;
    }

    /// Takes the first acknowledgement of a probe. Returns a sequence number once the check has
    /// shown that all messages before it were delivered.
    pub fn handle_probe_acknowledged(&mut self, sequence: i64, frame: Bytes) -> Option<i64> {
        match &mut self.step {
            Step::AwaitingWitness { first_probe } if sequence >= *first_probe => {
                self.step = Step::Repeating(Witness {
                    sequence,
                    frame,
                    copies_left: COPIES_PER_ROUND,
                    closing_probe: None,
                    silent_rounds: 0,
                });
            }
            Step::Repeating(witness) if witness.is_round_closed_by(sequence) => {
                witness.silent_rounds += 1;
                if witness.silent_rounds == ROUNDS {
                    let delivered_before = witness.sequence;
                    self.cancel();
                    return Some(delivered_before);
                }
                witness.copies_left = COPIES_PER_ROUND;
                witness.closing_probe = None;
            }
            _ => return None,
        }
        self.wants_probe = true;
        None
    }

    /// Takes the acknowledgement of a message that was no longer outstanding.
    pub fn handle_repeated_acknowledgement(&mut self, sequence: i64) {
        if matches!(&self.step, Step::Repeating(witness) if witness.sequence == sequence) {
            self.cancel();
        }
    }

    /// Ends the check without a verdict.
    pub fn cancel(&mut self) {
        *self = Self::default();
    }

    /// Whether a probe is due. The copies from [`poll_copy`](Self::poll_copy) must go out first.
    pub fn wants_probe(&self) -> bool {
        self.wants_probe
    }

    /// Returns the next copy of the witness that this round has to send.
    pub fn poll_copy(&mut self) -> Option<Bytes> {
        let Step::Repeating(witness) = &mut self.step else {
            return None;
        };
        witness.copies_left = witness.copies_left.checked_sub(1)?;
        Some(witness.frame.clone())
    }

    /// Records that a probe has gone out.
    pub fn handle_probe_sent(&mut self, sequence: i64) {
        self.wants_probe = false;
        if let Step::Repeating(witness) = &mut self.step {
            witness.closing_probe.get_or_insert(sequence);
        }
    }
}

#[derive(Debug, Default)]
enum Step {
    #[default]
    Idle,
    /// Probes before `first_probe` are left over from an earlier check.
    AwaitingWitness {
        first_probe: i64,
    },
    Repeating(Witness),
}

#[derive(Debug)]
struct Witness {
    sequence: i64,
    frame: Bytes,
    copies_left: u32,
    /// The first probe that followed this round's copies.
    closing_probe: Option<i64>,
    silent_rounds: u32,
}

impl Witness {
    fn is_round_closed_by(&self, probe: i64) -> bool {
        self.closing_probe.is_some_and(|first| probe >= first)
    }
}
