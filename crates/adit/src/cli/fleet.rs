//! `adit exec` on many instances.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use adit_core::{Error, ErrorKind, Reporter, Result};
use adit_remote::run_command::{Job, Outcome};
use adit_remote::runner::{Capture, Command, Streams};
use adit_remote::{Host, InstanceId, Login, Remote, Wait};
use futures_util::StreamExt;
use tokio_util::io::InspectWriter;

use super::console::Console;
use super::exit::Exit;
use super::session_args::OnSignal;
use super::{exec, stdin};

const LARGEST_STDIN: usize = 16 << 20;
const KEPT_FOR_JSON: usize = 1 << 20;
/// A longer line is broken, so that output without newlines cannot fill the memory.
const LONGEST_LINE: usize = 64 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Run on every instance that matches, and end with a table of exit codes
    #[arg(long)]
    all: bool,

    /// How the command gets there. AWS starts about 3 sessions a second, so large fleets want run-command
    #[arg(long, value_name = "WAY", default_value = "session")]
    via: Via,

    /// How many instances at once [default: 10, or 50 with run-command]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,

    /// Start on no more instances once more than this many have failed
    #[arg(long, value_name = "N")]
    max_errors: Option<usize>,

    /// Print one line of JSON for each instance, with its output
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Via {
    Session,
    /// Takes no secrets and no stdin, and cuts long output
    RunCommand,
}

impl FleetArgs {
    pub fn is_wanted(&self) -> bool {
        self.all || self.json || self.via == Via::RunCommand
    }
}

pub async fn run(
    args: &exec::Args,
    login: Login,
    command: Command,
    console: &Arc<Console>,
) -> Result<Exit> {
    let has_input = !args.no_stdin && stdin::is_ready();
    if !has_input && !args.no_stdin && !io::stdin().is_terminal() {
        console.warn(
            &Error::failed("stdin gave nothing within a second, so the commands get no input")
                .hint("Give -n, or redirect stdin from a file."),
        );
    }
    let input = if has_input {
        stdin::read(Path::new("-"), "stdin", LARGEST_STDIN)?
    } else {
        Vec::new()
    };
    let fleet = &args.fleet;
    if fleet.via == Via::RunCommand && (!input.is_empty() || !args.forward_env.is_empty()) {
        return Err(Error::usage(
            "Run Command takes no stdin and no secrets: AWS keeps all that it is sent",
        )
        .hint("Leave --via out."));
    }
    let work = async |remote: &Remote| {
        let wait = Wait::new(args.session.wait);
        let instances = if fleet.all {
            remote.resolve_all(&login.target, wait).await?
        } else {
            vec![remote.resolve(&login.target, wait).await?]
        };
        let mut outcomes = match fleet.via {
            Via::Session => by_sessions(args, remote, instances, &login, &command, &input).await,
            Via::RunCommand => by_run_command(args, remote, instances, login.clone()).await?,
        };
        outcomes.sort_by(|a, b| a.instance.cmp(&b.instance));
        report(&outcomes, fleet, console)
    };
    args.session
        .supervise(console, OnSignal::Interrupt, work)
        .await
}

async fn by_sessions(
    args: &exec::Args,
    remote: &Remote,
    instances: Vec<InstanceId>,
    login: &Login,
    command: &Command,
    input: &[u8],
) -> Vec<Outcome> {
    let failures = std::cell::Cell::new(0);
    let one = async |instance: InstanceId| {
        if args
            .fleet
            .max_errors
            .is_some_and(|most| failures.get() > most)
        {
            return not_run(instance, "too many others had failed");
        }
        let host = remote.host_by_id(instance, login.user.clone(), Wait::new(args.session.wait));
        let outcome = Box::pin(run_on(&host, command, input, args.fleet.json)).await;
        host.disconnect();
        failures.set(failures.get() + usize::from(outcome.status != Ok(0)));
        outcome
    };
    futures_util::stream::iter(instances)
        .map(one)
        .buffer_unordered(args.fleet.concurrency.unwrap_or(10).into())
        .collect()
        .await
}

async fn run_on(host: &Host, command: &Command, mut input: &[u8], keeps_output: bool) -> Outcome {
    let instance = host.instance();
    let capture = || {
        Capture::new(
            if keeps_output { KEPT_FOR_JSON } else { 0 },
            command.masker(),
        )
    };
    let (mut out, mut err) = (
        Prefixed::new(instance, io::stdout()),
        Prefixed::new(instance, io::stderr()),
    );
    let mut stdout = InspectWriter::new(capture(), |bytes| {
        out.push(if keeps_output { &[] } else { bytes })
    });
    let mut stderr = InspectWriter::new(capture(), |bytes| {
        err.push(if keeps_output { &[] } else { bytes })
    });
    let status = host
        .run(
            command,
            Streams {
                stdin: &mut input,
                stdout: &mut stdout,
                stderr: &mut stderr,
            },
        )
        .await;
    let (stdout, stderr) = (stdout.into_inner().finish(), stderr.into_inner().finish());
    let is_cut = keeps_output && stdout.dropped + stderr.dropped > 0;
    Outcome {
        instance: instance.clone(),
        status,
        stdout: stdout.text,
        stderr: stderr.text,
        is_cut,
    }
}

