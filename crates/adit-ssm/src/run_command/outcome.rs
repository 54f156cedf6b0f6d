//! What Run Command says of one instance.

use adit_aws::explain;
use adit_core::{Effect, Error, ErrorKind, Result};
use adit_remote::InstanceId;
use adit_remote::fleet::Outcome;
use aws_sdk_ssm::types::CommandInvocation;

use crate::Account;

/// How many bytes of output are surely whole in a listing.
const LISTED_OUTPUT: usize = 2000;
/// How many bytes AWS keeps of each stream.
const KEPT_STDOUT: usize = 24_000;
const KEPT_STDERR: usize = 8_000;

/// Returns the outcome of a row of the listing, and asks for its output if the row lacks some.
pub(super) async fn fetch(account: &Account, command_id: &str, row: CommandInvocation) -> Outcome {
    let instance = InstanceId::new(row.instance_id().unwrap_or_default());
    let listed = row
        .command_plugins()
        .first()
        .and_then(|step| step.output())
        .unwrap_or_default();
    let mut outcome = Outcome::without_output(instance.clone(), status(&row));
    listed.clone_into(&mut outcome.stdout);
    // The listing joins the two streams and cuts them short.
    if listed.len() < LISTED_OUTPUT && !listed.contains("---ERROR---") {
        return outcome;
    }
    let call = account
        .client
        .ssm
        .get_command_invocation()
        .command_id(command_id)
        .instance_id(instance.as_str());
    match call.send().await {
        Ok(whole) => {
            outcome.stdout = whole.standard_output_content.unwrap_or_default();
            outcome.stderr = whole.standard_error_content.unwrap_or_default();
            outcome.is_cut =
                outcome.stdout.len() >= KEPT_STDOUT || outcome.stderr.len() >= KEPT_STDERR;
        }
        Err(failure) => {
            let error = explain("ssm:GetCommandInvocation", &failure);
            account
                .context()
                .warn(&error.context(format!("only the start of {instance}'s output is shown")));
            outcome.is_cut = true;
        }
    }
    outcome
}

fn status(row: &CommandInvocation) -> Result<u8> {
    let details = row.status_details().unwrap_or_default().replace(' ', "");
    let code = row
        .command_plugins()
        .first()
        .and_then(|step| u8::try_from(step.response_code).ok());
    match (details.as_str(), code) {
        ("Success" | "Failed", Some(code)) => Ok(code),
        ("ExecutionTimedOut", _) => Err(Error::new(
            ErrorKind::TimedOut,
            "the command did not finish in time",
        )
        .with_effect(Effect::Started)),
        ("Undeliverable" | "Terminated" | "InvalidPlatform" | "AccessDenied", _) => {
            Err(Error::new(
                ErrorKind::Unreachable,
                format!("Run Command did not start it: {details}"),
            ))
        }
        _ => {
            Err(Error::failed(format!("Run Command reports {details}"))
                .with_effect(Effect::Unknown))
        }
    }
}
