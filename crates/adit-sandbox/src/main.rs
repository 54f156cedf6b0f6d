//! The sandbox's command line.

#![expect(
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "no protocol shares these streams"
)]

mod flags;
mod own_server;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use adit_sandbox::Sandbox;
use clap::Parser;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::flags::Flags;

/// A stand-in for AWS on loopback, for trying adit and testing Terraform modules.
///
/// Its instances are i-00000000000000001 (Name web-1), i-00000000000000002 (web-2) and so on, all
/// tagged Role=web. An instance is this computer: its commands run as you, with no isolation.
///
/// It also has the Lambda function `echo`, which returns its payload, and the RDS instance `db-1`
/// with its secret `db-1/master`. No server stands behind that instance without --database-server.
#[derive(Parser)]
#[command(name = "adit-sandbox", version, max_term_width = 100)]
enum Cli {
    /// Run a command against a new sandbox, and exit with its code
    Run {
        #[command(flatten)]
        flags: Flags,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Print the environment that leads to a new sandbox, and serve until interrupted
    Serve(Flags),
}

fn main() -> ExitCode {
    let (flags, command) = match Cli::parse() {
        Cli::Run { flags, command } => (flags, command),
        Cli::Serve(flags) => (flags, Vec::new()),
    };
    run(flags, &command).unwrap_or_else(|error| {
        eprintln!("adit-sandbox: {error}");
        ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            125
        })
    })
}

fn run(flags: Flags, command: &[OsString]) -> io::Result<ExitCode> {
    let flap_after = flags.flap_after;
    let own_servers = flags.database_server.clone();
    let sandbox = flags.start()?;
    if io::stderr().is_terminal() {
        eprintln!(
            "adit-sandbox: the instances are this computer. Their commands run as you, with no isolation."
        );
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let flap = async {
        if let Some(delay) = flap_after {
            tokio::time::sleep(delay).await;
            sandbox.flap_sockets(usize::MAX, 1011, "The sandbox drops every socket");
        }
        std::future::pending().await
    };
    let code = runtime.block_on(async {
        tokio::select! {
            code = supervise(&sandbox, command) => code,
            never = flap => never,
        }
    })?;
    for action in sandbox.unused_denials() {
        eprintln!("adit-sandbox: --deny {action} met no request");
    }
    for denial in sandbox.policy_denials() {
        eprintln!("adit-sandbox: the policy denied {denial}");
    }
    // A change that is still under way has to end first.
    drop(sandbox);
    for (_, server) in own_servers {
        if let Err(why) = server.restore() {
            eprintln!("adit-sandbox: cannot restore the password of {why}");
        }
    }
    Ok(code)
}

async fn supervise(sandbox: &Sandbox, command: &[OsString]) -> io::Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let Some((program, arguments)) = command.split_first() else {
        print!("{}", exports(sandbox));
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        return Ok(ExitCode::SUCCESS);
    };

    let mut child = tokio::process::Command::new(program);
    for name in aws_variables() {
        child.env_remove(name);
    }
    let child = child
        .args(arguments)
        .envs(sandbox.environment())
        .env("NO_PROXY", no_proxy())
        .env("no_proxy", no_proxy())
        .spawn();
    let mut child = child.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot run {}: {error}", program.display()),
        )
    })?;
    let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let status = loop {
        let passed_on = tokio::select! {
            status = child.wait() => break status?,
            // A terminal sends this to the command too, and Terraform takes a second one badly.
            _ = interrupt.recv() => continue,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        let _ = id.map(|id| kill_process(id, passed_on));
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}

fn exports(sandbox: &Sandbox) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let unset = aws_variables().map(|name| format!("unset {}\n", quote(&name.to_string_lossy())));
    let variables = sandbox
        .environment()
        .into_iter()
        .chain([("NO_PROXY", no_proxy()), ("no_proxy", no_proxy())]);
    unset
        .chain(variables.map(|(name, value)| format!("export {name}={}\n", quote(&value))))
        .collect()
}

fn aws_variables() -> impl Iterator<Item = OsString> {
    std::env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| name.as_encoded_bytes().starts_with(b"AWS_"))
}

/// A company's proxy cannot reach this computer's loopback.
fn no_proxy() -> String {
    match std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")) {
        Ok(others) if !others.is_empty() => format!("{others},127.0.0.1"),
        _ => "127.0.0.1".to_owned(),
    }
}
