//! `adit exec`.

mod fleet;
pub mod hints;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Result, duration, secret};
use adit_remote::{Command, Host, Login, Streams, TerminalSettings, Wait, never_started};
use adit_ssm::Account;
use tokio_util::either::Either;

use self::fleet::{FleetArgs, Work};
use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::terminal::{self, Manner};
use crate::console::{Console, stdin, streams};
use crate::os::streams::is_stdin_ready_within;

/// The most that a fleet takes on stdin, which is kept in memory so that each instance gets all of it.
const MAX_FLEET_INPUT: usize = 16 << 20;
/// After this long, adit says that it is waiting for a fleet's input.
const INPUT_NOTICE: Duration = Duration::from_secs(1);
/// A CI job's stdin is often a pipe that neither gives anything nor ends.
const INPUT_TIMEOUT: Duration = Duration::from_mins(10);

/// Run a command on an instance, with its stdin, stdout, stderr and exit code
#[derive(clap::Args)]
pub struct Args {
    /// An instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE, with an optional USER@
    #[arg(value_parser = super::parse::<Login>)]
    target: Login,

    /// Run as this user, like USER@ before the target
    #[arg(long, short)]
    user: Option<String>,

    /// Set a variable for the command. Repeatable
    #[arg(long = "env", short, visible_alias = "environment", value_name = "NAME=VALUE", value_parser = super::key_value)]
    environment: Vec<(String, String)>,

    /// Pass this variable from your environment as a secret, keeping it out of process lists and logs. Repeatable
    #[arg(long, value_name = "NAME")]
    forward_env: Vec<String>,

    /// End the command after this long, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,

    /// Give the command no input
    #[arg(long, short = 'n')]
    no_stdin: bool,

    /// Run it on a terminal, as for a prompt or an editor. Its stderr then comes on stdout
    #[arg(long, short, conflicts_with_all = ["all", "json", "via"])]
    terminal: bool,

    /// The program and its arguments, which are passed unchanged. For shell syntax, use sh -c
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    fleet: FleetArgs,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let exit = self.run_anywhere(console).await?;
        if let Exit::Code(status) = exit
            && let Some(hint) = hints::for_status(&self.command, status)
        {
            console.hint(&hint);
        }
        Ok(exit)
    }

    async fn run_anywhere(&self, console: &Arc<Console>) -> Result<Exit> {
        let login = self.target.clone().with_user(self.user.as_deref())?;
        let command = self.command()?;
        if self.fleet.is_wanted() {
            let work = Work {
                login,
                command,
                input: self.whole_input(console)?,
                timeout: self.timeout,
                wait: self.session.wait,
            };
            self.fleet.check(&work, !self.forward_env.is_empty())?;
            let run = async |account: &Account| self.fleet.run(&work, account, console).await;
            return self
                .session
                .supervise(console, OnSignal::Interrupt, run)
                .await;
        }
        let run = async |account: &Account| {
            let host = account
                .remote()
                .host(&login, Wait::new(self.session.wait))
                .await;
            let host = host.map_err(never_started)?;
            if self.terminal {
                self.run_on_terminal(&host, &command).await
            } else {
                self.run_on_pipes(&host, &command).await
            }
        };
        let on_signal = if self.terminal {
            OnSignal::Drop
        } else {
            OnSignal::Interrupt
        };
        self.session.supervise(console, on_signal, run).await
    }

    async fn run_on_pipes(&self, host: &Host, command: &Command) -> Result<Exit> {
        let mut stdin = if self.no_stdin {
            Either::Left(tokio::io::empty())
        } else {
            Either::Right(streams::stdin())
        };
        let streams = Streams {
            stdin: &mut stdin,
            stdout: &mut streams::stdout(),
            stderr: &mut streams::stderr(),
        };
        host.run(command, streams).await.map(Exit::Code)
    }

    async fn run_on_terminal(&self, host: &Host, command: &Command) -> Result<Exit> {
        let settings = TerminalSettings {
            size: terminal::size(),
            modes: Vec::new(),
        };
        let process = host.run_on_terminal(command, &settings).await?;
        let manner = if self.no_stdin {
            Manner::ScreenOnly
        } else {
            Manner::Ssh
        };
        let limit = self.timeout.unwrap_or(Duration::MAX);
        let Ok(end) = tokio::time::timeout(limit, terminal::attach(process, manner)).await else {
            let summary = format!(
                "the command did not finish within {}",
                duration::format(limit)
            );
            return Err(Error::new(ErrorKind::TimedOut, summary)
                .with_effect(Effect::Started)
                .detail("Its terminal was hung up. Whatever ignores SIGHUP lives on.")
                .hint("If it needs longer, raise the timeout."));
        };
        Ok(end?.code.map_or(Exit::Success, Exit::Code))
    }

    /// Reads all of stdin, for a fleet. Silence is never taken for empty input, with which `tee` would empty a file.
    fn whole_input(&self, console: &Console) -> Result<Vec<u8>> {
        if self.no_stdin || io::stdin().is_terminal() {
            return Ok(Vec::new());
        }
        if !is_stdin_ready_within(INPUT_NOTICE) {
            console.note("adit: waiting for stdin, since each instance gets all of it (for no input, give -n)");
            if !is_stdin_ready_within(INPUT_TIMEOUT) {
                let summary = format!(
                    "stdin gave nothing within {}",
                    duration::format(INPUT_TIMEOUT)
                );
                return Err(never_started(Error::failed(summary)).hint("For no input, give -n."));
            }
        }
        stdin::read(Path::new("-"), "stdin", MAX_FLEET_INPUT)
    }

    fn command(&self) -> Result<Command> {
        let words: Vec<&[u8]> = self
            .command
            .iter()
            .map(|word| word.as_encoded_bytes())
            .collect();
        let mut command = Command::argv(&words).timeout(self.timeout);
        if let Some(name) = std::env::var_os("TERM").filter(|_| self.terminal) {
            command = command.env("TERM", name.as_encoded_bytes())?;
        }
        for (name, value) in &self.environment {
            command = command.env(name, value)?;
        }
        for name in &self.forward_env {
            command = command.secret_env(name, &secret::from_env(name)?)?;
        }
        Ok(command)
    }
}
