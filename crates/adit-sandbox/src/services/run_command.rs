//! Run Command, with the document AWS-RunShellScript.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{STALE_FOR, fleet};
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Instance, Request};

#[derive(Default)]
pub(super) struct Commands(Mutex<BTreeMap<String, Arc<Command>>>);

struct Command {
    id: String,
    sent: Instant,
    cancel: CancellationToken,
    invocations: Mutex<BTreeMap<String, Invocation>>,
}

#[derive(Clone)]
struct Invocation {
    details: &'static str,
    code: i32,
    stdout: String,
    stderr: String,
}

impl Invocation {
    fn new(details: &'static str) -> Self {
        Self {
            details,
            code: -1,
            stdout: String::new(),
            stderr: String::new(),
        }
    }

    fn status(&self) -> &'static str {
        match self.details {
            "Undeliverable" => "Failed",
            "Terminated" => "Cancelled",
            "ExecutionTimedOut" => "TimedOut",
            same => same,
        }
    }
}

pub(super) fn call(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let operation = request.split_action().1;
    if operation == "SendCommand" {
        return send(cloud, request);
    }
    let commands = cloud.services.commands.0.lock();
    let command = commands.get(request.text("CommandId").unwrap_or_default());
    let seen = command.filter(|command| command.sent.elapsed() > STALE_FOR);
    let invocations = seen
        .map(|command| command.invocations.lock().clone())
        .unwrap_or_default();
    match operation {
        "CancelCommand" => {
            command
                .ok_or_else(|| Refusal::new("InvalidCommandId", "There is no such command"))?
                .cancel
                .cancel();
            Ok(json!({}))
        }
        "ListCommands" => {
            Ok(json!({"Commands": Vec::from_iter(seen.map(|command| command.summary()))}))
        }
        "ListCommandInvocations" => {
            let rows = invocations
                .iter()
                .map(|(id, invocation)| listed(id, invocation));
            request.page("CommandInvocations", rows.collect(), 50)
        }
        "GetCommandInvocation" => {
            let invocation = invocations.get(request.required("InstanceId")?);
            let invocation =
                invocation.ok_or_else(|| Refusal::new("InvocationDoesNotExist", ""))?;
            Ok(json!({
                "Status": invocation.status(),
                "StatusDetails": invocation.details,
                "ResponseCode": invocation.code,
                "StandardOutputContent": cut(&invocation.stdout, 24_000),
                "StandardErrorContent": cut(&invocation.stderr, 8_000),
            }))
        }
        _ => Err(Refusal::unknown(request)),
    }
}

