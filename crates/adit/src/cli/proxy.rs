//! `adit proxy`.

use std::sync::Arc;

use adit_core::{Error, Result};
use adit_remote::{Forward, Login, Route, ssh};
use adit_ssm::Account;

use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::{Console, stdio, streams};

/// Carry one connection on stdin and stdout, for ssh's ProxyCommand
#[derive(clap::Args)]
pub struct Args {
    /// An instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE, with an optional USER@
    #[arg(value_parser = super::parse::<Login>)]
    target: Login,

    /// The instance's port
    #[arg(default_value_t = 22)]
    port: u16,

    /// Act as the SSH server, for an instance that has no sshd. Commands run as the ssh login user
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
        let work = async |account: &Account| {
            if self.no_sshd {
                let client = tokio::io::join(streams::stdin(), streams::stdout());
                ssh::serve_one(account.remote(), self.target.clone(), wait, client).await?;
                return Ok(Exit::Success);
            }
            let route = Route {
                document: self.document.clone(),
                ..Route::single(self.target.target.clone(), self.port, wait)
            };
            let forward = Forward::new(account.remote(), route)?;
            stdio::relay(forward.open().await?).await?;
            Ok(Exit::Success)
        };
        self.session.supervise(console, OnSignal::Drop, work).await
    }
}
