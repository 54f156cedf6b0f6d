//! adit's lines to the runner.
//!
//! When the agent's own socket is reset, it can hand on a frame twice, and nothing on the wire
//! shows it. So each line carries its number at both ends, and the runner releases a chunk of
//! input only after the line that follows it has proved to be in its place.

use std::io::Write as _;

use bytes::Bytes;

use super::wire::Stream;

/// The most that a pump reads for one credit, which is all that a pipe holds.
pub(super) const OUTPUT_CHUNK: usize = 64 << 10;

/// Numbers and encodes the lines for one runner, and holds them until they are sent.
pub(super) struct Orders {
    next: u64,
    queued: Vec<u8>,
}

impl Orders {
    /// Starts at a random number, so that no data can pass for one of these lines by chance.
    pub fn new() -> Self {
        Self {
            next: fastrand::u64(100_000_000..900_000_000),
            queued: Vec::new(),
        }
    }

    /// Starts a job whose stdin begins with `length` bytes of text.
    pub fn start(&mut self, job: u64, mark: &str, length: usize, summary: &str) {
        // Writing to a Vec cannot fail.
        let _ = writeln!(
            self.queued,
            "j {job} {mark} {length} {} {summary}",
            self.next
        );
    }

    /// Tells the dispatcher which command to signal.
    pub fn pid(&mut self, pid: u32) {
        self.line('p', pid);
    }

    /// Sends one chunk of stdin. Nothing is sent for an empty one.
    pub fn input(&mut self, chunk: &[u8]) {
        let Some((last, body)) = chunk.split_last() else {
            return;
        };
        let raw = body
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |at| at + 1);
        self.line('i', format_args!("{}:{raw}", chunk.len()));
        self.queued.extend(&body[..raw]);
        self.line('t', format_args!("{last:03o}"));
    }

    /// Ends stdin.
    pub fn end_input(&mut self) {
        self.line('z', "");
    }

    /// Allows one more chunk of output.
    pub fn credit(&mut self, stream: Stream) {
        match stream {
            Stream::Stdout => self.line('o', OUTPUT_CHUNK),
            Stream::Stderr => self.line('e', OUTPUT_CHUNK),
        }
    }

    /// Signals the command and all that it has started in its session.
    pub fn signal(&mut self, name: &str) {
        self.line('k', name);
    }

    /// Kills what is left of the command, and asks what could not be killed.
    pub fn sweep(&mut self) {
        self.line('s', "");
    }

    /// Asks for a sign of life.
    pub fn heartbeat(&mut self) {
        self.line('h', "");
    }

    /// Ends the job, which readies the runner for the next.
    pub fn done(&mut self) {
        self.line('d', "");
    }

    /// Takes all that is waiting to be sent.
    pub fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.queued).into()
    }

    fn line(&mut self, verb: char, value: impl std::fmt::Display) {
        let _ = writeln!(self.queued, "{0},{verb},{value},{0}", self.next);
        self.next += 1;
    }
}
