//! The pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// An endless series of growing delays. The caller sleeps, and decides when to give up.
///
/// Each delay is lengthened by a random share, so that clients which failed together do not all
/// come back together.
#[derive(Debug)]
pub struct Backoff {
    delays: ExponentialBackoff,
    max: Duration,
}

impl Backoff {
    /// Creates a series that starts at `min` or a little more, and never exceeds `max`.
    pub fn new(min: Duration, max: Duration) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(min)
            .with_max_delay(min.max(max / 2))
            .with_factor(1.5)
            .with_jitter()
            .without_max_times()
            .build();
        Self { delays, max }
    }

    /// Returns how long to wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        self.delays
            .next()
            .map_or(self.max, |delay| delay.min(self.max))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_and_stay_between_the_bounds() {
        let min = Duration::from_millis(100);
        let max = Duration::from_secs(5);
        let mut backoff = Backoff::new(min, max);
        let delays: Vec<Duration> = (0..1000).map(|_| backoff.next_delay()).collect();
        assert!(delays[0] < 3 * min);
        assert!(
            delays
                .iter()
                .all(|delay| (min * 99 / 100..=max).contains(delay))
        );
        assert!(delays[20..].iter().all(|delay| *delay >= max / 2));
    }
}
