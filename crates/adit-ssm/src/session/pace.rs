//! The pace at which sessions are started.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// An account may start three sessions a second.
const SPACING: Duration = Duration::from_millis(340);
const BURST: u32 = 3;

/// Hands out starts within AWS's quota. It holds the time up to which the quota is spent.
#[derive(Default)]
pub(crate) struct Pace(Mutex<Option<Instant>>);

/// The right to call StartSession once, now.
pub(crate) struct Slot(());

impl Pace {
    /// Waits for a slot. The first to ask is served first, and a caller that gives up uses none.
    pub async fn slot(&self) -> Slot {
        let mut spent_until = self.0.lock().await;
        let now = Instant::now();
        let begins = spent_until.map_or(now, |until| until.max(now));
        let ahead = (begins - now).saturating_sub(SPACING * (BURST - 1));
        if !ahead.is_zero() {
            sleep_until(now + ahead).await;
        }
        *spent_until = Some(begins + SPACING);
        Slot(())
    }
}
