//! `adit shell`, on a real pseudo-terminal.

use adit_sandbox::Fault;

use crate::support::aws::{self, assert_nothing_left};
use crate::support::command::Signal;
use crate::support::terminal::Terminal;

#[test]
fn keys_size_and_exit_code_pass_and_the_terminal_is_restored() {
    let (home, aws) = aws::start();
    let mut terminal = Terminal::start(home.adit(["shell", "ubuntu@web-1"]));
    terminal.wait_until_raw();
    terminal.ask("stty size; echo in $HOME\r", "24 80");
    terminal.wait_for("/home/ubuntu");
    terminal.resize(132, 50);
    terminal.ask(
        "until [ \"$(stty size)\" != '24 80' ]; do :; done; stty size\r",
        "50 132",
    );
    terminal.ask("sh -c 'echo $((6 * 7)); exec sleep 600'\r", "42\r");
    terminal.ask("\x03", "^C");
    terminal.ask("exit $((5 + 2))\r", "logout");
    assert_eq!(terminal.finish(), Some(7));
    assert_nothing_left(&home, &aws);
}

#[test]
fn every_other_way_out_restores_the_terminal_too() {
    let (home, aws) = aws::start();
    for (way, code) in [("signal", 143), ("escape", 255), ("terminated", 255)] {
        let mut terminal = Terminal::start(home.adit(["shell", "web-1"]));
        terminal.wait_until_raw();
        match way {
            "signal" => terminal.signal(Signal::TERM),
            "escape" => terminal.ask("\r~.", "disconnected"),
            _ => aws.end_sessions(),
        }
        assert_eq!(terminal.finish(), Some(code), "{way}");
        assert_nothing_left(&home, &aws);
    }
}

#[test]
fn without_a_target_one_is_picked() {
    let (home, _aws) = aws::start();
    let mut terminal = Terminal::start(home.adit(["shell"]));
    terminal.wait_for("web-2");
    terminal.ask("web-2\r", "$ ");
    terminal.ask(
        "echo on $AWS_SSM_INSTANCE_ID; exit\r",
        "on i-00000000000000002",
    );
    assert_eq!(terminal.finish(), Some(0));
    home.adit(["shell"])
        .run()
        .exits_with(255)
        .says("no terminal to choose one on");
}

#[test]
fn a_policy_that_allows_only_the_accounts_shell_is_enough() {
    let (home, aws) = aws::start();
    aws.intercept(|request| {
        request.parameters["DocumentName"]
            .is_string()
            .then_some(Fault::Refuse(400, "AccessDeniedException"))
    });
    home.adit(["shell", "web-1"])
        .stdin("echo $((6 * 7))\n")
        .run()
        .succeeds()
        .says("42");
}
