//! Snapshots of what users and their scripts see: the exit code, stdout and stderr of each case.
//!
//! Each test is a table of [`Case`]s with one file under `snapshots/`. After a change that is meant,
//! run `INSTA_UPDATE=always scripts/test messages::` and read the difference before you commit it.

mod cli;
mod plugin;
mod provider;

use std::thread;

use adit_sandbox::Sandbox;

use crate::support::aws;
use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::output::Output;

/// Patterns for what differs from one run to the next, and what stands in their place.
const FILTERS: &[(&str, &str)] = &[
    (r"/[^\s\x22]*/adit-test-\w+", "[HOME]"),
    (r"/[^\s\x22]*/adit-sandbox-\w+", "[SANDBOX]"),
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "[UUID]"),
    (r"\bsandbox-[0-9a-z]{16,}\b", "[SESSION]"),
    (r"\badit1-[\w-]+", "[VERSION]"),
    // Whether a wait lasts long enough to be announced depends on the machine's load.
    (r"(?m)^adit: waiting for .*\n", ""),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[TIME]"),
    // The tests choose every port that has five digits.
    (r"\b[2-6]\d{4}\b", "[PORT]"),
];

/// One run of adit, in a home and a sandbox of its own.
struct Case {
    title: &'static str,
    /// The arguments, quoted as for a shell.
    arguments: String,
    start: fn() -> (Home, Sandbox),
    prepare: fn(&mut Home, &Sandbox),
    run: fn(Command, &Sandbox) -> Output,
}

impl Case {
    /// Creates a case that runs to its end against the default sandbox.
    fn new(title: &'static str, arguments: impl Into<String>) -> Self {
        Self {
            title,
            arguments: arguments.into(),
            start: aws::start,
            prepare: |_, _| {},
            run: |command, _| command.run(),
        }
    }

    /// Starts another sandbox than the default one.
    fn start(self, start: fn() -> (Home, Sandbox)) -> Self {
        Self { start, ..self }
    }

    /// Sets the scene before adit starts.
    fn prepare(self, prepare: fn(&mut Home, &Sandbox)) -> Self {
        Self { prepare, ..self }
    }

    /// Runs the command in another way, for a case in which something happens meanwhile.
    fn run(self, run: fn(Command, &Sandbox) -> Output) -> Self {
        Self { run, ..self }
    }

    fn record(&self) -> String {
        let (mut home, aws) = (self.start)();
        (self.prepare)(&mut home, &aws);
        let command = home.adit(shlex::split(&self.arguments).unwrap());
        let output = (self.run)(command, &aws);
        entry(self.title, &format!("adit {}", self.arguments), &output)
    }
}

/// Runs the cases side by side, and compares them with the snapshot called `name`.
#[track_caller]
fn check(name: &str, cases: &[Case]) {
    let entries: Vec<String> = thread::scope(|scope| {
        let running: Vec<_> = cases
            .iter()
            .map(|case| scope.spawn(|| case.record()))
            .collect();
        running
            .into_iter()
            .map(|case| case.join().unwrap())
            .collect()
    });
    assert_snapshot(name, &entries);
}

/// Returns one case's part of a snapshot.
fn entry(title: &str, command_line: &str, output: &Output) -> String {
    format!("## {title}\n$ {command_line}\n{}", output.snapshot())
}

#[track_caller]
fn assert_snapshot(name: &str, entries: &[String]) {
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (pattern, replacement) in FILTERS {
        settings.add_filter(pattern, *replacement);
    }
    settings.bind(|| insta::assert_snapshot!(name, entries.join("\n")));
}
