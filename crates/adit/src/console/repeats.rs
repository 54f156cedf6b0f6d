//! Warnings that come again and again, as from a tunnel whose destination is down.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A warning that was last shown this long ago is news again.
const QUIET_TIME: Duration = Duration::from_mins(1);
const MAX_KEPT: usize = 256;

/// How often each warning has come, and when it was last shown.
#[derive(Default)]
pub struct Repeats(HashMap<String, (u64, Instant)>);

impl Repeats {
    /// Counts a warning. It returns the count if that is to be shown: the first, tenth and
    /// hundredth time and so on, and after a quiet minute.
    pub fn count(&mut self, warning: &str, now: Instant) -> Option<u64> {
        if self.0.len() >= MAX_KEPT && !self.0.contains_key(warning) {
            self.0.clear();
        }
        let (count, shown_at) = self.0.entry(warning.to_owned()).or_insert((0, now));
        *count += 1;
        let is_due = *count == 10_u64.pow(count.ilog10()) || now - *shown_at >= QUIET_TIME;
        is_due.then(|| {
            *shown_at = now;
            *count
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_shown_at_each_power_of_ten_and_a_trickle_each_minute() {
        let mut repeats = Repeats::default();
        let now = Instant::now();
        let shown: Vec<u64> = (0..2000)
            .filter_map(|_| repeats.count("refused", now))
            .collect();
        assert_eq!(shown, [1, 10, 100, 1000]);
        assert_eq!(repeats.count("another", now), Some(1));
        assert_eq!(repeats.count("refused", now + QUIET_TIME), Some(2001));
        assert_eq!(repeats.count("refused", now + QUIET_TIME), None);
    }
}
