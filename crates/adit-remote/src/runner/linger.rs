//! How long to listen to output that is still open after its command has exited.
//!
//! What holds it may be a filter with the last lines still inside, as after `exec > >(tee log)`, or a
//! daemon that will never let go. Time is counted in answered heartbeats, so that a stalled network
//! or a slow reader does not pass for silence.

use std::time::Duration;

pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const QUIET_PROBES: u32 = 4;
const MAX_PROBES: u32 = 12;
/// More than a few pipes can hold.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Linger {
    quiet_probes: u32,
    probes: u32,
    bytes: usize,
}

impl Linger {
    pub fn handle_output(&mut self, bytes: usize) {
        self.quiet_probes = 0;
        self.bytes += bytes;
    }

    /// Counts an answered heartbeat, unless output was held up on this side.
    pub fn handle_answer(&mut self, is_reader_waiting: bool) {
        self.quiet_probes += u32::from(is_reader_waiting);
        self.probes += u32::from(is_reader_waiting);
    }

    /// Returns whether output that keeps coming has had its time.
    pub fn is_over(&self) -> bool {
        self.probes >= MAX_PROBES || self.bytes >= MAX_BYTES
    }

    /// Returns whether the output has been silent for long enough to count as over.
    pub fn is_quiet(&self) -> bool {
        self.quiet_probes >= QUIET_PROBES
    }
}
