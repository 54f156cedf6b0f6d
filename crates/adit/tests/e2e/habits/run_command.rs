//! Run Command gives a whole fleet one deadline, however many waves its rollout takes.

use std::fs;
use std::time::Duration;

use adit_sandbox::{Config, Sandbox};
use serde_json::Value;

use crate::support::aws::{self, WEB_1, WEB_2};
use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::wait_until;

/// A command that runs on each instance until [`finish`] is called for it.
fn held_command(home: &Home, flags: &[&str]) -> Command {
    let script = "cd; touch started; until [ -e finish ]; do sleep 0.1; done; echo finished";
    home.adit(["exec", "tag:Role=web", "--all", "--via", "run-command"])
        .args(flags)
        .args(["--", "sh", "-c", script])
}

fn finish(aws: &Sandbox, number: usize) {
    fs::write(aws.instance(number).home().join("finish"), "").unwrap();
}

#[test]
fn a_slow_rollout_is_not_cut_short() {
    const INSTANCES: usize = 7;
    let (home, aws) = aws::start_with(Config {
        instances: INSTANCES,
        ..Config::default()
    });
    let mut child = held_command(&home, &["--concurrency", "1", "--timeout", "10m"]).spawn();
    for number in 1..=INSTANCES {
        let started = aws.instance(number).home().join("started");
        wait_until("its turn has come", || {
            started.exists() || !child.is_running()
        });
        aws.skip_time(Duration::from_mins(9));
        finish(&aws, number);
    }
    let stdout = child.wait().succeeds().stdout_text();
    assert_eq!(
        stdout.matches(": finished\n").count(),
        INSTANCES,
        "{stdout}"
    );
}

/// Returns the two lines of stdout, of which the first must come while web-1 is still running.
fn lines_as_they_come(flags: &[&str]) -> Vec<String> {
    let (home, aws) = aws::start();
    finish(&aws, 2);
    let mut child = held_command(&home, flags)
        .deadline(Duration::from_secs(40))
        .spawn();
    child.wait_for_lines(1);
    finish(&aws, 1);
    let stdout = child.wait().succeeds().stdout_text();
    stdout.lines().map(str::to_owned).collect()
}

#[test]
fn results_are_printed_as_they_come() {
    let expected = [WEB_2, WEB_1].map(|instance| format!("{instance}: finished"));
    assert_eq!(lines_as_they_come(&[]), expected);
}

#[test]
fn json_results_are_printed_as_they_come() {
    let lines = lines_as_they_come(&["--json"]);
    assert_eq!(lines.len(), 2, "{lines:?}");
    for (line, instance) in lines.iter().zip([WEB_2, WEB_1]) {
        let row: Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            [&row["instance_id"], &row["stdout"]],
            [instance, "finished\n"]
        );
    }
}

#[test]
fn a_timeout_kills_the_scripts_process_group() {
    let (home, aws) = aws::start();
    let file = aws.instance(1).home().join("pid");
    let line = format!("sleep 600 & echo $! >{}; wait", file.display());
    home.adit(["exec", "web-1", "--via=run-command", "--timeout=5s", "--"])
        .args(["sh", "-c", &line])
        .run()
        .exits_with(124);
    let words = format!("/proc/{}/cmdline", fs::read_to_string(file).unwrap().trim());
    wait_until("it has ended", || {
        fs::read(&words).unwrap_or_default().is_empty()
    });
}
