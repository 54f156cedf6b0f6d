//! The rare misbehaviour of the service and the agent, and the controls that bring it on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use crate::Sandbox;

/// The two kinds of session that a fault can be aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SessionKind {
    /// A shell or a command.
    Terminal,
    /// A tunnel or an SSH proxy.
    Port,
}

/// What has been asked for and has not happened yet, and counts of what has.
#[derive(Default)]
pub(crate) struct Habits {
    /// How much more input each kind of session takes before a frame is repeated.
    bytes_before_repeat: Mutex<BTreeMap<SessionKind, usize>>,
    repeated_frames: AtomicUsize,
    /// How many more sockets are dropped as they open, and what they are told.
    flapping: Mutex<Option<(usize, CloseFrame)>>,
    /// How many sessions have gone past [`crate::Config::max_payload`].
    payload_offenders: AtomicUsize,
}

/// What the service does to a session that sends large payloads in bulk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Penalty {
    Stall,
    End,
}

impl Sandbox {
    /// Resets the agent's own socket once, so that it hands a frame on twice.
    ///
    /// The frame is the one that takes the input of this kind of session past `after_bytes`,
    /// counted from now. The agent passes it on, fails to acknowledge it, and so takes the client's
    /// resend for a new frame. Nothing on the wire shows this.
    pub fn repeat_frame(&self, kind: SessionKind, after_bytes: usize) {
        let mut armed = self.cloud.habits.bytes_before_repeat.lock();
        armed.insert(kind, after_bytes);
    }

    /// How often [`Self::repeat_frame`] has taken effect.
    pub fn repeated_frames(&self) -> usize {
        self.cloud.habits.repeated_frames.load(Ordering::SeqCst)
    }

    /// Cuts every websocket, and closes the next `times` as soon as they open, with this close code
    /// and text. The sessions live on, and ResumeSession keeps succeeding.
    pub fn flap_sockets(&self, times: usize, code: u16, text: &str) {
        let close = CloseFrame {
            code: code.into(),
            reason: text.into(),
        };
        *self.cloud.habits.flapping.lock() = Some((times, close));
        self.cut_sockets();
    }
}

impl Habits {
    /// Counts a frame of input, and returns whether the agent's socket is reset as it is handed on.
    pub(super) fn resets_agent_socket(&self, kind: SessionKind, length: usize) -> bool {
        let mut armed = self.bytes_before_repeat.lock();
        let Some(left) = armed.get_mut(&kind) else {
            return false;
        };
        if length <= *left {
            *left -= length;
            return false;
        }
        armed.remove(&kind);
        self.repeated_frames.fetch_add(1, Ordering::SeqCst);
        true
    }

    /// Counts a socket that has opened, and returns how to close it if it is to be dropped at once.
    pub(super) fn next_flap(&self) -> Option<CloseFrame> {
        let mut flapping = self.flapping.lock();
        let (times, close) = flapping.as_mut()?;
        *times = times.checked_sub(1)?;
        Some(close.clone())
    }

    /// Both penalties have been reported of the real service, so offenders meet them in turn.
    pub(super) fn next_penalty(&self) -> Penalty {
        let earlier = self.payload_offenders.fetch_add(1, Ordering::SeqCst);
        if earlier.is_multiple_of(2) {
            Penalty::Stall
        } else {
            Penalty::End
        }
    }
}
