//! The provider's diagnostics, and what Terraform records after each.

use std::fmt::Write as _;

use adit_sandbox::{Power, Sandbox};
use serde_json::Value;

use super::assert_snapshot;
use crate::support::aws::{self, WEB_1};
use crate::support::servers::echo;
use crate::support::terraform::{Core, Workspace};
use crate::support::wait_until;

/// One apply of one block named `it`.
struct Apply {
    title: &'static str,
    block: &'static str,
    arguments: String,
    before: fn(&Sandbox),
    meanwhile: fn(&Sandbox),
}

impl Apply {
    fn new(title: &'static str, block: &'static str, arguments: &str) -> Self {
        Self {
            title,
            block,
            arguments: format!("target = \"{WEB_1}\"\n{arguments}"),
            before: |_| {},
            meanwhile: |_| {},
        }
    }

    fn before(self, before: fn(&Sandbox)) -> Self {
        Self { before, ..self }
    }

    fn meanwhile(self, meanwhile: fn(&Sandbox)) -> Self {
        Self { meanwhile, ..self }
    }

    /// Reads the diagnostics from `-json`, where Terraform neither wraps them nor adds its own text.
    fn record(&self) -> String {
        let (home, aws) = aws::start();
        let configuration = format!("{} \"it\" {{\n{}\n}}", self.block, self.arguments);
        let workspace = Workspace::new(&home, Core::Terraform, &configuration);
        (self.before)(&aws);
        let apply = workspace.command("apply").args(["-auto-approve", "-json"]);
        let apply = apply.spawn();
        (self.meanwhile)(&aws);
        let output = apply.wait();

        let mut text = format!("## {}\n{configuration}\n", self.title);
        writeln!(text, "exit code: {}", output.code().unwrap()).unwrap();
        let has_state = workspace.join("terraform.tfstate").exists();
        let recorded = if has_state {
            workspace.state()["resources"][0]["instances"][0].clone()
        } else {
            Value::Null
        };
        let status = match recorded["status"].as_str() {
            Some(status) => status,
            None if recorded.is_null() => "not recorded",
            None => "recorded",
        };
        writeln!(text, "state: {status}").unwrap();
        for line in output.stdout_text().lines() {
            let message: Value = serde_json::from_str(line).unwrap();
            let Some(diagnostic) = message.get("diagnostic") else {
                continue;
            };
            let [severity, summary, detail] =
                ["severity", "summary", "detail"].map(|name| diagnostic[name].as_str().unwrap());
            let line = &diagnostic["range"]["start"]["line"];
            writeln!(text, "----- {severity} at line {line} -----").unwrap();
            writeln!(text, "{summary}\n{detail}").unwrap();
        }
        text
    }
}

#[test]
fn adit_exec() {
    let exec = |title, arguments| Apply::new(title, "resource \"adit_exec\"", arguments);
    let cases = [
        exec("success", r#"script = "true""#),
        exec(
            "the script fails",
            r#"script = "echo out; echo err >&2; exit 42""#,
        ),
        exec("timeout", "script = \"sleep 600\"\ntimeout = \"2s\""),
        exec("lost session", r#"script = "echo >started; sleep 600""#).meanwhile(|aws| {
            let mark = aws.instance(1).home().join("started");
            wait_until("the script runs", || mark.exists());
            aws.end_sessions();
        }),
        exec("never started: denied", r#"script = "true""#)
            .before(|aws| aws.deny("ssm:StartSession")),
        exec(
            "never started: unknown user",
            "script = \"true\"\nuser = \"no-such-user\"",
        ),
        exec(
            "never started: not connected",
            "script = \"true\"\nwait = \"1s\"",
        )
        .before(|aws| aws.instance(1).set_power(Power::ConnectionLost)),
        exec("a bad argument", "script = \"true\"\nwait = \"soon\""),
    ];
    assert_snapshot("adit_exec", &cases.map(|case| case.record()));
}

#[test]
fn adit_tunnel_and_adit_file() {
    let port = format!("remote_port = {}\nwait = \"1m\"", echo());
    let tunnel = |title| Apply::new(title, "ephemeral \"adit_tunnel\"", &port);
    let cases = [
        tunnel("a tunnel to a stopped instance")
            .before(|aws| aws.instance(1).set_power(Power::Stopped)),
        tunnel("a denied tunnel").before(|aws| aws.deny("ssm:StartSession")),
        Apply::new(
            "a file that is not there",
            "data \"adit_file\"",
            "path = \"absent\"\nwait = \"1s\"",
        ),
        Apply::new(
            "a file that was never written",
            "resource \"adit_file\"",
            "path = \"file\"\ncontent = \"text\"",
        )
        .before(|aws| aws.deny("ssm:StartSession")),
    ];
    assert_snapshot(
        "adit_tunnel_and_adit_file",
        &cases.map(|case| case.record()),
    );
}
