//! The steps that `adit_file` and `adit_directory` share before they remove anything.

use std::time::Duration;

use adit_remote::Host;
use adit_remote::files::RemotePath;

use super::claims::Removal;
use super::destroy::OnUnreachable;
use super::{Call, Checked, Diagnose, Placement, login, stored_host, unless_gone};

/// Returns the instance that `path` was written on, with the right to remove it. As with
/// [`unless_gone`], `None` means that the destroy goes on without `step`.
pub async fn begin_removal(
    call: &Call,
    placement: Placement<'_>,
    path: &RemotePath,
    wait: Duration,
    on_unreachable: OnUnreachable,
    step: &str,
) -> Checked<Option<(Host, Removal)>> {
    let login = login(placement.target, placement.user)?;
    let host = stored_host(call, placement.instance_id, login).await?;
    let Some(host) = unless_gone(call, host, wait, on_unreachable, step).await? else {
        return Ok(None);
    };
    let removal = call.provider.claims.removal(&host, path).await.diagnose()?;
    Ok(Some((host, removal)))
}
