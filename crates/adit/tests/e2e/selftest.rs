//! `adit selftest`: its verdicts, and that its report is fit to paste in public.

use std::io::Write;
use std::time::Duration;

use adit_sandbox::{Config, Sandbox};
use serde_json::Value;

use crate::support::aws::{self, WEB_1, assert_nothing_left};
use crate::support::command::Signal;
use crate::support::output::Output;
use crate::support::ports::free_port;
use crate::support::servers::serve;
use crate::support::wait_until;

fn greeting_port() -> String {
    serve(|mut stream| drop(stream.write_all(b"SSH-2.0\n"))).to_string()
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap()
}

/// Returns each check that did not pass, as `name: status`.
fn not_ok(report: &Value) -> Vec<String> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .filter(|check| check["status"] != "ok")
        .map(|check| format!("{}: {}", check["name"], check["status"]).replace('"', ""))
        .collect()
}

#[track_caller]
fn assert_public(output: &Output, aws: &Sandbox) {
    let mut private = vec![
        "123456789012".to_owned(),
        "arn:aws".to_owned(),
        WEB_1.to_owned(),
    ];
    let keys = aws
        .environment()
        .into_iter()
        .filter(|(name, _)| name.contains("KEY"));
    private.extend(keys.map(|(_, value)| value));
    let requests = aws.requests();
    let sessions = requests
        .iter()
        .filter_map(|request| request.parameters["SessionId"].as_str());
    private.extend(sessions.map(str::to_owned));
    for text in private {
        assert!(
            !output.contains(&text),
            "{text} is in\n{}",
            output.stdout_text()
        );
    }
}

#[test]
fn passes_on_a_healthy_instance_and_leaves_nothing() {
    let (home, aws) = aws::start();
    let output = home
        .adit(["selftest", "web-1", "--json", "--port", &greeting_port()])
        .run()
        .succeeds();
    let report = output.json();
    assert_eq!(not_ok(&report), [""; 0]);
    assert_eq!(report["checks"].as_array().unwrap().len(), 11);
    assert_eq!(output.stderr_text(), "");
    assert_eq!(aws.count("ssm:ResumeSession"), 1);
    assert_public(&output, &aws);
    assert_eq!(aws.instance(1).home().read_dir().unwrap().count(), 0);
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_denial_fails_its_own_check_with_the_cause_and_names_no_account() {
    let (home, aws) = aws::start();
    aws.deny("ssm:ResumeSession");
    aws.deny("ssm:TerminateSession");
    aws.deny("ssm:GetDocument");
    let output = home
        .adit(["selftest", "web-1", "--port", &free_port().to_string()])
        .run()
        .exits_with(1);
    let table = output.stdout_text();
    for (name, result, cause) in [
        ("download", "ok", "arrived whole"),
        ("port", "FAILED", "could not connect"),
        ("resume", "FAILED", "denied ssm:ResumeSession"),
        ("termination", "FAILED", "denied ssm:TerminateSession"),
        ("logging", "WARNING", "denied ssm:GetDocument"),
    ] {
        let row = table.lines().find(|row| row.starts_with(name)).unwrap();
        assert!(row.contains(result) && row.contains(cause), "{table}");
    }
    assert_public(&output, &aws);
    output
        .says("hint: Allow ssm:ResumeSession")
        .says("may stay open");
}

#[test]
fn what_cannot_be_tried_is_skipped() {
    let (home, aws) = aws::start();
    aws.instance(1).make_windows();
    let output = home
        .adit(["selftest", "web-1", "--json", "--port", &greeting_port()])
        .run()
        .exits_with(1);
    let expected = [
        "command: failed",
        "streams: skipped",
        "timeout: skipped",
        "upload: skipped",
        "download: skipped",
    ];
    assert_eq!(not_ok(&output.json()), expected);

    let unknown = home
        .adit(["selftest", "nobody", "--json"])
        .run()
        .exits_with(1);
    assert_eq!(not_ok(&unknown.json()), ["instance: failed"]);
    let no_region = home
        .adit(["selftest", "web-1", "--json"])
        .env_remove("AWS_REGION")
        .env_remove("AWS_DEFAULT_REGION");
    assert_eq!(
        not_ok(&no_region.run().exits_with(1).json()),
        ["credentials: failed"]
    );
    assert_nothing_left(&home, &aws);
}

#[test]
fn warns_when_the_account_logs_and_measures_the_largest_payload() {
    let (home, aws) = aws::start_with(Config {
        session_logging: true,
        max_payload: Some(8 << 10),
        ..Config::default()
    });
    let selftest = home.adit([
        "selftest",
        "web-1",
        "--json",
        "--measure",
        "--port",
        &greeting_port(),
    ]);
    let report = selftest
        .deadline(Duration::from_mins(4))
        .run()
        .succeeds()
        .json();
    assert_eq!(not_ok(&report), ["logging: warning"]);
    let warning = check(&report, "logging")["detail"].as_str().unwrap();
    assert_eq!(
        warning,
        "the account logs sessions, and AWS-StartInteractiveCommand does not"
    );

    let figures = report["measurements"].as_array().unwrap();
    let names: Vec<&Value> = figures.iter().map(|figure| &figure["name"]).collect();
    assert_eq!(
        names,
        [
            "port_session_start",
            "first_command",
            "next_command",
            "upload",
            "download",
            "largest_payload"
        ]
    );
    assert_eq!(figures[5]["value"], 8192.0);
    assert!(
        figures[5]["detail"]
            .as_str()
            .unwrap()
            .contains("with 16 KiB")
    );
    assert_nothing_left(&home, &aws);
}

#[test]
fn an_interruption_leaves_no_file_and_is_no_pass() {
    let (home, aws) = aws::start();
    let child = home
        .adit(["selftest", "web-1", "--port", &greeting_port()])
        .spawn();
    let files = || aws.instance(1).home().read_dir().unwrap().count();
    wait_until("the upload has begun", || files() > 0);
    child.signal(Signal::INT);
    child
        .wait()
        .exits_with(130)
        .does_not_say("All checks passed");
    assert_eq!(files(), 0);
    assert_nothing_left(&home, &aws);
}
