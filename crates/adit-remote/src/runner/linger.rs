//! How long to listen to output that is still open after its command has exited.
//!
//! What holds it may be a filter with the last lines still inside, as after `exec > >(tee log)`, or a
//! daemon that will never let go. Time is counted in answered heartbeats, so that a stalled network
//! or a slow reader does not pass for silence.

use std::time::Duration;

pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const QUIET_PROBES: u32 = 4;
const MOST_PROBES: u32 = 12;
/// More than a few pipes can hold.
const MOST_BYTES: usize = 1 << 20;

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

    pub fn handle_answer(&mut self, is_reader_waiting: bool) {
        self.quiet_probes += u32::from(is_reader_waiting);
        self.probes += u32::from(is_reader_waiting);
    }

    /// Whether output that keeps coming has had its time.
    pub fn is_over(&self) -> bool {
        self.probes >= MOST_PROBES || self.bytes >= MOST_BYTES
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet_probes >= QUIET_PROBES
    }
}
