//! The time in which a session has no websocket that works.

use std::time::Duration;

use adit_core::{Backoff, Error, duration};
use tokio::time::Instant;

/// How long a session is resumed for before it is given up.
pub(super) const TIMEOUT: Duration = Duration::from_mins(2);
/// The same for a session whose agent has not been heard yet. It ends before the wait for the agent
/// does, so that the error names the websocket and does not blame the instance.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A resume takes a moment, and the service forces one every hour. Only a longer gap is news.
const WARN_AFTER: Duration = Duration::from_secs(10);

/// One outage, which lasts through any sockets that open and then do not work.
pub(super) struct Outage {
    since: Instant,
    timeout: Duration,
    backoff: Backoff,
    attempts: u32,
    has_warned: bool,
}

impl Outage {
    pub fn new(timeout: Duration) -> Self {
        Self {
            since: Instant::now(),
            timeout,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(8)),
            attempts: 0,
            has_warned: false,
        }
    }

    /// Returns when the session is given up.
    pub fn deadline(&self) -> Instant {
        self.since + self.timeout
    }

    /// Returns when to try next, or `None` if that would be too late. The first try is at once.
    pub fn next_attempt(&mut self) -> Option<Instant> {
        let mut next = Instant::now();
        if self.attempts > 0 {
            next += self.backoff.next_delay();
        }
        if next >= self.deadline() {
            return None;
        }
        self.attempts += 1;
        Some(next)
    }

    /// Returns `true` once, when the outage has lasted long enough to tell the user.
    pub fn should_warn(&mut self) -> bool {
        let should_warn = !self.has_warned && self.since.elapsed() > WARN_AFTER;
        self.has_warned |= should_warn;
        should_warn
    }

    /// Returns the warning that the outage goes on.
    pub fn warning(&self, cause: Error) -> Error {
        cause.detail(format!(
            "adit keeps trying for up to {}.",
            duration::format(self.timeout)
        ))
    }

    /// Returns the error that ends the session, given why the last try failed.
    pub fn give_up(&self, cause: Error) -> Error {
        let cause = cause.detail(format!(
            "Tried to resume it {} times in {}.",
            self.attempts,
            duration::format(self.timeout)
        ));
        if cause.hints().is_empty() {
            return cause
                .hint("Check the network, and that no proxy or firewall cuts websockets short.");
        }
        cause
    }
}
