//! The command line on streams that are slow, full, non-blocking or unread, and on a terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use crate::support::aws::{self, assert_nothing_left};
use crate::support::command::Signal;
use crate::support::ports::ClosedPort;
use crate::support::terminal::Terminal;
use crate::support::{DEADLINE, poll, servers, tools, wait_until};

#[test]
fn slow_input_is_waited_for_and_never_taken_for_empty() {
    let (home, aws) = aws::start();
    for (flag, target) in [("--all", "tag:Role=web"), ("--json", "web-1")] {
        let mut child = home
            .adit(["exec", target, flag, "--", "tee", "app.conf"])
            .open_stdin()
            .spawn();
        let started = aws.count("ssm:StartSession");
        child.wait_for("waiting for stdin");
        assert_eq!(aws.count("ssm:StartSession"), started);
        child.take_stdin().write_all(flag.as_bytes()).unwrap();
        child.wait().succeeds();
        assert_eq!(
            fs::read_to_string(aws.instance(1).home().join("app.conf")).unwrap(),
            flag
        );
    }
}

#[test]
fn a_proxy_that_cannot_write_or_read_fails() {
    let (home, _aws) = aws::start();
    let port = servers::serve(|mut stream| drop(stream.write_all(b"greeting")));
    let silent = servers::echo();
    for (line, said) in [
        (
            format!("adit proxy web-1 {port} >/dev/full"),
            "No space left",
        ),
        (format!("adit proxy web-1 {silent} <."), "Is a directory"),
        (
            r"(printf 'SSH-2.0-test\r\n'; sleep 2) | adit proxy web-1 --no-sshd >/dev/full"
                .to_owned(),
            "No space left",
        ),
    ] {
        home.command("sh")
            .args(["-c", &line])
            .run()
            .exits_with(255)
            .says(said);
    }
}

#[test]
fn non_blocking_streams_are_waited_for() {
    let (home, aws) = aws::start();
    let (input, mut to_adit) = std::io::pipe().unwrap();
    let (mut from_adit, output) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&input, true).unwrap();
    rustix::io::ioctl_fionbio(&output, true).unwrap();
    let script = "seq 30000; touch written; cat";
    let mut command = home
        .adit(["exec", "web-1", "--", "sh", "-c", script])
        .into_std();
    let mut child = command.stdin(input).stdout(output).spawn().unwrap();
    drop(command);
    wait_until("the pipe is full", || {
        rustix::io::ioctl_fionread(&from_adit).unwrap() > 60_000
            || aws.instance(1).home().join("written").exists()
    });
    to_adit.write_all(b"last").unwrap();
    drop(to_adit);
    let mut text = String::new();
    from_adit.read_to_string(&mut text).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(text.lines().count(), 30_001);
    assert!(text.ends_with("30000\nlast"));
}

#[test]
fn nohup_protects_a_command() {
    let (home, _aws) = aws::start();
    let script = "echo started; read -r line; echo $line";
    let mut child = home
        .command("nohup")
        .args(["adit", "exec", "web-1", "--", "sh", "-c", script])
        .open_stdin()
        .spawn();
    child.wait_for("started");
    child.signal(Signal::HUP);
    child.take_stdin().write_all(b"finished\n").unwrap();
    child.wait().succeeds().says("finished");
}

