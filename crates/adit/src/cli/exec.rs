use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Result, secret};
use adit_remote::runner::{Command, Streams};
use adit_remote::{Login, Remote, Wait};
use tokio_util::either::Either;

use super::console::Console;
use super::exit::Exit;
use super::fleet::{self, FleetArgs};
use super::session_args::{OnSignal, SessionArgs};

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
    pub(super) environment: Vec<(String, String)>,

    /// Pass on this variable as a secret: it is in no argument and no log. Repeatable
    #[arg(long, value_name = "NAME")]
    pub(super) forward_env: Vec<String>,

    /// End the command after this long, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    pub(super) timeout: Option<Duration>,

    /// Give the command no input
    #[arg(long, short = 'n')]
    pub(super) no_stdin: bool,

    /// The program and its arguments, which arrive as typed. For shell syntax, use sh -c
    #[arg(last = true, required = true)]
    pub(super) command: Vec<OsString>,

    #[command(flatten)]
    pub(super) fleet: FleetArgs,

    #[command(flatten)]
    pub(super) session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let login = self.target.clone().with_user(self.user.as_deref())?;
        let command = self.command()?;
        if self.fleet.is_wanted() {
            return fleet::run(&self, login, command, console).await;
        }
        let work = async |remote: &Remote| {
            let host = remote
                .host(&login, Wait::new(self.session.wait))
                .await
                .map_err(adit_remote::runner::never_started)?;
            let mut stdin = if self.no_stdin {
                Either::Left(tokio::io::empty())
            } else {
                Either::Right(tokio::io::stdin())
            };
            host.run(
                &command,
                Streams {
                    stdin: &mut stdin,
                    stdout: &mut tokio::io::stdout(),
                    stderr: &mut tokio::io::stderr(),
                },
            )
            .await
            .map(Exit::Code)
        };
        self.session
            .supervise(console, OnSignal::Interrupt, work)
            .await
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
