//! From a new terminal to a runner that is ready for jobs.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, text};
use tokio::time::timeout;

use super::lines::Lines;
use super::orders::Orders;
use super::wire::{Report, Startup, damaged_input};
use super::{Kind, Runner};
use crate::Host;
use crate::posix::{self, FAREWELL, GREETING};
use crate::transport::{Launcher, Terminal};

const START_TIMEOUT: Duration = Duration::from_mins(1);
/// How much is kept of what the terminal prints before the runner is ready.
const MAX_NOISE: usize = 2000;

/// Starts a terminal on the host, and the runner on that.
#[tracing::instrument(name = "runner", skip_all, fields(instance = %host.instance, user = host.user))]
pub(super) async fn start(host: &Host, kind: Kind, launcher: Box<dyn Launcher>) -> Result<Runner> {
    let process = launcher
        .spawn(
            Terminal::Line(&posix::bootstrap(kind)),
            host.wait,
            host.context(),
        )
        .await?;
    let mut runner = Runner {
        kind,
        input: process.input.into(),
        lines: Lines::new(process.output, host.instance.clone()),
        orders: Orders::new(),
        jobs: 0,
        has_gzip: false,
        read_only: Vec::new(),
    };
    let mut noise = String::new();
    let error = match timeout(START_TIMEOUT, greet(host, &mut runner, &mut noise)).await {
        Ok(Ok(())) => return Ok(runner),
        Ok(Err(error)) => error,
        Err(_) => Error::new(
            ErrorKind::Unreachable,
            "its shell did not answer in a minute",
        ),
    };
    let error = explain(host, error, &noise).await;
    Err(error.context(format!("cannot run commands on {}", host.instance)))
}

/// Sends each stage after its greeting. Until `stty` has run, the terminal would echo what is sent.
async fn greet(host: &Host, runner: &mut Runner, noise: &mut String) -> Result<()> {
    let mut stages = posix::stages(runner.kind, host.user.as_deref()).into_iter();
    let mut has_sent = false;
    loop {
        let line = runner.lines.next().await?;
        if line.ends_with(GREETING)
            && let Some(stage) = stages.next()
        {
            tracing::debug!("the terminal is ready for the next stage");
            runner.input.send(stage.into()).await;
            has_sent = true;
            noise.clear();
            continue;
        }
        if line == FAREWELL {
            let user = host.user.as_deref().unwrap_or_default();
            return Err(Error::failed(format!("sudo did not switch to the user {user:?}"))
                .hint("That user must exist, and the session's own user must be allowed sudo without a password or a terminal."));
        }
        match Report::parse(&line, 0) {
            Ok(Some(Report::Startup(Startup::Ready { has_gzip }))) => {
                tracing::debug!(has_gzip, "the runner is ready");
                runner.has_gzip = has_gzip;
                return Ok(());
            }
            Ok(Some(Report::Startup(Startup::Missing(tool)))) => {
                return Err(missing_tools(&format!(
                    "it lacks {}",
                    text::printable(&tool)
                )));
            }
            Ok(Some(Report::Startup(Startup::BrokenDd))) => {
                return Err(Error::failed("its dd loses data, or it has no /dev/zero")
                    .detail("The dd of uutils coreutils 0.0.30 drops bytes when it writes to a pipe.")
                    .hint("Upgrade uutils on the instance, or install the dd of GNU coreutils or busybox."));
            }
            Ok(Some(Report::Startup(Startup::ClosedHome(home)))) => warn_of_home(host, &home),
            Ok(Some(Report::Startup(Startup::ReadOnly(name)))) => runner.read_only.push(name),
            Ok(Some(Report::InputDamaged)) => return Err(damaged_input()),
            _ if noise.len() < MAX_NOISE => {
                noise.push_str(&text::printable(&String::from_utf8_lossy(&line)));
                noise.push('\n');
                // A stage of which a part arrives twice has an odd quote. The shell then ends, and its terminal does not.
                if has_sent && noise.to_lowercase().contains("syntax error") {
                    return Err(damaged_input());
                }
            }
            _ => {}
        }
    }
}

fn warn_of_home(host: &Host, home: &str) {
    if !host.remote.runners.is_first_warning(host) {
        return;
    }
    let summary = format!(
        "cannot enter the home directory {} on {}, so commands and relative paths start in /",
        text::printable(home),
        host.instance
    );
    host.context().warn(&Error::failed(summary).hint(
        "Check that it exists and belongs to the user. Sessions that start together on a new instance can leave it with a wrong owner.",
    ));
}

/// Looks for the cause of a terminal that closed or stayed silent, in what it printed.
async fn explain(host: &Host, error: Error, noise: &str) -> Error {
    if error.kind() != ErrorKind::Unreachable {
        return error.detail(noise);
    }
    let is_powershell = noise.contains("statement separator");
    if is_powershell || host.remote.transport.is_windows(&host.instance).await {
        return Error::failed("it runs Windows, and commands and files need Linux")
            .hint("Tunnels and `adit shell` do work with Windows.");
    }
    if noise.contains("not found") {
        return missing_tools("it lacks a basic tool").detail(noise);
    }
    error.detail(noise)
}

fn missing_tools(summary: &str) -> Error {
    Error::failed(summary).hint(
        "The instance needs /proc, sh, stty, dd, base64, cat, id and sleep: coreutils, or busybox.",
    )
}
