//! `adit shell`.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use adit_core::{Error, ErrorKind, Result, text};
use adit_remote::{InstanceId, Login, Wait, shell};
use adit_ssm::{Account, Instance};

use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use crate::console::terminal::{self, Manner};
use crate::console::{Console, table};

/// Open a shell on an instance. To disconnect, press Enter and type `~.`
#[derive(clap::Args)]
pub struct Args {
    /// An instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE, with an optional USER@. Without one, choose from a list
    #[arg(value_parser = super::parse::<Login>)]
    target: Option<Login>,

    /// Start this document, such as SSM-SessionManagerRunShell with the account's shell preferences.
    /// It reports no exit code
    #[arg(long, value_name = "NAME")]
    document: Option<String>,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let user = self.target.as_ref().and_then(|login| login.user.as_deref());
        if user.is_some() && self.document.is_some() {
            return Err(Error::usage(
                "with --document the document decides the user, so the target takes no USER@",
            ));
        }
        let open = async |account: &Account| self.open(account, user, console).await;
        self.session.supervise(console, OnSignal::Drop, open).await
    }

    async fn open(&self, account: &Account, user: Option<&str>, console: &Console) -> Result<Exit> {
        let wait = Wait::new(self.session.wait);
        let instance = match &self.target {
            Some(login) => account.remote().resolve(&login.target, wait).await?,
            None => pick(account).await?,
        };
        let host = account
            .remote()
            .host_by_id(instance, user.map(str::to_owned), wait);
        let process = shell::open(&host, self.document.as_deref()).await?;
        if !process.notice.is_empty() {
            console.note(text::printable(process.notice.trim_end()));
        }
        let end = terminal::attach(process, Manner::Ssh).await?;
        Ok(end.code.map_or(Exit::Success, Exit::Code))
    }
}

/// Lets the user choose among the instances that are online.
async fn pick(account: &Account) -> Result<InstanceId> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(
            Error::usage("no target was given, and there is no terminal to choose one on")
                .hint("`adit ls` lists them."),
        );
    }
    let mut instances = account.named_instances(None).await?;
    instances.retain(Instance::is_online);
    if instances.is_empty() {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("no instance in {} is online", account.aws().region()),
        ));
    }
    let table = table(&instances.iter().map(super::ls::row).collect::<Vec<_>>());
    let _restore = crate::os::terminal::Saved::now();
    let chosen = tokio::task::spawn_blocking(move || {
        inquire::Select::new("Instance:", table.lines().collect())
            .raw_prompt()
            .map(|chosen| chosen.index)
    });
    match chosen.await {
        Ok(Ok(index)) if index < instances.len() => Ok(instances.swap_remove(index).id),
        _ => Err(Error::new(ErrorKind::Interrupted, "no instance was chosen")),
    }
}
