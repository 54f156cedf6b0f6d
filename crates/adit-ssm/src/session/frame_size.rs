//! Falling back from a `frame_size` that the service does not take.
//!
//! The service has been seen to end a session that sends too much, and to drop its messages in silence.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use adit_core::{Error, ErrorKind};
use adit_remote::Context;
use adit_session::MAX_PAYLOAD;
use tokio::time::Instant;

/// Pongs that are closer together than this were held up, and prove nothing about the time between.
const MIN_PONG_SPACING: Duration = Duration::from_secs(5);

/// The size limit of payloads, which all sessions of a run share.
pub(crate) struct FrameSize {
    wanted: usize,
    has_failed: AtomicBool,
}

impl FrameSize {
    pub fn new(wanted: Option<usize>) -> Self {
        Self {
            wanted: wanted.unwrap_or(MAX_PAYLOAD),
            has_failed: AtomicBool::new(false),
        }
    }

    /// Returns the limit that holds now.
    pub fn current(&self) -> usize {
        if self.has_failed.load(Ordering::Relaxed) {
            MAX_PAYLOAD
        } else {
            self.wanted
        }
    }

    /// Keeps to the proven size from now on, and tells the user once.
    pub fn fall_back(&self, context: &Context) {
        if !self.has_failed.swap(true, Ordering::Relaxed) {
            let summary = format!(
                "a session failed with payloads of {} bytes, so adit goes on with {MAX_PAYLOAD}",
                self.wanted
            );
            context.warn(&Error::failed(summary).hint(
                "Set --frame-size (in Terraform, `frame_size`) to no more than `adit selftest --measure` reports.",
            ));
        }
    }
}

/// Notices a large message that stays unacknowledged while the socket works.
#[derive(Default)]
pub(super) struct StallWatch {
    /// The large message that was the oldest at an earlier pong, and that pong's time.
    suspect: Option<(i64, Instant)>,
}

impl StallWatch {
    /// Takes a pong, with the number of the oldest unacknowledged message if that is a large one.
    /// It fails if the same was waiting at the pong before.
    pub fn handle_pong(&mut self, oldest: Option<i64>, now: Instant) -> Result<(), Error> {
        match self.suspect {
            Some((number, since)) if Some(number) == oldest => {
                if now - since >= MIN_PONG_SPACING {
                    let summary = "the session has stalled on a large payload";
                    return Err(Error::new(ErrorKind::Unreachable, summary));
                }
            }
            _ => self.suspect = oldest.map(|number| (number, now)),
        }
        Ok(())
    }
}
