//! Output while a script still runs: actions, `log_file` and the provider's log.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use adit_sandbox::Function;

use super::read;
use crate::support::aws::{self, WEB_1, assert_nothing_left};
use crate::support::command::Signal;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::{leaks, wait_until};

/// Its start stays the same however the rest is escaped, so a search for that finds every spelling.
const SECRET: &str = "PLANTEDzq8!kT(3) /x@L'm*7\"é+&";
const SECRET_START: &str = "PLANTEDzq8";

/// Prints the secret in ten spellings, and then waits for the file `go`.
const SPELLINGS: &str = r#"#!/bin/bash
python3 - <<'PYTHON'
import json, os, re, urllib.parse as url
secret = os.environ["TOKEN"]
print("plain", secret)
print("quote", url.quote(secret))
print("uri", url.quote(secret, safe="!*'()"))
print("form", url.urlencode({"p": secret}))
print("lower", re.sub("%..", lambda escape: escape[0].lower(), url.quote(secret, safe="")))
print("json", json.dumps(json.dumps(secret)))
print("hex", secret.encode().hex())
PYTHON
(set -x; : "$TOKEN")
printf 'split %s' "${TOKEN:0:12}"; sleep 0.2; echo "${TOKEN:12}"
printf %s "$TOKEN" | base64 -w 16
printf '\033]0;title\a\033[32mwaiting\033[0m\n'
until [ -e go ]; do sleep 0.1; done
printf 'no line ending'
exit "$(cat go)"
"#;

#[track_caller]
fn assert_masked(text: &str) {
    for line in [
        "plain ***",
        "quote ***",
        "uri ***",
        "form p=***",
        "lower ***",
        "hex ***",
        "+ : '***'",
        "split ***",
    ] {
        assert!(text.contains(&format!("{line}\n")), "no {line:?} in {text}");
    }
    assert!(
        !text.contains('\x1b') && text.contains("no line ending"),
        "{text}"
    );
    leaks::assert_absent(SECRET_START, "the output", text);
}

#[test]
fn an_action_shows_each_line_as_it_comes_and_a_failed_one_is_tried_again() {
    let (home, aws) = aws::start();
    let mut workspace = Workspace::example(&home, Core::Terraform, "actions/adit_exec");
    workspace.write("migrate.sh", SPELLINGS);
    workspace
        .trace()
        .set_var("token", SECRET)
        .save_plan()
        .succeeds();
    assert!(aws.requests().is_empty());

    let mut apply = workspace.command("apply").arg("saved.tfplan").spawn();
    apply.wait_for("title\u{fffd}waiting");
    fs::rename(home.write("code", "3"), aws.instance(1).home().join("go")).unwrap();
    let failure = apply.wait().fails().says("with exit code 3");
    assert_masked(&failure.stdout_text());
    leaks::assert_absent(SECRET_START, "the error", &failure.stderr);

    home.write(aws.instance(1).home().join("go"), "0");
    let retry = workspace
        .command("apply")
        .args(["-auto-approve", "-json"])
        .run();
    let retry = retry
        .succeeds()
        .says("action_progress")
        .says("plain ***")
        .says("action_complete");
    leaks::assert_absent(SECRET_START, "the events", &retry.stdout);
    workspace.plan().exits_with(0);
    workspace.assert_no_leak(SECRET_START);
    assert_nothing_left(&home, &aws);
}

#[test]
fn ctrl_c_ends_an_actions_script_and_fails_the_run() {
    let (home, aws) = aws::start();
    let mut workspace = Workspace::example(&home, Core::Terraform, "actions/adit_exec");
    workspace.write(
        "migrate.sh",
        "echo \"$RELEASE\" >release; echo 'has' 'begun'; sleep 600",
    );
    let mut apply = workspace.set_var("token", SECRET).start_apply();
    apply.wait_for("has begun");
    apply.signal_group(Signal::INT);
    apply
        .wait()
        .fails()
        .says("The command had started, and was ended");
    assert_eq!(read(&aws, 1, "release"), "1.0\n");
    assert_nothing_left(&home, &aws);
}

#[test]
fn the_lambda_action_calls_once_and_masks_the_functions_log() {
    let (home, aws) = aws::start();
    aws.add_function("set-password", Function::default());
    let mut workspace =
        Workspace::example(&home, Core::Terraform, "actions/adit_lambda_invocation");
    workspace.trace().set_env("DB_PASSWORD", SECRET);
    let invoke = || {
        let apply = workspace.command("apply").arg("-auto-approve");
        apply
            .arg("-invoke=action.adit_lambda_invocation.set_password")
            .run()
    };
    invoke()
        .succeeds()
        .says("waiting for set-password to answer")
        .says(r#"log: event: {"database":"db-1","password":"***"}"#)
        .does_not_say("result:")
        .does_not_say(SECRET_START);
    assert_eq!(aws.function_runs("set-password").len(), 1);

    workspace.edit("secret_env", "# secret_env");
    invoke()
        .succeeds()
        .says(r#"result: {"database":"db-1","password":"@PASSWORD@"}"#);

    let failing = Function {
        code: |payload| Err(format!("cannot use {payload}")),
        ..Function::default()
    };
    aws.add_function("set-password", failing);
    workspace.edit("# secret_env", "secret_env");
    invoke()
        .fails()
        .says("cannot use")
        .does_not_say(SECRET_START);
    workspace.assert_no_leak(SECRET_START);
}

on_cores!(the_log_file_can_be_followed_and_a_failure_points_to_it: terraform, terraform_1_5, opentofu);
fn the_log_file_can_be_followed_and_a_failure_points_to_it(core: Core) {
    let (home, aws) = aws::start();
    let configuration = r#"
resource "adit_exec" "it" {
  target         = "web-1"
  script         = file("script.sh")
  destroy_script = "echo leaving"
  forward_env    = ["TOKEN"]
  log_file       = "logs/it.log"
}
"#;
    let mut workspace = Workspace::new(&home, core, configuration);
    workspace.write("script.sh", SPELLINGS);
    workspace.trace().set_env("TOKEN", SECRET);
    let path = workspace.join("logs/it.log");
    let log = || fs::read_to_string(&path).unwrap_or_default();

    let apply = workspace.start_apply();
    wait_until("both logs show the line", || {
        log().contains("waiting\n") && workspace.trace_log().contains("title\u{fffd}waiting")
    });
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    fs::rename(home.write("code", "3"), aws.instance(1).home().join("go")).unwrap();
    apply
        .wait()
        .fails()
        .says("All of its output is in logs/it.log")
        .does_not_say(SECRET_START);
    assert_masked(&log());

    workspace.write("script.sh", "true");
    workspace.apply().succeeds();
    workspace.destroy().succeeds();
    for line in [
        "with exit code 3",
        "adit: the script succeeded",
        &format!("{WEB_1} stdout: leaving"),
    ] {
        assert!(log().contains(line), "no {line:?} in {}", log());
    }
    workspace.assert_no_leak(SECRET_START);

    let sessions = aws.count("ssm:StartSession");
    workspace.edit("logs/it.log", "logs");
    workspace.apply().fails().says("Cannot open log_file");
    assert_eq!(aws.count("ssm:StartSession"), sessions);
}
