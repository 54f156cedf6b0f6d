//! The `adit` command.

use std::io::Read;
use std::net::TcpListener;

use adit_sandbox::{Break, Config, Database, DatabaseKind, Fault, Function, Power, Sandbox};
use serde_json::json;

use super::{Case, check};
use crate::support::aws::{Userland, WEB_1, WEB_2};
use crate::support::command::{Command, Signal};
use crate::support::databases::{ID, OLD, SECRET};
use crate::support::home::Home;
use crate::support::output::Output;
use crate::support::ports::ClosedPort;
use crate::support::servers::{connect, echo, local_port, serve};

fn deny_sessions(_: &mut Home, aws: &Sandbox) {
    aws.deny("ssm:StartSession");
}

fn disconnect_web_2(_: &mut Home, aws: &Sandbox) {
    aws.instance(2).set_power(Power::ConnectionLost);
}

/// Ends the session once the command has printed `started`. Its input stays open meanwhile.
fn lose_the_session(command: Command, aws: &Sandbox) -> Output {
    let mut child = command.open_stdin().spawn();
    let _stdin = child.take_stdin();
    child.wait_for("started");
    aws.end_sessions();
    child.wait()
}

fn interrupt_after_a_line(command: Command, _: &Sandbox) -> Output {
    let mut child = command.spawn();
    child.wait_for_lines(1);
    child.signal(Signal::INT);
    child.wait()
}

#[test]
fn usage() {
    check(
        "usage",
        &[
            Case::new("an unknown command", "exce"),
            Case::new("no command to run", "exec web-1"),
            Case::new("a bad target", "exec tag:Role -- true"),
            Case::new("a bad duration", "exec web-1 --timeout 5 -- true"),
            Case::new("a bad variable", "exec web-1 -e NAME -- true"),
            Case::new("an unset secret", "exec web-1 --forward-env TOKEN -- true"),
            Case::new("no source of a password", "rotate --secret s"),
        ],
    );
}

#[test]
fn ls() {
    check(
        "ls",
        &[
            Case::new("a table", "ls").prepare(disconnect_web_2),
            Case::new("JSON", "ls web-1 --json"),
            Case::new("no match", "ls web-9"),
            Case::new("denied", "ls").prepare(|_, aws| aws.deny("ssm:*")),
            Case::new("wrong keys", "ls").prepare(|home, _| {
                home.set_env("AWS_SECRET_ACCESS_KEY", "wrong");
            }),
            Case::new("no keys", "ls").prepare(|home, _| {
                home.remove_env("AWS_ACCESS_KEY_ID");
            }),
            Case::new("no region", "ls").prepare(|home, _| {
                home.remove_env("AWS_REGION")
                    .remove_env("AWS_DEFAULT_REGION");
            }),
        ],
    );
}

#[test]
fn exec() {
    check(
        "exec",
        &[
            Case::new("success", "exec web-1 -- sh -c 'echo out; echo err >&2'"),
            Case::new("failure", "exec web-1 -- sh -c 'printf oops >&2; exit 42'"),
            Case::new("timeout", "exec web-1 --timeout 3s -- sleep 600"),
            Case::new(
                "interrupted",
                "exec web-1 -- sh -c 'echo started; exec sleep 600'",
            )
            .run(interrupt_after_a_line),
            Case::new("lost session", "exec web-1 -- sh -c 'echo started; cat'")
                .run(lose_the_session),
            Case::new("denied", "exec web-1 -- true").prepare(deny_sessions),
            Case::new("dead keys", format!("exec {WEB_1} -- true")).prepare(|home, _| {
                home.set_env("AWS_ACCESS_KEY_ID", "DELETED");
            }),
            Case::new("not connected", format!("exec {WEB_2} -- true")).prepare(disconnect_web_2),
            Case::new("no reply to StartSession", "exec web-1 -- true")
                .prepare(|_, aws| aws.fail("ssm:StartSession", 1, Fault::After(Break::Close))),
            Case::new("no match", "exec web-9 -- true"),
            Case::new("ambiguous", "exec tag:Role=web -- true"),
            Case::new("unknown user", "exec no-such-user@web-1 -- true"),
            Case::new("Windows", "exec web-2 -- true")
                .prepare(|_, aws| aws.instance(2).make_windows()),
            Case::new("missing tool", "exec web-1 -- true")
                .start(|| Userland::Dash.start_without(&["base64"], Config::default())),
        ],
    );
}