async fn by_run_command(
    args: &exec::Args,
    remote: &Remote,
    mut instances: Vec<InstanceId>,
    login: Login,
) -> Result<Vec<Outcome>> {
    let words = args
        .command
        .iter()
        .map(|word| word.to_str().map(str::to_owned))
        .collect::<Option<_>>();
    let job = Job {
        login,
        words: words.ok_or_else(|| Error::usage("Run Command takes only UTF-8 arguments"))?,
        environment: args.environment.clone(),
        timeout: args.timeout,
        concurrency: args.fleet.concurrency.unwrap_or(50).to_string(),
        max_errors: args
            .fleet
            .max_errors
            .map_or_else(|| "100%".to_owned(), |most| most.to_string()),
    };
    let mut outcomes = remote.run_command(&job).await?;
    instances.retain(|instance| {
        outcomes
            .binary_search_by(|outcome| outcome.instance.cmp(instance))
            .is_err()
    });
    for outcome in outcomes.iter().filter(|_| !args.fleet.json) {
        Prefixed::new(&outcome.instance, io::stdout()).push(outcome.stdout.as_bytes());
        Prefixed::new(&outcome.instance, io::stderr()).push(outcome.stderr.as_bytes());
    }
    outcomes.extend(
        instances
            .into_iter()
            .map(|instance| not_run(instance, "Run Command has no record of it")),
    );
    Ok(outcomes)
}

fn not_run(instance: InstanceId, why: &str) -> Outcome {
    Outcome {
        instance,
        status: Err(Error::new(ErrorKind::Unreachable, why)),
        stdout: String::new(),
        stderr: String::new(),
        is_cut: false,
    }
}

/// The exit code is the highest of them, and 255 stands for any failure of adit's own.
fn report(outcomes: &[Outcome], fleet: &FleetArgs, console: &Console) -> Result<Exit> {
    let mut rows = vec![["INSTANCE", "EXIT", ""].map(str::to_owned)];
    let mut highest = 0;
    for Outcome {
        instance,
        status,
        stdout,
        stderr,
        is_cut,
    } in outcomes
    {
        let (state, code) = match status {
            Ok(code) => ("exited", *code),
            Err(error) if error.kind() == ErrorKind::TimedOut => ("timed-out", 124),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => ("unknown", 255),
            Err(error)
                if error.kind() == ErrorKind::Unreachable
                    || adit_remote::runner::was_never_started(error) =>
            {
                ("not-started", 255)
            }
            Err(_) => ("failed", 255),
        };
        highest = highest.max(code);
        let error = status.as_ref().err().map(Error::summary);
        if fleet.json {
            console.json(&serde_json::json!({
                "instance_id": instance, "state": state, "exit_code": status.as_ref().ok(), "error": error,
                "stdout": stdout, "stderr": stderr, "output_cut": is_cut,
            }))?;
        }
        let remark = error.unwrap_or(if *is_cut {
            "AWS cut the output short"
        } else {
            ""
        });
        rows.push([
            instance.to_string(),
            status.as_ref().map_or(state.to_owned(), u8::to_string),
            remark.to_owned(),
        ]);
    }
    if !fleet.json {
        console.note(super::table(&rows));
    }
    Ok(Exit::Code(highest))
}

/// Writes whole lines, each after its instance's id. Dropping it ends the last one.
struct Prefixed<W: Write> {
    stream: W,
    prefix: String,
    line: Vec<u8>,
}

impl<W: Write> Prefixed<W> {
    fn new(instance: &InstanceId, stream: W) -> Self {
        Self {
            stream,
            prefix: format!("{instance}: "),
            line: Vec::new(),
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") || self.line.len() > LONGEST_LINE {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let _ = self.stream.write_all(
            &[
                self.prefix.as_bytes(),
                line.strip_suffix(b"\n").unwrap_or(&line),
                b"\n",
            ]
            .concat(),
        );
    }
}

impl<W: Write> Drop for Prefixed<W> {
    fn drop(&mut self) {
        if !self.line.is_empty() {
            self.end_line();
        }
    }
}
