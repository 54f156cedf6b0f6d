//! The official aws CLI and plugin keep the sandbox honest. Then adit stands in for that plugin.

use std::net::TcpListener;

use adit_sandbox::{Config, Sandbox};
use serde_json::json;

use crate::support::aws::{self, RTT, WEB_1, assert_nothing_left, noise};
use crate::support::command::{Child, Command, Signal};
use crate::support::home::Home;
use crate::support::ports::free_port;
use crate::support::servers::{connect, echo, exchange};
use crate::support::sshd::Sshd;
use crate::support::terminal::Terminal;
use crate::support::tools;

fn start(adit_as_plugin: bool) -> (Home, Sandbox) {
    let (home, aws) = aws::start_with(Config {
        round_trip: RTT,
        ..Config::default()
    });
    home.link_program("aws", tools::program("aws-cli", "aws"));
    if adit_as_plugin {
        home.adit(["install", "--plugin", "bin"]).run().succeeds();
    } else {
        home.link_program(
            "session-manager-plugin",
            tools::program("aws-cli", "session-manager-plugin"),
        );
    }
    (home, aws)
}

fn start_session(home: &Home, document: &str, parameters: &serde_json::Value) -> Command {
    home.command("aws").args([
        "ssm",
        "start-session",
        "--target",
        WEB_1,
        "--document-name",
        document,
        "--parameters",
        &parameters.to_string(),
    ])
}

fn forward(home: &Home, local_port: u16) -> Child {
    let parameters =
        json!({"portNumber": [echo().to_string()], "localPortNumber": [local_port.to_string()]});
    start_session(home, "AWS-StartPortForwardingSession", &parameters)
        .own_process_group()
        .spawn()
}

fn forwards_a_port_and_carries_ssh(home: &Home, aws: &Sandbox) {
    let port = free_port();
    let mut cli = forward(home, port);
    cli.wait_for("Waiting for connections")
        .says("Starting session with SessionId: sandbox-")
        .says(&format!("Port {port} opened"));
    for stream in [connect(port), connect(port)] {
        exchange(&stream, &noise(300_000)).unwrap();
    }
    cli.signal_group(Signal::INT);
    cli.wait().says("Exiting session with sessionId");
    assert_nothing_left(home, aws);

    let sshd = Sshd::start(home);
    let proxy = "-oProxyCommand=aws ssm start-session --target %h --document-name AWS-StartSSHSession --parameters portNumber=%p";
    sshd.client(home, "ssh")
        .args([proxy, WEB_1, "echo hello world"])
        .run()
        .succeeds()
        .says("hello world");
}

#[test]
fn the_official_plugin_works_against_the_sandbox_unchanged() {
    let (home, aws) = start(false);
    forwards_a_port_and_carries_ssh(&home, &aws);
    let mut terminal =
        Terminal::start(
            home.command("aws")
                .args(["ssm", "start-session", "--target", WEB_1]),
        );
    terminal.wait_for("$ ");
    terminal.ask("echo $((6 * 7))\n", "42");
    terminal.ask("exit\n", "Exiting session");
}

#[test]
fn the_aws_cli_runs_every_kind_of_session_through_adit() {
    let (home, aws) = start(true);
    forwards_a_port_and_carries_ssh(&home, &aws);
    let mut terminal =
        Terminal::start(
            home.command("aws")
                .args(["ssm", "start-session", "--target", WEB_1]),
        );
    terminal.wait_for("$ ");
    terminal.ask("echo $((6 * 7))\r", "42");
    terminal.ask("exit\r", "Exiting session with sessionId");
    assert_eq!(terminal.finish(), Some(0));

    start_session(
        &home,
        "AWS-StartInteractiveCommand",
        &json!({"command": ["echo $((6 * 7))"]}),
    )
    .run()
    .succeeds()
    .says("42");
    let separate = json!({"command": ["sh -c 'echo out; echo err >&2; exit 3'"], "separateOutputStream": ["true"]});
    let output = start_session(&home, "AWS-StartNonInteractiveCommand", &separate)
        .run()
        .succeeds()
        .says("EXIT_CODE: 3");
    assert!(
        output.stdout_text().contains("\nout\n") && output.stderr_text().starts_with("err\n"),
        "{output}"
    );

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(
        forward(&home, taken.local_addr().unwrap().port())
            .wait()
            .fails()
            .stdout_text()
            .contains("address already in use")
    );
    assert_nothing_left(&home, &aws);
}

#[test]
fn the_arguments_of_ecs_packer_and_old_clis_are_understood() {
    let (home, aws) = start(true);
    let plugin = || home.command("session-manager-plugin");
    assert_eq!(
        plugin().arg("--version").run().succeeds().stdout_text(),
        "1.2.764.0\n"
    );
    plugin().run().succeeds();
    plugin()
        .args(["{", "us-east-1", "StartSession"])
        .run()
        .exits_with(255)
        .says("is not JSON");

    let start = format!(
        "import botocore.session, json; print(json.dumps(botocore.session.get_session().create_client('ssm', endpoint_url='{}')\
         .start_session(Target='{WEB_1}', DocumentName='AWS-StartInteractiveCommand', Parameters={{'command': ['echo $((6 * 7))']}})))",
        aws.endpoint()
    );
    let response = || {
        home.command(tools::program("ansible", "python"))
            .args(["-c", &start])
            .run()
            .succeeds()
            .stdout_text()
    };
    let ecs = response()
        .replace("SessionId", "sessionId")
        .replace("TokenValue", "tokenValue")
        .replace("StreamUrl", "streamUrl");
    for (response, rest) in [
        (
            ecs,
            &["", r#"{"Target":"ecs:c_t_r"}"#, "https://ecs.test"][..],
        ),
        (
            response(),
            &["", r#"{"Target":"i-1","Reason":null}"#, "wss://stream.test"],
        ),
        (response(), &[]),
    ] {
        plugin()
            .args([&response, "us-east-1", "StartSession"])
            .args(rest)
            // The caller's credentials may be ones that only it could get.
            .env("AWS_ACCESS_KEY_ID", "")
            .run()
            .succeeds()
            .says("42");
    }
}

#[test]
fn ansible_runs_a_raw_task_through_adit() {
    let (home, aws) = start(true);
    // The connection looks its bucket up even when it copies nothing.
    let s3 = crate::support::servers::serve(|mut stream| {
        use std::io::{BufRead, Write};
        std::io::BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .for_each(drop);
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nx-amz-bucket-region: us-east-1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    });
    let variables = json!({
        "ansible_connection": "amazon.aws.aws_ssm", "ansible_aws_ssm_region": "us-east-1", "ansible_aws_ssm_bucket_name": "unused",
        "ansible_aws_ssm_plugin": home.join("bin/session-manager-plugin"),
    });
    let ansible = home
        .command(tools::program("ansible", "ansible"))
        .env("AWS_ENDPOINT_URL_S3", format!("http://127.0.0.1:{s3}"));
    ansible
        .args([
            "all",
            "-i",
            &format!("{WEB_1},"),
            "-e",
            &variables.to_string(),
            "-m",
            "raw",
            "-a",
            "echo answer $((6 * 7))",
        ])
        .run()
        .succeeds()
        .says("answer 42");
    assert_nothing_left(&home, &aws);
}