#[test]
fn fleet() {
    // One at a time, so that the lines have an order.
    const ALL: &str = "exec tag:Role=web --all --concurrency 1";
    const SCRIPT: &str =
        "-- sh -c 'echo hello; case $AWS_SSM_INSTANCE_ID in *2) echo oops >&2; exit 3; esac'";
    check(
        "fleet",
        &[
            Case::new("one fails", format!("{ALL} {SCRIPT}")),
            Case::new("JSON", format!("{ALL} --json {SCRIPT}")),
            Case::new("one is not connected", format!("{ALL} -- true")).prepare(disconnect_web_2),
            Case::new(
                "one is not connected, JSON",
                format!("{ALL} --json -- true"),
            )
            .prepare(disconnect_web_2),
            Case::new("too many errors", format!("{ALL} --max-errors 0 -- false")),
            Case::new("Run Command", format!("{ALL} --via run-command {SCRIPT}")),
            Case::new(
                "Run Command, JSON",
                format!("{ALL} --via run-command --json {SCRIPT}"),
            ),
            Case::new(
                "Run Command on one instance",
                format!("exec web-2 --via run-command {SCRIPT}"),
            ),
            Case::new(
                "Run Command takes no secret",
                "exec web-1 --via run-command --forward-env LANG -- true",
            ),
            Case::new(
                "no reply to SendCommand",
                "exec web-1 --via run-command -- true",
            )
            .prepare(|_, aws| aws.fail("ssm:SendCommand", 1, Fault::After(Break::Close))),
        ],
    );
}

#[test]
fn cp() {
    let case = |title, arguments| {
        Case::new(title, arguments).prepare(|home, aws| {
            home.write("folder/file", "here");
            home.write(aws.instance(1).home().join("there/file"), "there");
        })
    };
    check(
        "cp",
        &[
            case("an upload", "cp folder/file web-1:"),
            case("a download", "cp -r web-1:there ."),
            case("no remote side", "cp folder/file other"),
            case("a local directory without -r", "cp folder web-1:"),
            case("a remote directory without -r", "cp web-1:there ."),
            case("no local source", "cp absent web-1:"),
            case("no remote source", "cp web-1:absent ."),
            case("no remote directory", "cp folder/file web-1:no/such/file"),
            case("no local directory", "cp web-1:there/file no/such/file"),
        ],
    );
}

#[test]
fn tunnel() {
    let open = echo();
    let refusing = ClosedPort::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap().port();
    check(
        "tunnel",
        &[
            Case::new("ready", format!("tunnel web-1 -L {open}")).run(|command, _| {
                let mut child = command.spawn();
                child.wait_for("127.0.0.1:");
                child.signal(Signal::INT);
                child.wait()
            }),
            Case::new(
                "JSON",
                format!("tunnel web-1 --json -L db.localhost:{open}"),
            )
            .run(interrupt_after_a_line),
            Case::new(
                "a refusing port",
                format!("tunnel web-1 --json -L {}", refusing.port()),
            )
            .run(|command, _| {
                let mut child = command.spawn();
                let port = local_port(&child.wait_for_lines(1)[0]);
                connect(port).read(&mut [0]).unwrap_err();
                child.wait_for("could not connect");
                child.signal(Signal::INT);
                child.wait()
            }),
            Case::new(
                "a command",
                format!("tunnel web-1 -L {open} -- sh -c 'echo $ADIT_HOST $ADIT_PORT; exit 7'"),
            ),
            Case::new("a port in use", format!("tunnel web-1 -L {taken}:{open}")),
            Case::new("an empty part", "tunnel web-1 -L 22:"),
            Case::new("a bad host", "tunnel web-1 -L a/b:22"),
            Case::new("denied", format!("tunnel web-1 -L {open}")).prepare(deny_sessions),
            Case::new("not connected", format!("tunnel {WEB_2} -L {open}"))
                .prepare(disconnect_web_2),
            Case::new(
                "no such document",
                format!("tunnel web-1 -L {open} --document Mine"),
            ),
        ],
    );
}

