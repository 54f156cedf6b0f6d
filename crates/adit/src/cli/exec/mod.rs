//! `adit exec`.

mod fleet;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Reporter, Result, secret};
use adit_remote::{Command, Login, Streams, Wait, never_started};
use adit_ssm::Account;
use tokio_util::either::Either;

use self::fleet::{FleetArgs, Work};
use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::{Console, stdin};

/// The most that a fleet takes on stdin, which is kept in memory so that each instance gets all of it.
const MAX_FLEET_INPUT: usize = 16 << 20;

/// Run a command on an instance, with its stdin, stdout, stderr and exit code
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = super::parse::<Login>)]
    target: Login,

    /// Run as this user, like USER@ before the target
    #[arg(long, short)]
    user: Option<String>,

    /// Set a variable for the command. Repeatable
    #[arg(long = "env", short, visible_alias = "environment", value_name = "NAME=VALUE", value_parser = super::key_value)]
    environment: Vec<(String, String)>,

    /// Pass on this variable as a secret: it is in no argument and no log. Repeatable
    #[arg(long, value_name = "NAME")]
    forward_env: Vec<String>,

    /// End the command after this long, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,

    /// Give the command no input
    #[arg(long, short = 'n')]
    no_stdin: bool,

    /// The program and its arguments, which arrive as typed. For shell syntax, use sh -c
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    fleet: FleetArgs,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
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
            let mut stdin = if self.no_stdin {
                Either::Left(tokio::io::empty())
            } else {
                Either::Right(tokio::io::stdin())
            };
            let streams = Streams {
                stdin: &mut stdin,
                stdout: &mut tokio::io::stdout(),
                stderr: &mut tokio::io::stderr(),
            };
            host.run(&command, streams).await.map(Exit::Code)
        };
        self.session
            .supervise(console, OnSignal::Interrupt, run)
            .await
    }

    /// Reads all of stdin, for a fleet.
    fn whole_input(&self, console: &Console) -> Result<Vec<u8>> {
        if self.no_stdin || io::stdin().is_terminal() {
            return Ok(Vec::new());
        }
        if stdin::is_ready() {
            return stdin::read(Path::new("-"), "stdin", MAX_FLEET_INPUT);
        }
        let warning =
            Error::failed("stdin gave nothing within a second, so the commands get no input");
        console.warn(&warning.hint("Give -n, or redirect stdin from a file."));
        Ok(Vec::new())
    }

    fn command(&self) -> Result<Command> {
        let words: Vec<&[u8]> = self.command.iter().map(|word| word.as_bytes()).collect();
        let mut command = Command::argv(&words).timeout(self.timeout);
        for (name, value) in &self.environment {
            command = command.env(name, value)?;
        }
        for name in &self.forward_env {
            command = command.secret_env(name, &secret::from_env(name)?)?;
        }
        Ok(command)
    }
}
