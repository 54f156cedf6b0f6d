//! The stand-in for `session-manager-plugin`, whose lines other programs parse.

use std::net::TcpListener;

use serde_json::json;

use super::{assert_snapshot, entry};
use crate::support::aws::{self, WEB_1};
use crate::support::command::Signal;
use crate::support::ports::free_port;
use crate::support::servers::{connect, echo, exchange};
use crate::support::tools;

const PLUGIN: &str = "session-manager-plugin";

#[test]
fn plugin() {
    let (home, aws) = aws::start();
    home.link_program(PLUGIN, tools::ADIT);
    let mut entries = Vec::new();
    for (title, arguments) in [
        ("no arguments", &[][..]),
        ("the version", &["--version"]),
        ("too few arguments", &["{}"]),
        ("a bad response", &["{", "us-east-1", "StartSession"]),
    ] {
        let output = home.command(PLUGIN).args(arguments).run();
        let line = format!("{PLUGIN} {}", arguments.join(" "));
        entries.push(entry(title, line.trim_end(), &output));
    }

    // The session is started as the aws CLI would, which would add lines of its own to a failure.
    let start = |document: &str, parameters: serde_json::Value| {
        let request = json!({"Target": WEB_1, "DocumentName": document, "Parameters": parameters});
        let script = "import botocore.session, json, sys; \
            client = botocore.session.get_session().create_client('ssm', endpoint_url=sys.argv[1]); \
            print(json.dumps(client.start_session(**json.loads(sys.argv[2]))))";
        let response = home
            .command(tools::program("ansible", "python"))
            .args(["-c", script, &aws.endpoint(), &request.to_string()])
            .run()
            .succeeds();
        home.command(PLUGIN).arg(response.stdout_text()).args([
            "us-east-1",
            "StartSession",
            "",
            &request.to_string(),
        ])
    };
    let forward = |local_port: u16| {
        let parameters = json!({"portNumber": [echo().to_string()], "localPortNumber": [local_port.to_string()]});
        start("AWS-StartPortForwardingSession", parameters)
    };
    let line = format!("{PLUGIN} RESPONSE us-east-1 StartSession '' REQUEST");

    let parameters = json!({
        "command": ["sh -c 'echo out; echo err >&2; exit 3'"],
        "separateOutputStream": ["true"],
    });
    let output = start("AWS-StartNonInteractiveCommand", parameters).run();
    entries.push(entry("a command", &line, &output));

    let port = free_port();
    let mut child = forward(port).spawn();
    child.wait_for("Waiting for connections");
    let connection = connect(port);
    exchange(&connection, b"ping").unwrap();
    let output = child.wait_for("Connection accepted");
    entries.push(entry("a port with a connection", &line, &output));
    drop(child);

    let mut child = forward(free_port()).spawn();
    child.wait_for("Waiting for connections");
    child.signal(Signal::INT);
    entries.push(entry("a port, until Ctrl-C", &line, &child.wait()));

    let mut child = forward(free_port()).spawn();
    child.wait_for("Waiting for connections");
    aws.end_sessions();
    entries.push(entry("a port, until AWS ends it", &line, &child.wait()));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let output = forward(taken.local_addr().unwrap().port()).run();
    entries.push(entry("a port in use", &line, &output));

    assert_snapshot("plugin", &entries);
}
