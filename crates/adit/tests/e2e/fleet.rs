//! `adit ls` and `adit exec --all`.

use adit_sandbox::{Break, Config, Fault, Power};
use serde_json::Value;

use crate::support::aws::{self, WEB_1, WEB_2, assert_nothing_left};

const SCRIPT: &str = r#"echo "hello $0"; case $AWS_SSM_INSTANCE_ID in *00007) printf oops >&2; exit 3;; *00008) seq 9999;; esac"#;

#[test]
fn ls_lists_every_page() {
    let (home, aws) = aws::start_with(Config {
        instances: 120,
        ..Config::default()
    });
    aws.instance(2).set_power(Power::ConnectionLost);
    let table = home
        .adit(["ls"])
        .run()
        .succeeds()
        .says("i-00000000000000002 web-2 10.0.0.12 Sandbox Linux 3.3.987.0 ConnectionLost");
    assert_eq!(table.stdout_text().lines().count(), 121);
    assert_eq!(
        home.adit(["ls", "web-120", "--json"])
            .run()
            .succeeds()
            .json()[0]["name"],
        "web-120"
    );
    aws.deny("ssm:DescribeInstanceProperties");
    home.adit(["ls", WEB_1])
        .run()
        .succeeds()
        .says("names are left out")
        .says("Online");
}

#[test]
fn fifty_throttled_instances_are_each_reported_rightly() {
    let (home, aws) = aws::start_with(Config {
        instances: 50,
        ..Config::default()
    });
    aws.instance(2).set_power(Power::ConnectionLost);
    // Someone else is spending the account's quota too.
    let mut random = fastrand::Rng::with_seed(1);
    aws.intercept(move |request| {
        (request.action == "ssm:StartSession" && random.u8(..5) == 0)
            .then_some(Fault::Refuse(400, "ThrottlingException"))
    });
    let output = home
        .adit([
            "exec",
            "tag:Role=web",
            "--all",
            "--",
            "sh",
            "-c",
            SCRIPT,
            "you",
        ])
        .run()
        .exits_with(255);
    assert_eq!(
        output
            .stdout_text()
            .lines()
            .filter(|line| line.ends_with(": hello you"))
            .count(),
        49
    );
    assert_eq!(
        output
            .stderr_text()
            .lines()
            .filter(|line| line.split_whitespace().nth(1) == Some("0"))
            .count(),
        48
    );
    output
        .says("i-00000000000000007: oops")
        .says("i-00000000000000007 3")
        .says(&format!(
            "{WEB_2} not-started web-2 {WEB_2} is not connected"
        ));
    assert_nothing_left(&home, &aws);
}

#[test]
fn every_instance_gets_the_input_and_too_many_errors_stop_the_rest() {
    let (home, _aws) = aws::start();
    let all = || home.adit(["exec", "tag:Role=web", "--all"]);
    all()
        .args(["--", "cat"])
        .stdin("input")
        .run()
        .succeeds()
        .says(&format!("{WEB_1}: input"))
        .says(&format!("{WEB_2}: input"));
    all()
        .args(["--concurrency=1", "--max-errors=0", "--", "false"])
        .run()
        .exits_with(255)
        .says(&format!("{WEB_2} not-started web-2 too many"));
    for (flags, command) in [
        ("--concurrency=1", "echo"),
        ("--concurrency=1", "printf x"),
        ("--via=run-command", "echo"),
    ] {
        let line = format!("adit exec tag:Role=web --all {flags} -- {command} >/dev/full");
        let output = home
            .command("sh")
            .args(["-c", &line])
            .run()
            .exits_with(255)
            .says("No space left");
        assert!(
            flags.contains("via") || output.contains("nowhere left to write"),
            "{output}"
        );
    }
}

#[test]
fn run_command_reaches_a_thousand() {
    let (home, aws) = aws::start_with(Config {
        instances: 1000,
        ..Config::default()
    });
    aws.instance(2).set_power(Power::ConnectionLost);
    let command = home.adit([
        "exec",
        "tag:Role=web",
        "--all",
        "--via",
        "run-command",
        "--json",
        "--",
        "sh",
        "-c",
        SCRIPT,
        "{{ssm:x}}",
    ]);
    let rows: Vec<Value> = command
        .run()
        .exits_with(255)
        .stdout_text()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        rows.iter()
            .filter(|row| row["exit_code"] == 0 && row["stdout"] == "hello {{ssm:x}}\n")
            .count(),
        997
    );
    assert_eq!(
        [
            &rows[1]["state"],
            &rows[6]["exit_code"],
            &rows[7]["output_cut"]
        ],
        [&Value::from("not-started"), &3.into(), &true.into()]
    );
    assert!(rows[6]["stderr"].as_str().unwrap().starts_with("oops"));
    assert_eq!(
        (aws.count("ssm:SendCommand"), aws.count("ssm:StartSession")),
        (1, 0)
    );
    assert!(
        aws.requests()
            .iter()
            .all(|request| !request.parameters.to_string().contains("{{"))
    );
}

#[test]
fn run_command_refuses_secrets_and_input_and_is_never_sent_twice() {
    let (mut home, aws) = aws::start();
    home.set_env("TOKEN", "secret");
    let exec = || home.adit(["exec", "web-1", "--via", "run-command"]);
    exec()
        .args(["--forward-env", "TOKEN", "--", "true"])
        .run()
        .exits_with(255)
        .says("no secrets");
    exec()
        .args(["--", "cat"])
        .stdin("input")
        .run()
        .exits_with(255)
        .says("no stdin");
    let dots = |count| {
        exec()
            .args(["--", "sh", "-c", &format!("yes ● | head -{count}")])
            .run()
            .succeeds()
    };
    assert_eq!(
        dots(1000).does_not_say("cut").stdout_text().lines().count(),
        1000
    );
    dots(7000).says("AWS cut the output short");
    exec()
        .args(["--", "sh", "-c", "exit 194"])
        .run()
        .exits_with(195)
        .says("the agent would reboot");
    exec()
        .args(["--timeout=1s", "--", "sleep", "600"])
        .run()
        .exits_with(124);
    aws.deny("ssm:GetCommandInvocation");
    dots(1000)
        .says("only the start of")
        .says("AWS cut the output short");
    aws.fail("ssm:SendCommand", 1, Fault::After(Break::Close));
    exec()
        .args(["--", "true"])
        .run()
        .exits_with(255)
        .says("It is unknown whether the command was sent");
    assert_eq!(aws.count("ssm:SendCommand"), 6);
}
