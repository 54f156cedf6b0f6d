//! `adit exec` on many instances.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use adit_core::{Effect, Error, ErrorKind, Reporter, Result};
use adit_remote::run_command::{Job, Outcome};
use adit_remote::runner::{Capture, Command, Streams};
use adit_remote::{Host, InstanceId, Login, Remote, Wait};
use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::console::Console;
use super::exit::Exit;
use super::prefixed::Prefixed;
use super::session_args::OnSignal;
use super::{exec, stdin};

const LARGEST_STDIN: usize = 16 << 20;
const KEPT_FOR_JSON: usize = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Run on every instance that matches, and end with a table of exit codes
    #[arg(long)]
    all: bool,

    /// How the command gets there. AWS starts about 3 sessions a second, so large fleets want run-command, which runs as root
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
    /// Runs as root, takes no secrets and no stdin, and cuts long output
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
    let (failures, is_output_lost) = (Cell::new(0), Cell::new(false));
    let one = async |instance: InstanceId| {
        if is_output_lost.get() {
            return not_run(instance, "there was nowhere left to write its output");
        }
        if args
            .fleet
            .max_errors
            .is_some_and(|most| failures.get() > most)
        {
            return not_run(instance, "too many others had failed");
        }
        let host = remote.host_by_id(instance, login.user.clone(), Wait::new(args.session.wait));
        let outcome = if args.fleet.json {
            Box::pin(run_and_keep(&host, command, input)).await
        } else {
            Box::pin(run_and_show(&host, command, input, &is_output_lost)).await
        };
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

/// Keeps the output, for JSON.
async fn run_and_keep(host: &Host, command: &Command, mut input: &[u8]) -> Outcome {
    let [mut stdout, mut stderr] = [(); 2].map(|()| Capture::new(KEPT_FOR_JSON, command.masker()));
    let streams = Streams {
        stdin: &mut input,
        stdout: &mut stdout,
        stderr: &mut stderr,
    };
    let status = host.run(command, streams).await;
    let (stdout, stderr) = (stdout.finish(), stderr.finish());
    Outcome {
        is_cut: stdout.dropped + stderr.dropped > 0,
        stdout: stdout.text,
        stderr: stderr.text,
        ..without_output(host.instance().clone(), status)
    }
}

async fn run_and_show(
    host: &Host,
    command: &Command,
    mut input: &[u8],
    is_output_lost: &Cell<bool>,
) -> Outcome {
    let mut stdout = Prefixed::new(host.instance(), tokio::io::stdout());
    let mut stderr = Prefixed::new(host.instance(), tokio::io::stderr());
    let streams = Streams {
        stdin: &mut input,
        stdout: &mut stdout,
        stderr: &mut stderr,
    };
    let mut status = host.run(command, streams).await;
    let last_lines = async { written(stdout.shutdown().await.and(stderr.shutdown().await)) };
    if status.is_ok() {
        status = last_lines.await.and(status);
    } else {
        // A stalled reader must not hold up a timeout or Ctrl-C.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), last_lines).await;
    }
    is_output_lost.update(|is_lost| is_lost || stdout.has_failed || stderr.has_failed);
    without_output(host.instance().clone(), status)
}

async fn show(instance: &InstanceId, text: &str, stream: impl AsyncWrite + Unpin) -> Result<()> {
    let mut stream = Prefixed::new(instance, stream);
    written(
        stream
            .write_all(text.as_bytes())
            .await
            .and(stream.shutdown().await),
    )
}

/// A reader that has gone, as `head` does, is no error.
fn written(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::caused("cannot keep the command's output", &error)
                .with_effect(Effect::Started))
        }
        _ => Ok(()),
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
        show(&outcome.instance, &outcome.stdout, tokio::io::stdout()).await?;
        show(&outcome.instance, &outcome.stderr, tokio::io::stderr()).await?;
    }
    outcomes.extend(
        instances
            .into_iter()
            .map(|instance| not_run(instance, "Run Command has no record of it")),
    );
    Ok(outcomes)
}

fn not_run(instance: InstanceId, why: &str) -> Outcome {
    without_output(instance, Err(Error::new(ErrorKind::Unreachable, why)))
}

fn without_output(instance: InstanceId, status: Result<u8>) -> Outcome {
    Outcome {
        instance,
        status,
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
            Err(error) if error.effect() == Effect::Unknown => ("unknown", 255),
            Err(error) if error.effect() == Effect::None => ("not-started", 255),
            Err(error) if error.kind() == ErrorKind::TimedOut => ("timed-out", 124),
            Err(error) if error.kind() == ErrorKind::Interrupted => ("ended-early", 255),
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
