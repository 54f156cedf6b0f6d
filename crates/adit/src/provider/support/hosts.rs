//! Reaching an instance.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Reporter};
use adit_remote::{Host, Login, Target, Wait};
use adit_ssm::{Account, Presence};
use adit_tfplugin::Attr;

use super::{Call, Checked, Diagnose, diagnostic, parse, reporter, required};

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

/// Connects to an instance for a destroy. One that is gone gives a warning and `None`.
pub async fn unless_gone(
    call: &Call,
    host: Option<Host>,
    wait: Duration,
    skipped: &str,
) -> Checked<Option<Host>> {
    let Some(host) = host else { return Ok(None) };
    let account = account(call).await?;
    let id = host.instance();
    let mut error = Error::failed("");
    for wait in [Duration::ZERO, wait] {
        error = match host.with_wait(Wait::new(wait)).connect().await {
            Ok(()) => return Ok(Some(host)),
            Err(error) if error.kind() == ErrorKind::Unreachable => error,
            Err(error) => return Err(diagnostic(&error)),
        };
        match account.presence(id).await {
            Ok(Presence::Gone) => {
                reporter(call).warn(&Error::failed(format!(
                    "{id} is gone from {}, so {skipped}",
                    account.aws().region()
                )));
                return Ok(None);
            }
            Ok(Presence::Stopped) => {
                error = Error::failed(format!("{id} is stopped")).hint("Start it.");
                break;
            }
            Ok(Presence::Running) => {}
            Err(unsure) => {
                error = error.detail(format!("It may be gone, but {}.", unsure.summary()))
            }
        }
    }
    Err(diagnostic(&error.hint(
        "To go on without this step, take the resource out of the state with `terraform state rm`.",
    )))
}
