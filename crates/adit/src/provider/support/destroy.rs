//! Reaching an instance at destroy, when it may be stopped or gone.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Reporter};
use adit_remote::{Host, Wait};
use adit_ssm::Presence;
use adit_tfplugin::Attr;

use super::{Call, Checked, account, diagnostic, parse, reporter};

/// What a destroy does when the instance exists and cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnUnreachable {
    /// It fails, and the resource stays in state.
    Fail,
    /// It warns, and the resource leaves the state.
    Continue,
}

/// Parses `on_unreachable`.
pub fn on_unreachable(value: &Attr<String>) -> Checked<OnUnreachable> {
    let read = |text: &str| match text {
        "fail" => Ok(OnUnreachable::Fail),
        "continue" => Ok(OnUnreachable::Continue),
        _ => {
            Err(Error::usage("on_unreachable is not valid").hint("Write \"fail\" or \"continue\"."))
        }
    };
    Ok(parse(value, "on_unreachable", read)?.unwrap_or(OnUnreachable::Fail))
}

/// Connects to an instance for a destroy. One that is gone gives a warning and `None`, and with
/// [`OnUnreachable::Continue`] so does one that cannot be reached.
///
/// `step` says what is to be done there, such as "remove /etc/app.conf". It is all that tells the
/// user which resource this is, since Terraform gives a destroy's diagnostics no address.
pub async fn unless_gone(
    call: &Call,
    host: Option<Host>,
    wait: Duration,
    on_unreachable: OnUnreachable,
    step: &str,
) -> Checked<Option<Host>> {
    let Some(host) = host else { return Ok(None) };
    let account = account(call).await?;
    let id = host.instance();
    let mut wait_now = Duration::ZERO;
    let error = loop {
        let mut error = match host.with_wait(Wait::new(wait_now)).connect().await {
            Ok(()) => return Ok(Some(host)),
            // A policy that names instances by tag no longer matches one that is gone.
            Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Denied) => {
                error
            }
            Err(error) => break error,
        };
        match account.presence(id).await {
            Ok(Presence::Gone) => {
                let region = account.aws().region();
                let summary = format!("{id} is gone from {region}, so adit did not {step}");
                reporter(call).warn(&Error::failed(summary));
                return Ok(None);
            }
            Ok(Presence::Stopped) => {
                break Error::new(ErrorKind::Unreachable, format!("{id} is stopped"));
            }
            Ok(Presence::Running) => {}
            Err(unsure) => {
                error = error.detail(format!("It may be gone, but {}.", unsure.summary()))
            }
        }
        if error.kind() == ErrorKind::Denied || wait_now == wait {
            break error;
        }
        wait_now = wait;
    };

    let error = error.context(format!("cannot {step}"));
    if error.kind() != ErrorKind::Unreachable {
        return Err(diagnostic(&error));
    }
    if on_unreachable == OnUnreachable::Continue {
        let note = "The destroy goes on without this step, since on_unreachable is \"continue\".";
        reporter(call).warn(&error.without_hints().detail(note));
        return Ok(None);
    }
    Err(diagnostic(&error.hint("Start the instance, and run this again.").hint(
        "To go on without this step, set on_unreachable = \"continue\" and apply that change by \
         itself first, or take the resource out of the state with `terraform state rm`.",
    )))
}
