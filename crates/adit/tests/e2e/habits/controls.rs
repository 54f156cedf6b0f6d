//! Proof that the sandbox has each habit. Without it, a test of adit could pass on a kind sandbox.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use adit_sandbox::{Config, SessionKind};
use serde_json::{Value, json};

use crate::support::aws::{self, WEB_1, WEB_2, noise};
use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::servers::{connect, echo, exchange, tunnel};
use crate::support::{tools, wait_until};

fn ssm(home: &Home, arguments: &[&str]) -> Command {
    home.command(tools::program("aws-cli", "aws"))
        .arg("ssm")
        .args(arguments)
}

#[test]
fn a_repeated_frame_reaches_the_destination_of_a_port_session_twice() {
    let (home, aws) = aws::start();
    let mut proxy = home
        .adit(["proxy", WEB_1, &echo().to_string()])
        .open_stdin()
        .spawn();
    let mut stdin = proxy.take_stdin();
    stdin.write_all(b"once\n").unwrap();
    proxy.wait_for_lines(1);
    aws.repeat_frame(SessionKind::Terminal, 0);
    aws.repeat_frame(SessionKind::Port, 0);
    stdin.write_all(b"twice\n").unwrap();
    proxy.wait_for_lines(2);
    stdin.write_all(b"last\n").unwrap();
    assert_eq!(proxy.wait_for_lines(4), ["once", "twice", "twice", "last"]);
    assert_eq!(aws.repeated_frames(), 1);
}

#[test]
fn large_payloads_in_bulk_stall_one_session_and_end_the_next() {
    let (home, _aws) = aws::start_with(Config {
        max_payload: Some(512),
        ..Config::default()
    });
    for expected in [ErrorKind::WouldBlock, ErrorKind::ConnectionReset] {
        let (_tunnel, port) = tunnel(&home, echo(), &[]);
        let mut stream = connect(port);
        exchange(&stream, &noise(2000)).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(5)))
            .unwrap();
        stream.write_all(&noise(30_000)).unwrap();
        assert_eq!(
            stream.read_exact(&mut vec![0; 30_000]).unwrap_err().kind(),
            expected
        );
    }
}

#[test]
fn two_first_sessions_at_once_break_the_home_and_two_in_turn_do_not() {
    let (home, aws) = aws::start_with(Config {
        user_creation: Some(Duration::from_secs(5)),
        ..Config::default()
    });
    let enter_home = |target| home.adit(["exec", target, "--", "sh", "-c", "cd ~"]);
    let racers = [WEB_1, WEB_1].map(|target| enter_home(target).spawn());
    enter_home(WEB_2).run().succeeds();
    enter_home(WEB_2).run().succeeds();
    for racer in racers {
        racer.wait();
    }
    assert!(aws.instance(1).is_home_broken() && !aws.instance(2).is_home_broken());
    enter_home(WEB_1).run().fails().says("cd");
}

#[test]
fn an_agent_whose_first_call_failed_is_still_away_after_five_minutes() {
    let (home, aws) = aws::start_with(Config {
        late_agent: true,
        ..Config::default()
    });
    let exec = || home.adit(["exec", WEB_1, "--", "true"]).run();
    aws.skip_time(Duration::from_mins(5));
    exec().fails().says("TargetNotConnected");
    aws.skip_time(Duration::from_mins(1));
    exec().succeeds();
}

#[test]
fn a_run_command_expires_for_the_whole_fleet_at_once() {
    let (home, aws) = aws::start_with(Config {
        instances: 3,
        ..Config::default()
    });
    let script = "case $AWS_SSM_INSTANCE_ID in *2) touch ~/started; sleep 600;; esac";
    let request = json!({
        "DocumentName": "AWS-RunShellScript",
        "Targets": [{"Key": "tag:Role", "Values": ["web"]}],
        "MaxConcurrency": "1",
        "TimeoutSeconds": 600,
        "Parameters": {"commands": [script], "executionTimeout": ["600"]},
    });
    let sent = ssm(
        &home,
        &["send-command", "--cli-input-json", &request.to_string()],
    );
    let sent = sent.run().succeeds().json();
    let id = sent["Command"]["CommandId"].as_str().unwrap();
    let states = |filter: &[&str]| -> Value {
        let list = ssm(&home, &["list-command-invocations", "--command-id", id]);
        let list = list.args(["--query", "CommandInvocations[].StatusDetails"]);
        list.args(filter).run().succeeds().json()
    };
    wait_until("the second runs", || {
        aws.instance(2).home().join("started").exists()
    });
    wait_until("the command is listed", || states(&[]) != json!([]));

    aws.skip_time(Duration::from_mins(15));
    assert_eq!(states(&[]), json!(["Success", "InProgress", "Pending"]));
    assert_eq!(
        states(&["--filters", "key=Status,value=Pending"]),
        json!(["Pending"])
    );
    assert_eq!(states(&["--instance-id", WEB_2]), json!(["InProgress"]));
    aws.skip_time(Duration::from_mins(5));
    assert_eq!(
        states(&[]),
        json!(["Success", "DeliveryTimedOut", "DeliveryTimedOut"])
    );
}
