//! Commands, under each shell that instances have.

use std::fs;
use std::io;
use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind};
use adit_remote::{Command, Streams};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::io::{empty, repeat, sink};
use tokio_util::io::StreamReader;

use crate::support::{Machine, Userland, noise, on_userlands, wait_until, within_deadline};

/// Waits until a command has written a whole line to a file in the home, and returns that line.
async fn line_in(machine: &Machine, name: &str) -> String {
    let read = || fs::read_to_string(machine.home(name)).unwrap_or_default();
    wait_until(|| read().ends_with('\n')).await;
    read().trim_end().to_owned()
}

async fn wait_for_exit(pid: &str) {
    // In a container nothing may reap an orphan, so a zombie counts as gone.
    wait_until(|| {
        let status = fs::read_to_string(format!("/proc/{pid}/stat"));
        status.map_or(true, |status| status.contains(") Z "))
    })
    .await;
}

on_userlands!(the_streams_stay_apart_and_the_status_comes_back);
async fn the_streams_stay_apart_and_the_status_comes_back(userland: Userland) {
    let machine = Machine::new(userland);
    let line = "printf out; printf err >&2; printf more; exit 7";
    let ran = machine.shell(line).await;
    assert_eq!(ran.outcome, Ok(7));
    assert_eq!(ran.stdout, b"outmore");
    assert_eq!(ran.stderr, b"err");

    let merged = Command::shell(line).merge_output();
    assert_eq!(machine.run(&merged, empty()).await.stdout, b"outerrmore");
    assert_eq!(machine.shell("kill -9 $$").await.outcome, Ok(137));
    let missing = Command::argv(&["no-such-program"]);
    assert_eq!(machine.run(&missing, empty()).await.outcome, Ok(127));
    assert_eq!(machine.warnings(), []);
}

on_userlands!(any_bytes_pass_through_whole);
async fn any_bytes_pass_through_whole(userland: Userland) {
    let machine = Machine::new(userland);
    let inputs = [
        Vec::new(),
        vec![0],
        (0..=255).collect(),
        vec![0; 70_000],
        noise(65_536),
        noise(600_001),
    ];
    for input in inputs {
        let ran = machine.run(&Command::argv(&["cat"]), &input[..]).await;
        assert_eq!(ran.outcome, Ok(0));
        assert!(ran.stdout == input, "{} bytes came back wrong", input.len());
    }
}

