//! What a time limit ends, and what is refused before a command starts.

use std::fs;
use std::time::Duration;

use adit_core::{Effect, ErrorKind};
use adit_remote::Command;

use crate::support::{Machine, Userland, on_userlands, wait_until};

fn is_running(id: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{id}/stat"));
    status.is_ok_and(|status| !status.contains(") Z "))
}

on_userlands!(a_stop_ends_children_in_other_process_groups_also_without_setsid);
async fn a_stop_ends_children_in_other_process_groups_also_without_setsid(userland: Userland) {
    for has_setsid in [true, false] {
        let machine = Machine::new(userland);
        if !has_setsid {
            machine.uninstall("setsid");
        }
        // GNU's timeout starts a process group of its own.
        let line = "/usr/bin/timeout 600 sh -c 'trap \"\" TERM; echo $$ >id.new; mv id.new id; exec sleep 600'; echo next";
        let mut stdout = Vec::new();
        let streams = adit_remote::Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut stdout,
            stderr: &mut tokio::io::sink(),
        };
        let cancel = async {
            wait_until(|| machine.home("id").exists()).await;
            adit_core::Error::new(ErrorKind::TimedOut, "too late")
        };
        let command = Command::shell(line).timeout(Some(Duration::from_mins(10)));
        let error = machine
            .host
            .run_until(&command, streams, cancel)
            .await
            .unwrap_err();
        assert_eq!(error.details(), ["The command had started, and was ended."]);
        let id = fs::read_to_string(machine.home("id")).unwrap();
        wait_until(|| !is_running(id.trim())).await;
        assert_eq!(stdout, b"");
        assert_eq!(machine.shell("echo again").await.text(), "again\n");
    }
}

on_userlands!(a_read_only_variable_is_adits_error_where_the_shell_has_one);
async fn a_read_only_variable_is_adits_error_where_the_shell_has_one(userland: Userland) {
    let machine = Machine::new(userland);
    let command = Command::shell("echo $UID").env("UID", "1234").unwrap();
    let ran = machine.run(&command, tokio::io::empty()).await;
    if userland != Userland::Bash {
        return assert_eq!(ran.text(), "1234\n");
    }
    let error = ran.outcome.unwrap_err();
    assert_eq!(error.effect(), Effect::None);
    assert!(error.summary().contains("UID read-only"), "{error}");
}

#[tokio::test]
async fn a_script_that_is_refused_unsent_was_never_started() {
    let machine = Machine::new(Userland::Dash);
    let ran = machine
        .run(&Command::script(b"a\0b"), tokio::io::empty())
        .await;
    assert_eq!(
        ran.outcome.unwrap_err().details(),
        ["The command was never started."]
    );
}
