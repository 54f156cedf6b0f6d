//! Reaching an instance.

use std::time::Duration;

use adit_remote::{Host, Login, Target, Wait};
use adit_ssm::Account;
use adit_tfplugin::Attr;

use super::{Call, Checked, Diagnose, Placement, login, parse, reporter, required};

/// Returns the account, which reports to this call.
pub async fn account(call: &Call) -> Checked<Account> {
    Ok(call
        .provider
        .account()
        .await
        .diagnose()?
        .reporting_to(reporter(call)))
}

/// Returns the instance that `target` names now, or with `wait` once it has registered.
pub async fn host(call: &Call, login: Option<Login>, wait: Duration) -> Checked<Host> {
    account(call)
        .await?
        .remote()
        .host(&required(login, "target")?, Wait::new(wait))
        .await
        .at("target")
}

/// Returns the instance that the plan named, or the one that `target` names now if it named none.
pub async fn planned_host(call: &Call, planned: Placement<'_>, wait: Duration) -> Checked<Host> {
    let login = login(planned.target, planned.user)?;
    match stored_host(call, planned.instance_id, login.clone()).await? {
        Some(host) => Ok(host.with_wait(Wait::new(wait))),
        None => host(call, login, wait).await,
    }
}

/// Returns the instance that the work was done on, whatever `target` names by now.
pub async fn stored_host(
    call: &Call,
    instance_id: &Attr<String>,
    login: Option<Login>,
) -> Checked<Option<Host>> {
    let Some(Target::Id(id)) = parse(instance_id, "instance_id", str::parse)? else {
        return Ok(None);
    };
    Ok(Some(account(call).await?.remote().host_by_id(
        id,
        login.and_then(|login| login.user),
        Wait::none(),
    )))
}
