//! Sockets that will not open or will not last, and agents that do not answer.

use std::fs;
use std::time::Duration;

use adit_sandbox::{Fault, Sandbox};

use crate::support::aws::{self, WEB_1, WEB_2, assert_nothing_left};
use crate::support::home::Home;
use crate::support::servers::{connect, echo, exchange, local_port, tunnel};

const UPGRADE: &str = "ssmmessages:OpenDataChannel";
const UNAVAILABLE: Fault = Fault::Refuse(503, "ServiceUnavailable");
/// The two minutes that the manual states, and time to spare.
const TWO_MINUTES_OR_SO: Duration = Duration::from_secs(145);

#[test]
fn a_socket_that_never_lasts_is_tried_with_pauses_and_given_up_with_its_reason() {
    let (home, aws) = aws::start();
    let exec = home.adit(["exec", "web-1", "--", "sh", "-c", "echo started; sleep 600"]);
    let mut child = exec.deadline(TWO_MINUTES_OR_SO).spawn();
    child.wait_for("started");
    aws.flap_sockets(usize::MAX, 1013, "the relay is overloaded");
    child
        .wait()
        .exits_with(255)
        .says("warning")
        .says("1013")
        .says("the relay is overloaded");
    let resumes = aws.count("ssm:ResumeSession");
    assert!((3..=100).contains(&resumes), "{resumes} resumes");
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_socket_that_is_dropped_a_few_times_costs_no_connection() {
    let (home, aws) = aws::start();
    let (_tunnel, port) = tunnel(&home, echo(), &[]);
    let stream = connect(port);
    exchange(&stream, b"before").unwrap();
    aws.flap_sockets(4, 1011, "internal error");
    exchange(&stream, b"after").unwrap();
    assert_eq!(aws.count("ssm:ResumeSession"), 5);
    assert_eq!(aws.count("ssm:StartSession"), 1);
}

fn assert_a_command_runs_once(home: &Home, aws: &Sandbox) {
    home.adit([
        "exec",
        "web-1",
        "--wait",
        "2m",
        "--",
        "sh",
        "-c",
        "echo ran >>runs",
    ])
    .deadline(TWO_MINUTES_OR_SO)
    .run()
    .succeeds();
    let runs = fs::read_to_string(aws.instance(1).home().join("runs")).unwrap();
    assert_eq!(runs, "ran\n");
    assert_nothing_left(home, aws);
}

/// `host` is empty for the instance itself, or else ends in a colon.
fn assert_a_tunnel_works(home: &Home, aws: &Sandbox, target: &str, host: &str) {
    let forward = format!("-L{host}{}", echo());
    let command = home.adit(["tunnel", target, "--json", "--wait", "2m", &forward]);
    let mut child = command.deadline(TWO_MINUTES_OR_SO).spawn();
    exchange(&connect(local_port(&child.wait_for_lines(1)[0])), b"ping").unwrap();
    drop(child);
    assert_nothing_left(home, aws);
}

#[track_caller]
fn assert_both_hops_were_tried(aws: &Sandbox) {
    let mut requests = aws.requests();
    requests.retain(|request| request.action == "ssm:StartSession");
    for hop in [WEB_1, WEB_2] {
        let was_tried = requests
            .iter()
            .any(|request| request.parameters["Target"] == hop);
        assert!(was_tried, "{hop} was not tried");
    }
}

#[test]
fn an_upgrade_that_gets_a_503_is_tried_again_within_wait() {
    let (home, aws) = aws::start();
    aws.fail(UPGRADE, 2, UNAVAILABLE);
    assert_a_command_runs_once(&home, &aws);
    aws.fail(UPGRADE, 2, UNAVAILABLE);
    assert_a_tunnel_works(&home, &aws, "web-1", "");
}

#[test]
fn a_hop_whose_upgrades_get_a_503_is_passed_over() {
    let (home, aws) = aws::start();
    let mut targets = Vec::new();
    aws.intercept(move |request| {
        if request.action == "ssm:StartSession" {
            targets.push(request.parameters["Target"].clone());
        }
        let is_first_hop = targets.first() == targets.last();
        (request.action == UPGRADE && is_first_hop).then_some(UNAVAILABLE)
    });
    assert_a_tunnel_works(&home, &aws, "tag:Role=web", "db.localhost:");
    assert_both_hops_were_tried(&aws);
}

#[test]
fn a_command_whose_agent_stays_silent_is_started_again_within_wait() {
    let (home, aws) = aws::start();
    aws.instance(1).silence_agent(1);
    assert_a_command_runs_once(&home, &aws);
}

#[test]
fn a_tunnel_whose_agent_stays_silent_is_started_again_within_wait() {
    let (home, aws) = aws::start();
    aws.instance(1).silence_agent(1);
    assert_a_tunnel_works(&home, &aws, "web-1", "");
}

#[test]
fn a_hop_whose_agent_stays_silent_is_passed_over() {
    let (home, aws) = aws::start();
    aws.instance(1).silence_agent(usize::MAX);
    assert_a_tunnel_works(&home, &aws, "tag:Role=web", "db.localhost:");
    assert_both_hops_were_tried(&aws);
}

mod soak {
    use std::io::{Read, Write};
    use std::thread;

    use adit_sandbox::Config;

    use super::*;
    use crate::support::aws::noise;
    use crate::support::command::Signal;

    #[test]
    #[ignore = "waits for over five minutes; scripts/soak runs it"]
    fn a_tunnel_through_an_agent_that_ignores_duplicates_outlives_a_cut() {
        let (home, aws) = aws::start_with(Config {
            agent_version: "3.2.985.0".into(),
            round_trip: Duration::from_millis(100),
            ..Config::default()
        });
        let (_tunnel, port) = tunnel(&home, echo(), &[]);
        let stream = connect(port);
        let sent = noise(200_000);
        let mut received = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).unwrap());
            // Once the echo has begun, acknowledgements are on their way, and the cut loses them.
            (&stream).read_exact(&mut received[..1]).unwrap();
            aws.cut_sockets();
            (&stream).read_exact(&mut received[1..]).unwrap();
        });
        assert!(received == sent);
        thread::sleep(Duration::from_secs(330));
        exchange(&stream, b"still here").unwrap();
        assert_eq!(aws.count("ssm:StartSession"), 1);
    }

    #[test]
    #[ignore = "waits for over three minutes; scripts/soak runs it"]
    fn a_command_that_finished_while_adit_was_stopped_gives_its_real_result() {
        let (home, aws) = aws::start();
        let script = "echo started; sleep 10; echo finished; exit 7";
        let mut child = home
            .adit(["exec", "web-1", "--", "sh", "-c", script])
            .spawn();
        child.wait_for("started");
        child.signal(Signal::STOP);
        thread::sleep(Duration::from_secs(190));
        child.signal(Signal::CONT);
        assert_eq!(
            child.wait().exits_with(7).stdout_text(),
            "started\nfinished\n"
        );
        assert_nothing_left(&home, &aws);
    }
}
