//! A reset of the agent's own socket hands a frame on twice, and nothing on the wire shows it.

use std::fs;
use std::io::Write;
use std::thread;
use std::time::Duration;

use adit_sandbox::{Sandbox, SessionKind};

use crate::support::aws::{self, assert_nothing_left, noise};
use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::output::Output;
use crate::support::wait_until;

/// Longer than adit's own timeouts for a start, and shorter than the one for a silent instance.
const HANG: Duration = Duration::from_secs(100);

/// Runs each case on a thread of its own, since a case may have to wait out a timeout.
fn side_by_side<T: Send + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, check: fn(T)) {
    thread::scope(|scope| {
        for case in cases {
            let thread = thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, move || check(case)).unwrap();
        }
    });
}

fn keep_input(home: &Home) -> Command {
    let script = "cat >received && touch saw-the-end";
    home.adit(["exec", "web-1", "--", "sh", "-c", script])
        .deadline(HANG)
}

#[track_caller]
fn assert_no_wrong_byte(aws: &Sandbox, input: &[u8], output: Output) {
    assert_eq!(aws.repeated_frames(), 1, "{output}");
    let folder = aws.instance(1).home();
    let received = fs::read(folder.join("received")).unwrap_or_default();
    assert!(
        input.starts_with(&received),
        "the command received wrong bytes\n{output}"
    );
    if output.code() == Some(0) || folder.join("saw-the-end").exists() {
        assert!(received == input, "the input was cut short\n{output}");
    }
    if output.code() != Some(0) {
        output.exits_with(255).says("adit: error");
    }
}

#[test]
fn a_command_never_receives_a_wrong_byte() {
    // A short input fits one frame with all of its framing, so its copy looks like more input.
    let cases = [
        (100, 0),
        (300_000, 0),
        (300_000, 5000),
        (300_000, 150_000),
        (300_000, 299_500),
    ];
    side_by_side(cases, |(length, after_bytes)| {
        let (home, aws) = aws::start();
        let mut child = keep_input(&home).open_stdin().spawn();
        wait_until("the command runs", || {
            aws.instance(1).home().join("received").exists()
        });
        aws.repeat_frame(SessionKind::Terminal, after_bytes);
        let mut stdin = child.take_stdin();
        thread::spawn(move || stdin.write_all(&noise(length)));
        let output = child.wait();
        assert_nothing_left(&home, &aws);
        assert_no_wrong_byte(&aws, &noise(length), output);
    });
}

#[test]
fn a_frame_that_is_repeated_while_the_runner_starts_does_no_harm() {
    side_by_side([0, 1100, 2200, 3300, 4400], |after_bytes| {
        let (home, aws) = aws::start();
        aws.repeat_frame(SessionKind::Terminal, after_bytes);
        let output = keep_input(&home).stdin(noise(50_000)).run();
        assert_nothing_left(&home, &aws);
        assert_no_wrong_byte(&aws, &noise(50_000), output);
    });
}

#[test]
fn a_copy_is_sent_again_and_arrives_whole() {
    side_by_side([20_000, 100_000, 290_000], |after_bytes| {
        let (home, aws) = aws::start();
        let content = noise(300_000);
        home.write("file", &content);
        let there = home.write(aws.instance(1).home().join("file"), "old");
        aws.repeat_frame(SessionKind::Terminal, after_bytes);
        let output = home.adit(["cp", "file", "web-1:file"]).deadline(HANG).run();
        assert_eq!(aws.repeated_frames(), 1, "{output}");
        output.succeeds();
        assert!(fs::read(there).unwrap() == content, "the copy is damaged");
        assert_nothing_left(&home, &aws);
    });
}
