use std::io::{self, IsTerminal};
use std::sync::Arc;

use adit_core::{Error, ErrorKind, Result};
use adit_remote::session::Request;
use adit_remote::{Instance, InstanceId, Login, Remote, Wait};

use super::console::Console;
use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs};
use super::terminal::{self, EXIT_MARK, Keyboard};

/// Open a shell on an instance. Enter, then ~. disconnects
#[derive(clap::Args)]
pub struct Args {
    /// Without one, choose from a list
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
        self.session
            .supervise(console, OnSignal::Drop, async |remote| {
                self.open(remote, user, console).await
            })
            .await
    }

    async fn open(&self, remote: &Remote, user: Option<&str>, console: &Console) -> Result<Exit> {
        let wait = Wait::new(self.session.wait);
        let instance = match &self.target {
            Some(login) => remote.resolve(&login.target, wait).await?,
            None => pick(remote).await?,
        };
        let plain = Request {
            instance: instance.clone(),
            document: self.document.clone(),
            parameters: Vec::new(),
        };
        let mut reports_code = self.document.is_none() && !remote.is_windows(&instance).await;
        let first = if reports_code {
            remote.terminal_request(&instance, &shell_command(user))
        } else {
            plain.clone()
        };
        let mut session = match remote.start_session(&first, wait).await {
            // Many policies allow only the account's own shell.
            Err(error) if error.kind() == ErrorKind::Denied && reports_code && user.is_none() => {
                reports_code = false;
                remote.start_session(&plain, wait).await?
            }
            other => other?,
        };
        let message = session.receiver.established().await?.message;
        if !message.is_empty() {
            console.note(adit_core::text::printable(message.trim_end()));
        }
        let end = terminal::attach(session, Keyboard::LikeSsh).await?;
        match end.code {
            Some(code) => Ok(Exit::Code(code)),
            None if !reports_code && end.reason.is_empty() => Ok(Exit::Success),
            None => Err(Error::failed(format!(
                "the session with {instance} was ended before its shell exited"
            ))
            .detail(end.reason)),
        }
    }
}

fn shell_command(user: Option<&str>) -> String {
    let shell = match user {
        Some(user) => format!(
            "sudo -n -H -u {} -- ",
            String::from_utf8_lossy(&adit_remote::runner::quote(user))
        ),
        None => String::new(),
    };
    let mark = EXIT_MARK.replace('\x1b', r"\033");
    format!(
        r#"trap : INT; {shell}sh -c 'cd; exec "$(command -v bash || echo sh)" -l'; printf '{mark}%d\007' $?"#
    )
}

async fn pick(remote: &Remote) -> Result<InstanceId> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(
            Error::usage("no target was given, and there is no terminal to choose one on")
                .hint("`adit ls` lists them."),
        );
    }
    let mut instances = remote.named_instances(None).await?;
    instances.retain(Instance::is_online);
    if instances.is_empty() {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("no instance in {} is online", remote.aws().region()),
        ));
    }
    let table = super::table(&instances.iter().map(super::ls::row).collect::<Vec<_>>());
    let _restore = terminal::Saved::now();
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
