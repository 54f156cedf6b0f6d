//! Instances whose `dd` loses bytes, or whose pipes are small. adit works there, or refuses at the start.

use std::fs;
use std::time::Duration;

use adit_sandbox::{Config, Sandbox};

use crate::support::aws::{self, assert_nothing_left, noise};
use crate::support::home::Home;
use crate::support::output::Output;
use crate::support::poll;

const HANG: Duration = Duration::from_mins(1);

/// Runs a script that first leaves its pid in a file. Returns `None` if adit refused at the start,
/// with an error that names `cause`.
fn run_unless_refused(
    (home, aws): (&Home, &Sandbox),
    flags: &[&str],
    script: &str,
    input: &[u8],
    cause: &str,
) -> Option<Output> {
    let pid_file = aws.instance(1).home().join("pid");
    let _ = fs::remove_file(&pid_file);
    let exec = home.adit(["exec", "web-1"]).args(flags);
    let exec = exec.args(["--", "sh", "-c", &format!("echo $$ >pid; {script}")]);
    let output = exec.stdin(input).deadline(HANG).run();
    if pid_file.exists() {
        return Some(output);
    }
    output.exits_with(255).says("adit: error").says(cause);
    None
}

/// Checks output, input and a copy each way, with bytes in which newlines are far apart.
fn assert_right_bytes_or_a_refusal(home: &Home, aws: &Sandbox, cause: &str) {
    let mut content = noise(300_000);
    for (index, byte) in content.iter_mut().enumerate() {
        if index % 3000 == 1 {
            *byte = b'\n';
        } else if *byte == b'\n' {
            *byte = 0;
        }
    }
    let there = home.write(aws.instance(1).home().join("file"), &content);
    // The pause keeps the end of the job apart from the output, so that only data can be lost.
    for (script, input) in [
        ("cat file; sleep 1", &[][..]),
        ("cat file", &[]),
        ("cat", &content),
    ] {
        let Some(output) = run_unless_refused((home, aws), &[], script, input, cause) else {
            home.adit(["cp", "web-1:file", "file"])
                .deadline(HANG)
                .run()
                .fails()
                .says(cause);
            return assert_nothing_left(home, aws);
        };
        assert!(
            output.code() == Some(0) && output.stdout == content,
            "`{script}` gave {} of {} bytes and exit code {:?}\n{}",
            output.stdout.len(),
            content.len(),
            output.code(),
            output.stderr_text()
        );
    }
    home.adit(["cp", "web-1:file", "file"])
        .deadline(HANG)
        .run()
        .succeeds();
    fs::remove_file(&there).unwrap();
    home.adit(["cp", "file", "web-1:file"])
        .deadline(HANG)
        .run()
        .succeeds();
    assert!(fs::read(there).unwrap() == content);
    assert_nothing_left(home, aws);
}

#[test]
fn a_dd_that_drops_bytes_damages_nothing() {
    let tools = Home::new();
    let dd = tools.write_executable("userland/dd", include_str!("uutils-dd.pl"));
    let block = tools.write("block", [&b"a\n"[..], &[0; 3000]].concat());
    let through_dd = |operand: &str| {
        let line = format!("{} bs=4096 {operand} <{}", dd.display(), block.display());
        tools
            .command("sh")
            .args(["-c", &line])
            .run()
            .succeeds()
            .stdout
            .len()
    };
    assert_eq!([through_dd(""), through_dd("iflag=fullblock")], [2, 3002]);

    let (home, aws) = aws::start_with(Config {
        path: format!("{}:/usr/bin:/bin", tools.join("userland").display()).into(),
        ..Config::default()
    });
    assert_right_bytes_or_a_refusal(&home, &aws, "dd");
}

/// An account whose instances have pipes of 8 KiB, for as long as `tools` lives.
fn with_small_pipes(tools: &Home) -> (Home, Sandbox) {
    tools.write("small-pipes.c", include_str!("small-pipes.c"));
    let compile = ["-shared", "-fPIC", "-o", "small-pipes.so", "small-pipes.c"];
    tools.command("cc").args(compile).run().succeeds();
    let preload = format!("LD_PRELOAD={}", tools.join("small-pipes.so").display());
    // 1032 is F_GETPIPE_SZ.
    let measure = [
        &preload,
        "sh",
        "-c",
        ": | perl -e 'print fcntl(STDIN, 1032, 0)'",
    ];
    assert_eq!(
        tools.command("env").args(measure).run().stdout_text(),
        "8192"
    );
    aws::start_with(Config {
        launcher: vec!["/usr/bin/env".into(), preload.into()],
        ..Config::default()
    })
}

#[test]
fn small_pipes_damage_nothing() {
    let tools = Home::new();
    let (home, aws) = with_small_pipes(&tools);
    assert_right_bytes_or_a_refusal(&home, &aws, "pipe");
}

#[test]
fn with_small_pipes_a_timeout_still_ends_a_command_behind_unread_input() {
    let tools = Home::new();
    let (home, aws) = with_small_pipes(&tools);
    let flags = ["--timeout", "3s"];
    let input = noise(1_000_000);
    if let Some(output) =
        run_unless_refused((&home, &aws), &flags, "exec sleep 600", &input, "pipe")
    {
        output.exits_with(124);
        let pid = fs::read_to_string(aws.instance(1).home().join("pid")).unwrap();
        let arguments = format!("/proc/{}/cmdline", pid.trim());
        let is_gone = || {
            fs::read(&arguments)
                .unwrap_or_default()
                .is_empty()
                .then_some(())
        };
        assert!(
            poll(Duration::from_secs(10), is_gone).is_some(),
            "the command is still running"
        );
    }
    assert_nothing_left(&home, &aws);
}
