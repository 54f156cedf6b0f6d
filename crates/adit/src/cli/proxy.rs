use std::io;
use std::sync::Arc;

use adit_core::{Error, Result};
use adit_remote::Login;
use adit_remote::forward::{Connection, Forward, Route, SSH_DOCUMENT};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};

/// Carry one connection on stdin and stdout, for ssh's ProxyCommand
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = super::parse::<Login>)]
    target: Login,

    #[arg(default_value_t = 22)]
    port: u16,

    /// Answer SSH here, for an instance that has no sshd. Commands run as the user that ssh names
    #[arg(long)]
    no_sshd: bool,

    /// Use this document instead of AWS-StartSSHSession
    #[arg(long, value_name = "NAME", conflicts_with = "no_sshd")]
    document: Option<String>,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        if self.target.user.is_some() && !self.no_sshd {
            return Err(
                Error::usage("a proxy runs no command, so its target takes no USER@")
                    .hint("Give the user to ssh."),
            );
        }
        let wait = self.session.wait;
        let work = async |remote: &_| {
            if self.no_sshd {
                adit_remote::ssh::serve_one(
                    remote,
                    self.target.clone(),
                    wait,
                    tokio::io::join(tokio::io::stdin(), tokio::io::stdout()),
                )
                .await?;
            } else {
                let document = Some(self.document.as_deref().unwrap_or(SSH_DOCUMENT).to_owned());
                let forward = Forward::new(
                    remote,
                    Route {
                        document,
                        ..Route::new(self.target.target.clone(), None, self.port, wait)
                    },
                )?;
                carry(forward.open().await?).await?;
            }
            Ok(Exit::Success)
        };
        self.session.supervise(console, OnSignal::Drop, work).await
    }
}

pub async fn carry(connection: Connection) -> Result<()> {
    let has_no_reader = || {
        let stdout = io::stdout();
        poll(
            &mut [PollFd::new(&stdout, PollFlags::empty())],
            Some(&Timespec::default()),
        )
        .is_ok_and(|ready| ready > 0)
    };
    connection
        .carry(
            tokio::io::stdin(),
            tokio::io::stdout(),
            has_no_reader,
            &CancellationToken::new(),
        )
        .await
}
