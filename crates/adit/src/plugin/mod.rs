//! A stand-in for `session-manager-plugin`, as the aws CLI, Packer and Ansible call it:
//! `RESPONSE REGION StartSession [PROFILE [REQUEST [ENDPOINT]]]`.
//!
//! Programs parse the lines on stdout, so those are the official plugin's.

mod forward;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use adit_aws::{Aws, Options, Service};
use adit_core::{Cause, Error, Result};
use adit_remote::InstanceId;
use adit_ssm::session::{Output, PortMode, Session, Ticket};
use adit_ssm::{Account, Settings, port};
use serde_json::Value;

use self::forward::forward;
use crate::console::terminal::{self, Manner};
use crate::console::{Console, stdio};
use crate::os::signals::StopSignals;

/// The name under which this program is the stand-in.
pub const NAME: &str = "session-manager-plugin";
/// The version that it reports. Past 1.2.497.0, the aws CLI keeps the token out of the arguments.
const VERSION: &str = "1.2.764.0";
const RESPONSE_VARIABLE: &str = "AWS_SSM_START_SESSION_RESPONSE";

/// Runs the stand-in.
pub fn main(arguments: &[OsString]) -> ExitCode {
    crate::logging::start("ADIT_LOG");
    let console = Arc::new(Console::new());
    let arguments: Vec<_> = arguments
        .iter()
        .map(|argument| argument.to_string_lossy())
        .collect();
    let outcome = match arguments.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        [] => console.data("adit stands in for the Session Manager plugin here. Start a session with the AWS CLI.").map(|()| 0),
        ["--version"] => console.data(VERSION).map(|()| 0),
        [response, region, "StartSession", ref rest @ ..] => read_call(response, region, rest).and_then(|call| crate::runtime::block_on(run(call, &console))),
        _ => Err(Error::usage("expected RESPONSE REGION StartSession [PROFILE [REQUEST [ENDPOINT]]]")),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        // basti looks for "address already in use" on stdout.
        if error.cause() == Some(Cause::CannotListen) {
            let _ = console.data(format!(
                "Cannot perform start session: {}",
                error.summary().to_lowercase()
            ));
        }
        console.error(&error);
        255
    }))
}

struct Call {
    ticket: Ticket,
    target: String,
    options: Options,
}

fn read_call(response: &str, region: &str, rest: &[&str]) -> Result<Call> {
    let from_variable = response
        .starts_with(RESPONSE_VARIABLE)
        .then(|| env::var(response).unwrap_or_default());
    let response: Value =
        serde_json::from_str(from_variable.as_deref().unwrap_or(response)).unwrap_or_default();
    let argument = |place: usize| {
        rest.get(place)
            .filter(|text| !text.is_empty())
            .map(|text| (*text).to_owned())
    };
    let request = serde_json::from_str(&argument(1).unwrap_or_default()).unwrap_or_default();
    // ECS spells its keys in lower camel case.
    let field = |object: &Value, name: &str| {
        let (_, value) = object
            .as_object()?
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        value.as_str().map(str::to_owned)
    };
    let required = |name| {
        field(&response, name).ok_or_else(|| {
            Error::usage(format!(
                "the StartSession response is not JSON, or has no {name}"
            ))
        })
    };
    let ticket = Ticket {
        session_id: required("SessionId")?,
        token: required("TokenValue")?.into(),
        url: required("StreamUrl")?,
    };
    let target = field(&request, "Target").unwrap_or_else(|| "the instance".to_owned());
    // ECS passes its own endpoint here, and Packer the websocket's.
    let endpoint = argument(2).filter(|url| url.starts_with("http") && !target.starts_with("ecs:"));
    let endpoints = endpoint
        .map(|url| (Service::Ssm, url))
        .into_iter()
        .collect();
    Ok(Call {
        ticket,
        target,
        options: Options {
            region: Some(region.to_owned()),
            profile: argument(0),
            endpoints,
            // The caller may have had credentials that only it can get, such as by an MFA code.
            credentials_optional: true,
            ..Options::default()
        },
    })
}

async fn run(call: Call, console: &Arc<Console>) -> Result<u8> {
    let mut signals = StopSignals::listen()?;
    let account = Account::new(
        Aws::load(call.options).await?,
        Settings::default(),
        console.clone(),
    )?;
    let id = call.ticket.session_id.clone();
    console.data(format!("\nStarting session with SessionId: {id}"))?;
    let session =
        account
            .sessions()
            .adopt(InstanceId::new(call.target), call.ticket, account.context());
    let outcome = tokio::select! {
        outcome = serve(session, console) => outcome,
        _ = signals.next() => console.data(format!("\n\nExiting session with sessionId: {id}.\n")).map(|()| 0),
    };
    account.shutdown().await;
    outcome
}

async fn serve(mut session: Session, console: &Arc<Console>) -> Result<u8> {
    let id = session.id.clone();
    // With no deadline: a command without output says nothing until it ends.
    session.established = match session.receiver.next().await? {
        Output::Established(established) => established,
        Output::Closed(reason) => return part(&id, &reason, console).map(|()| 0),
        _ => return part(&id, "", console).map(|()| 0),
    };
    let established = &session.established;
    if !established.message.is_empty() {
        console.data(established.message.trim_end())?;
    }
    let destination = format!(
        "port {}",
        established.property("portNumber").unwrap_or_default()
    );
    match established.port_mode() {
        // The stream is the peer's alone, so there is no closing line.
        Some(PortMode::Stream) => stdio::relay(port::whole(session, destination))
            .await
            .map(|()| 0),
        Some(_) => {
            let reason = forward(session, destination, console).await?;
            part(&id, &reason, console).map(|()| 0)
        }
        None => {
            let process = adit_ssm::terminal::process(session);
            let end = terminal::attach(process, Manner::Plugin).await?;
            part(&id, &end.reason, console).map(|()| 0)
        }
    }
}

/// Prints the closing line.
fn part(id: &str, reason: &str, console: &Console) -> Result<()> {
    let parting = if reason.is_empty() {
        format!("Exiting session with sessionId: {id}.")
    } else {
        format!("SessionId: {id} : {reason}")
    };
    console.data(format!("\n\n{parting}\n"))
}