#[test]
fn proxy_and_shell() {
    let greeter = serve(|mut stream| std::io::Write::write_all(&mut stream, b"started\n").unwrap());
    let refusing = ClosedPort::new();
    let until_the_other_side_ends = |command: Command, _: &Sandbox| {
        let mut child = command.open_stdin().spawn();
        let _stdin = child.take_stdin();
        child.wait()
    };
    check(
        "proxy_and_shell",
        &[
            Case::new("a connection", format!("proxy {WEB_1} {greeter}"))
                .run(until_the_other_side_ends),
            Case::new(
                "a refusing port",
                format!("proxy web-1 {}", refusing.port()),
            )
            .run(until_the_other_side_ends),
            Case::new("a denied proxy", format!("proxy web-1 {greeter}")).prepare(deny_sessions),
            Case::new("a shell's exit code", "shell web-1").run(|command, _| {
                let mut output = command.stdin("exit 7\n").run();
                // The prompt and the echo are the instance's own, and race with each other.
                output.stdout.clear();
                output
            }),
            Case::new("a shell with no target", "shell"),
            Case::new("a denied shell", "shell web-1").prepare(deny_sessions),
        ],
    );
}

#[test]
fn doctor() {
    check(
        "doctor",
        &[
            Case::new("healthy", "doctor --target web-1"),
            Case::new("healthy, JSON", "doctor --target web-1 --json"),
            Case::new("offline", "doctor --target web-2").prepare(disconnect_web_2),
            Case::new("denied", "doctor --target web-1").prepare(deny_sessions),
            Case::new("denied, JSON", "doctor --target web-1 --json").prepare(deny_sessions),
        ],
    );
}

#[test]
fn invoke() {
    fn deploy(_: &mut Home, aws: &Sandbox) {
        aws.add_function("echo", Function::default());
        let failing = Function {
            code: |_| Err("out of order".to_owned()),
            ..Function::default()
        };
        aws.add_function("fails", failing);
    }
    check(
        "invoke",
        &[
            Case::new("success", r#"invoke echo --payload '{"a":1}'"#).prepare(deploy),
            Case::new("JSON", r#"invoke echo --json --payload '{"a":1}'"#).prepare(deploy),
            Case::new("failure", "invoke fails").prepare(deploy),
            Case::new("no such function", "invoke absent"),
            Case::new("denied", "invoke echo").prepare(|home, aws| {
                deploy(home, aws);
                aws.deny("lambda:InvokeFunction");
            }),
            Case::new("unknown outcome", "invoke echo").prepare(|home, aws| {
                deploy(home, aws);
                aws.fail("lambda:InvokeFunction", 1, Fault::After(Break::Close));
            }),
        ],
    );
}

#[test]
fn rotate() {
    fn add_database(_: &mut Home, aws: &Sandbox) {
        let database = Database::new(DatabaseKind::RdsInstance, "postgres", "postgres", OLD);
        aws.add_database(ID, database);
        let secret = json!({"password": OLD, "dbInstanceIdentifier": ID});
        aws.put_secret(SECRET, Some(("AWSCURRENT", &secret.to_string())));
    }
    let generate = format!("rotate --secret {SECRET} --generate");
    check(
        "rotate",
        &[
            Case::new("success", &generate).prepare(add_database),
            Case::new("JSON", format!("{generate} --json")).prepare(add_database),
            Case::new("no such secret", &generate),
            Case::new(
                "a check with no verdict",
                format!("rotate --secret {SECRET} --check"),
            ),
            Case::new(
                "a strategy for a master",
                format!("{generate} --strategy single-user --rds-instance {ID}"),
            ),
            Case::new(
                "a strategy with no user",
                format!("{generate} --strategy single-user"),
            )
            .prepare(add_database),
            Case::new("denied", &generate).prepare(|home, aws| {
                add_database(home, aws);
                aws.deny("rds:ModifyDBInstance");
            }),
            Case::new("unknown outcome", format!("{generate} --timeout 5s")).prepare(
                |home, aws| {
                    add_database(home, aws);
                    aws.fail("rds:ModifyDBInstance", 1, Fault::Before(Break::Close));
                },
            ),
        ],
    );
}