fn send(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let parameters = &request.parameters;
    if request.required("DocumentName")? != "AWS-RunShellScript" {
        return Err(Refusal::new(
            "InvalidDocument",
            "The sandbox has only AWS-RunShellScript",
        ));
    }
    let mut instances = match parameters["InstanceIds"].as_array() {
        Some(ids) if ids.len() > 50 => {
            return Err(Refusal::invalid("InstanceIds holds more than 50"));
        }
        Some(ids) if !ids.is_empty() => {
            fleet::matching(cloud, &json!([{"Key": "InstanceIds", "Values": ids}]))?
        }
        _ => fleet::matching(cloud, &parameters["Targets"])?,
    };
    instances.retain(|instance| instance.registered_power().is_some());
    let limit = |name, usual| {
        let text = request.text(name).unwrap_or(usual);
        let percent = text
            .strip_suffix('%')
            .map(|share| Ok(share.parse::<usize>()? * instances.len() / 100));
        percent
            .unwrap_or_else(|| text.parse())
            .map_err(|_| Refusal::invalid(format!("{name} is not valid")))
    };
    let (concurrency, most_errors) = (
        limit("MaxConcurrency", "50")?.max(1),
        limit("MaxErrors", "0")?,
    );
    let lines = parameters["Parameters"]["commands"]
        .as_array()
        .into_iter()
        .flatten();
    let script = lines
        .filter_map(Value::as_str)
        .collect::<Vec<_>>()
        .join("\n");
    let seconds = parameters["Parameters"]["executionTimeout"][0]
        .as_str()
        .and_then(|text| text.parse().ok());
    let timeout = Duration::from_secs(seconds.filter(|seconds| *seconds >= 5).unwrap_or(3600));

    let pending = instances
        .iter()
        .map(|instance| (instance.id.clone(), Invocation::new("Pending")));
    let command = Arc::new(Command {
        id: uuid::Uuid::new_v4().to_string(),
        sent: Instant::now(),
        cancel: CancellationToken::new(),
        invocations: Mutex::new(pending.collect()),
    });
    cloud
        .services
        .commands
        .0
        .lock()
        .insert(command.id.clone(), Arc::clone(&command));
    let reply = json!({"Command": command.summary()});
    tokio::spawn(futures_util::stream::iter(instances).for_each_concurrent(
        concurrency,
        move |instance| {
            let (command, script) = (Arc::clone(&command), script.clone());
            async move {
                let outcome = if command.count(&["Failed", "ExecutionTimedOut"]) > most_errors {
                    Invocation::new("Terminated")
                } else {
                    let running = tokio::time::timeout(timeout, run(&instance, &script));
                    let outcome = command.cancel.run_until_cancelled(running).await;
                    outcome.map_or(Invocation::new("Cancelled"), |ran| {
                        ran.unwrap_or(Invocation::new("ExecutionTimedOut"))
                    })
                };
                command
                    .invocations
                    .lock()
                    .insert(instance.id.clone(), outcome);
            }
        },
    ));
    Ok(reply)
}

impl Command {
    fn count(&self, details: &[&str]) -> usize {
        self.invocations
            .lock()
            .values()
            .filter(|invocation| details.contains(&invocation.details))
            .count()
    }

    fn summary(&self) -> Value {
        let total = self.invocations.lock().len();
        let pending = self.count(&["Pending"]);
        let status = match pending {
            1.. => "InProgress",
            0 if self.cancel.is_cancelled() => "Cancelled",
            0 if self.count(&["Success"]) == total => "Success",
            0 => "Failed",
        };
        json!({"CommandId": self.id, "Status": status, "TargetCount": total, "CompletedCount": total - pending})
    }
}

async fn run(instance: &Arc<Instance>, script: &str) -> Invocation {
    let command = instance
        .connection()
        .and_then(|_| instance.command(&["sh", "-c", script]).ok());
    let Some(mut command) = command else {
        return Invocation::new("Undeliverable");
    };
    let Ok(output) = command.stdin(Stdio::null()).output().await else {
        return Invocation::new("Failed");
    };
    let code = output.status.code().unwrap_or(-1);
    let mut stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    if code != 0 {
        stderr = format!("{stderr}failed to run commands: exit status {code}");
    }
    let details = if code == 0 { "Success" } else { "Failed" };
    Invocation {
        details,
        code,
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr,
    }
}

fn listed(instance: &str, invocation: &Invocation) -> Value {
    let Invocation {
        details,
        code,
        stdout,
        stderr,
    } = invocation;
    let output = match stderr.as_str() {
        "" => stdout.clone(),
        _ => format!("{stdout}\n----------ERROR-------\n{stderr}"),
    };
    let step =
        json!({"Name": "aws:runShellScript", "ResponseCode": code, "Output": cut(&output, 2500)});
    json!({"InstanceId": instance, "Status": invocation.status(), "StatusDetails": details, "CommandPlugins": [step]})
}

/// By bytes, as the agent cuts, even through a character.
fn cut(text: &str, most: usize) -> String {
    const NOTICE: &[u8] = b"--output truncated--";
    if text.len() < most {
        return text.to_owned();
    }
    String::from_utf8_lossy(&[&text.as_bytes()[..most - NOTICE.len()], NOTICE].concat())
        .into_owned()
}