on_userlands!(arguments_and_variables_stay_text);
async fn arguments_and_variables_stay_text(userland: Userland) {
    let machine = Machine::new(userland);
    let words = [
        "",
        "two  words",
        "'; touch injected; '",
        "$(touch injected) `touch injected` $HOME *",
        "line\nbreak\r\n",
        "\\0 \\n %s é \u{3}\u{4}",
    ];
    for word in words {
        let command = Command::argv(&["sh", "-c", r#"printf '%s|%s' "$1" "$WORD""#, "sh", word]);
        let ran = machine
            .run(&command.env("WORD", word).unwrap(), empty())
            .await;
        assert_eq!(ran.text(), format!("{word}|{word}"));
    }
    assert!(!machine.home("injected").exists());
}

on_userlands!(a_script_has_its_own_stdin_however_it_was_saved);
async fn a_script_has_its_own_stdin_however_it_was_saved(userland: Userland) {
    let machine = Machine::new(userland);
    for script in [
        "cat\necho end\n",
        "\u{feff}#!/usr/bin/env sh\r\ncat\r\necho end\r\n",
    ] {
        let command = Command::script(script.as_bytes());
        assert_eq!(machine.run(&command, &b"in "[..]).await.text(), "in end\n");
    }
}

on_userlands!(one_command_leaves_nothing_for_the_next);
async fn one_command_leaves_nothing_for_the_next(userland: Userland) {
    let machine = Machine::new(userland);
    let first = Command::shell("cd /; export LEFT=over; head -c 3")
        .env("GIVEN", "once")
        .unwrap();
    assert_eq!(machine.run(&first, repeat(b'y')).await.text(), "yyy");

    let second = machine.shell(r#"echo "$LEFT$GIVEN$PWD"; cat"#).await.text();
    assert_eq!(machine.home(""), std::path::Path::new(second.trim_end()));
    assert_eq!(fs::read_dir(machine.home("")).unwrap().count(), 0);
}

on_userlands!(commands_run_side_by_side);
async fn commands_run_side_by_side(userland: Userland) {
    let machine = Machine::new(userland);
    // None ends until all have started.
    let lines = ["a", "b", "c"].map(|name| {
        format!(
            ": >{name}; until [ -e a ] && [ -e b ] && [ -e c ]; do sleep 0.05; done; printf {name}"
        )
    });
    let all = join_all(lines.iter().map(|line| machine.shell(line))).await;
    let printed: String = all.into_iter().map(|ran| ran.text()).collect();
    assert_eq!(printed, "abc");
}

on_userlands!(a_time_limit_ends_the_command);
async fn a_time_limit_ends_the_command(userland: Userland) {
    let machine = Machine::new(userland);
    let command = Command::shell("sleep 600").timeout(Some(Duration::from_millis(200)));
    let error = machine.run(&command, empty()).await.outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error:#}");
    assert_eq!(error.effect(), Effect::Started);
    assert_eq!(machine.shell("echo next").await.text(), "next\n");
}

on_userlands!(cancelling_ends_the_children_too);
async fn cancelling_ends_the_children_too(userland: Userland) {
    let machine = Machine::new(userland);
    let command = Command::shell("(trap '' TERM; sh -c 'echo $$ >child; exec sleep 600') & wait");
    let streams = Streams {
        stdin: &mut empty(),
        stdout: &mut sink(),
        stderr: &mut sink(),
    };
    let cancel = async {
        line_in(&machine, "child").await;
        Error::new(ErrorKind::Interrupted, "cancelled")
    };
    let outcome = machine.host.run_until(&command, streams, cancel).await;
    let error = outcome.unwrap_err();
    assert_eq!(error.summary(), "cancelled");
    assert_eq!(error.effect(), Effect::Started);
    wait_for_exit(&line_in(&machine, "child").await).await;
}

on_userlands!(a_command_ends_with_its_session);
async fn a_command_ends_with_its_session(userland: Userland) {
    let machine = Machine::new(userland);
    let pid = tokio::select! {
        _ = machine.shell("echo $$ >pid; exec sleep 600") => panic!("it ended by itself"),
        pid = line_in(&machine, "pid") => pid,
    };
    wait_for_exit(&pid).await;
}

on_userlands!(a_daemon_does_not_hold_up_the_end);
async fn a_daemon_does_not_hold_up_the_end(userland: Userland) {
    let machine = Machine::new(userland);
    let daemon = "(until [ -e go ] || [ ! -e \"$HOME\" ]; do sleep 0.1; done; echo late; echo alive >proof) &";
    let ran = machine.shell(&format!("{daemon} echo started")).await;
    assert_eq!(ran.text(), "started\n");
    assert_eq!(machine.shell(": >go; echo next").await.text(), "next\n");
    assert_eq!(line_in(&machine, "proof").await, "alive");
}

on_userlands!(input_that_fails_never_looks_complete);
async fn input_that_fails_never_looks_complete(userland: Userland) {
    let machine = Machine::new(userland);
    let failure = stream::once(async {
        line_in(&machine, "received").await;
        Err(io::Error::other("the disk has gone"))
    });
    let input = stream::iter([Ok(Bytes::from("half\n"))]).chain(failure);
    let command = Command::shell("cat >received && touch saw-the-end");
    let ran = machine
        .run(&command, Box::pin(StreamReader::new(input)))
        .await;
    let error = ran.outcome.unwrap_err();
    assert!(error.summary().contains("the disk has gone"), "{error:#}");
    assert!(!machine.home("saw-the-end").exists());
}

on_userlands!(a_reader_that_has_gone_ends_the_command);
async fn a_reader_that_has_gone_ends_the_command(userland: Userland) {
    let machine = Machine::new(userland);
    let (mut stdout, reader) = tokio::io::duplex(1);
    drop(reader);
    let streams = Streams {
        stdin: &mut empty(),
        stdout: &mut stdout,
        stderr: &mut sink(),
    };
    let outcome = machine.host.run(&Command::argv(&["yes"]), streams).await;
    assert_eq!(outcome, Ok(141));
}

#[tokio::test]
async fn a_missing_tool_is_named_and_nothing_runs() {
    let machine = Machine::new(Userland::Dash);
    machine.uninstall("base64");
    let ran = within_deadline(machine.shell(": >ran")).await;
    let error = ran.outcome.unwrap_err();
    assert!(error.summary().ends_with("it lacks base64"), "{error:#}");
    assert_eq!(error.effect(), Effect::None);
    assert!(!machine.home("ran").exists());
}
