//! Sharing the parts of a copy among runners.

use adit_core::Result;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Host;
use crate::runner::Lease;

/// Does `work` for each part, on `first` and on up to `sessions` runners in all.
///
/// A runner joins when it is ready, and one that cannot be had only slows the copy. After an error
/// no new part is begun.
pub(super) async fn share<T, F>(
    host: &Host,
    first: Lease,
    sessions: usize,
    parts: Vec<T>,
    work: impl Fn(Lease, T) -> F,
) -> Result<()>
where
    F: Future<Output = Result<Lease>>,
{
    let extras = sessions.min(parts.len()).saturating_sub(1);
    let queue = Mutex::new(parts.into_iter());
    let all_taken = CancellationToken::new();
    let worker = |lease: Option<Lease>| async {
        let mut lease = match lease {
            Some(lease) => lease,
            None => match all_taken.run_until_cancelled(Lease::new(host)).await {
                Some(Ok(lease)) => lease,
                _ => return Ok(()),
            },
        };
        let _on_exit = all_taken.drop_guard_ref();
        while !all_taken.is_cancelled() {
            let Some(part) = queue.lock().next() else {
                break;
            };
            lease = work(lease, part).await?;
        }
        Ok(())
    };
    let mut leases = vec![Some(first)];
    leases.resize_with(1 + extras, || None);
    let outcomes = futures_util::future::join_all(leases.into_iter().map(worker)).await;
    outcomes.into_iter().collect()
}
