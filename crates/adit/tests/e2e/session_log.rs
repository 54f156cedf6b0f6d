//! What `ADIT_LOG` says of sessions and jobs.

use std::io::Write;

use crate::support::aws::{self, WEB_1};
use crate::support::command::Signal;
use crate::support::servers::{connect, echo, exchange, local_port};

#[track_caller]
fn assert_line(log: &str, parts: &[&str]) {
    let is_there = log
        .lines()
        .any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(is_there, "no line has {parts:?} in\n{log}");
}

#[test]
fn a_sessions_lines_carry_its_agent_and_tell_of_closes_resumes_and_resends() {
    let (home, aws) = aws::start();
    let tunnel = home.adit(["tunnel", "web-1", "--json", "-L", &echo().to_string()]);
    let mut child = tunnel.env("ADIT_LOG", "debug").spawn();
    let stream = connect(local_port(&child.wait_for_lines(1)[0]));
    exchange(&stream, b"before").unwrap();
    aws.flap_sockets(2, 1011, "internal error");
    exchange(&stream, b"pl4nted-data").unwrap();
    child.signal(Signal::INT);
    let log = child.wait().does_not_say("pl4nted").stderr_text();
    assert_line(
        &log,
        &[
            "session{",
            WEB_1,
            "started",
            "AWS-StartPortForwardingSession",
        ],
    );
    assert_line(
        &log,
        &["session{", "agent=3.", "resuming", "1011", "internal error"],
    );
    assert_line(
        &log,
        &["session{", "operation=", "ResumeSession", "request_id="],
    );
    assert_line(&log, &["session{", "ended", "resent=", "resumes=3"]);
}

#[test]
fn a_jobs_lines_tell_its_steps_and_nothing_that_it_was_given() {
    let (home, _aws) = aws::start();
    let exec = home.adit([
        "exec",
        "web-1",
        "--forward-env",
        "TOKEN",
        "--",
        "sh",
        "-c",
        "cat >/dev/null; exit 3 # pl4nted",
    ]);
    let mut child = exec
        .env("ADIT_LOG", "trace")
        .env("TOKEN", "pl4nted-token")
        .open_stdin()
        .spawn();
    child.take_stdin().write_all(b"pl4nted-input").unwrap();
    let log = child
        .wait()
        .exits_with(3)
        .does_not_say("pl4nted")
        .stderr_text();
    assert_line(&log, &["runner{", WEB_1, "the runner is ready"]);
    assert_line(&log, &["job{", WEB_1, "status=3"]);
}