/// Returns a pipe that has no room left.
fn full_pipe() -> (std::io::PipeReader, std::io::PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

#[test]
fn an_unread_stderr_holds_up_neither_a_tunnel_nor_a_timeout() {
    let (home, aws) = aws::start();
    let (_unread, stderr) = full_pipe();
    let mut command = home
        .adit(["exec", "-n", "web-1", "--timeout", "1s", "--", "yes"])
        .into_std();
    command
        .stdout(stderr.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap();
    assert_eq!(
        poll(DEADLINE, || child.try_wait().unwrap()).unwrap().code(),
        Some(124)
    );

    let closed = ClosedPort::new();
    let mut command = home
        .adit([
            "tunnel",
            "web-1",
            "--json",
            "-L",
            &closed.port().to_string(),
        ])
        .into_std();
    let printed = home.join("printed");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(File::create(&printed).unwrap())
        .stderr(stderr)
        .spawn()
        .unwrap();
    let line = poll(DEADLINE, || {
        fs::read_to_string(&printed)
            .ok()
            .filter(|line| line.ends_with('\n'))
    });
    let port: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
    for _ in 0..3 {
        refused(u16::try_from(port["local_port"].as_u64().unwrap()).unwrap());
    }
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(poll(DEADLINE, || child.try_wait().unwrap()).is_some());
    assert_nothing_left(&home, &aws);
}

fn refused(port: u16) {
    let mut stream: TcpStream = servers::connect(port);
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert_eq!(outcome, Err(std::io::ErrorKind::ConnectionReset));
}

#[test]
fn a_repeated_warning_is_counted() {
    let (home, _aws) = aws::start();
    let closed = ClosedPort::new();
    let (mut tunnel, port) = servers::tunnel(&home, closed.port(), &[]);
    for _ in 0..12 {
        refused(port);
    }
    let output = tunnel.wait_for("(10 times so far)");
    assert_eq!(
        output.stderr_text().matches("warning").count(),
        2,
        "{output}"
    );
}

#[test]
fn a_command_on_a_terminal_gets_keys_sizes_and_its_exit_code() {
    let (home, aws) = aws::start();
    let script = r#"stty size; stty -echo; printf Password:; read -r word; stty echo; echo "${#word} $TERM $WORD"
        until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done
        trap 'exit 5' INT; echo resized; while :; do sleep 0.1; done"#;
    for target in ["web-1", "ubuntu@web-1"] {
        let command = home.adit([
            "exec",
            "-t",
            target,
            "--forward-env",
            "SECRET",
            "-eWORD=set",
            "--",
            "sh",
            "-c",
            script,
        ]);
        let mut terminal = Terminal::start(command.env("SECRET", "pl4nted-s3cret"));
        terminal.wait_for("24 80");
        terminal.wait_for("Password:");
        terminal.ask("hunter2hunter2\r", "14 xterm set");
        terminal.resize(120, 40);
        terminal.wait_for("resized");
        terminal.ask("\x03", "^C");
        assert_eq!(terminal.finish(), Some(5));
    }
    for secret in ["hunter2hunter2", "pl4nted-s3cret"] {
        aws::assert_aws_keeps_no(secret, &aws, &[]);
    }
    home.adit([
        "exec",
        "-t",
        "-n",
        "web-1",
        "--timeout",
        "1s",
        "--",
        "sleep",
        "600",
    ])
    .run()
    .exits_with(124)
    .says("hung up");
    assert_nothing_left(&home, &aws);
}

#[test]
fn plain_ssh_gets_a_login_shell_with_job_control_under_fips_algorithms() {
    let (home, aws) = aws::start();
    let printed = home
        .adit(["ssh-config", "web-*", "--region", "us-east-1"])
        .run()
        .succeeds();
    let fips = "Ciphers aes256-gcm@openssh.com\nKexAlgorithms ecdh-sha2-nistp384\nHostKeyAlgorithms ecdsa-sha2-nistp256\n";
    let settings = home.write("config", printed.stdout_text() + fips);
    let mut terminal = Terminal::start(
        home.command(tools::program("openssh", "ssh"))
            .arg("-F")
            .arg(settings)
            .arg("web-1"),
    );
    terminal.wait_for("$ ");
    terminal.ask(
        "echo $((6 * 7)) $USER; sh -c 'echo $((40 + 3)); exec sleep 600'\r",
        "42 ssm-user\r\n43",
    );
    terminal.ask("\x1a", "Stopped");
    terminal.ask("kill -9 %1; wait; echo $((40 + 4))\r", "44");
    terminal.ask("exit 6\r", "exit 6");
    terminal.ask("exit 6\r", "exit 6");
    assert_eq!(terminal.finish(), Some(6));
    assert_nothing_left(&home, &aws);
}

#[test]
fn those_who_type_as_for_ssh_get_a_hint() {
    let (home, _aws) = aws::start();
    home.adit(["exec", "web-1", "uptime"])
        .run()
        .exits_with(255)
        .says("Put -- before the command");
    home.adit(["exec", "web-1", "--", "ls | head"])
        .run()
        .exits_with(127)
        .says("-- sh -c 'ls | head'");
    home.adit(["exec", "web-1", "--", "missing"])
        .run()
        .exits_with(127)
        .does_not_say("hint");
    home.adit(["ssh-config", "a\nProxyCommand b"])
        .run()
        .exits_with(2)
        .says("is not a pattern");
    home.adit(["ssh-config", "--sshd", "--profile", "100% it's"])
        .run()
        .succeeds()
        .says(r#"proxy '%h' %p --profile="100%% it's""#);
}

#[test]
fn a_command_on_a_terminal_ends_with_its_input_or_its_reader() {
    let (home, _aws) = aws::start();
    home.adit(["exec", "-tn", "web-1", "--", "cat"])
        .run()
        .succeeds();
    let line = "{ adit exec -t web-1 -- yes; echo $? >&2; } | head -1";
    let output = home.command("sh").args(["-c", line]).run();
    assert_eq!(output.stderr_text(), "141\n");
}

#[test]
fn a_timeout_says_when_it_drops_output_that_nobody_reads() {
    let (home, _aws) = aws::start();
    let line = "{ adit exec web-1 --timeout 2s -- yes; touch ended; } | until [ -e ended ]; do sleep 0.1; done";
    let output = home.command("sh").args(["-c", line]).run();
    output.says("The end of its output was dropped");
}
