//! What one SSH session channel does.

use adit_core::{Error, Result};
use russh::server::Msg;
use russh::{Channel, ChannelWriteHalf, Sig};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::end_of_write::Output;
use super::input::{self, MAX_BACKLOG, SMALL_BACKLOG};
use super::provisioner::Step;
use super::{scp, sftp, terminal};
use crate::{Command, Streams};

const STDERR: Option<u32> = Some(1);

/// What a client has asked for before it says what to run.
#[derive(Default)]
pub(super) struct Setup {
    pub environment: Vec<(String, String)>,
    pub terminal: Option<terminal::Request>,
    /// OpenSSH does not wait for the answer to this, so the refusal is written to its stderr.
    pub wants_agent: bool,
    /// Cancelled when nobody reads the channel's output any more.
    pub unread: CancellationToken,
}

/// What a client asks a channel to run.
pub(super) enum Action {
    /// A line, or else the login shell.
    Run(Option<Vec<u8>>),
    Scp(scp::Invocation),
    Sftp,
}

impl Action {
    /// Returns the action for a command line.
    pub fn exec(line: &[u8]) -> Self {
        scp::Invocation::parse(line).map_or_else(|| Self::Run(Some(line.to_vec())), Self::Scp)
    }
}

/// A channel's three streams.
pub(super) struct Pipes<'a> {
    pub stdin: &'a mut (dyn AsyncBufRead + Send + Unpin),
    pub stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
    pub stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
}

/// How a channel's work ended.
pub(super) enum Ending {
    Exited(u8),
    /// With exit code 1, and a failure that the client has been told of in its own protocol.
    Failed(Error),
    /// With a failure of adit's own, and no exit code.
    Lost(Error),
}

/// Does what the client asked for, and reports the outcome on the channel.
pub(super) async fn run(channel: Channel<Msg>, action: Action, setup: Setup, client: Client) {
    let (incoming, outgoing) = channel.split();
    // An scp client sends as fast as it can, and is not written to meanwhile.
    let backlog = match action {
        Action::Scp(_) => SMALL_BACKLOG,
        Action::Run(_) | Action::Sftp => MAX_BACKLOG,
    };
    let mut input = input::receive(incoming, backlog, client.hung_up.clone());
    let mut stdout = Output {
        writer: Box::pin(outgoing.make_writer()),
        unread: setup.unread.clone(),
    };
    let mut stderr = Box::pin(outgoing.make_writer_ext(STDERR));
    if setup.wants_agent {
        let notice = setup.lines("adit: agent forwarding is not available without an sshd");
        let _ = stderr.write_all(notice.as_bytes()).await;
    }
    let pipes = Pipes {
        stdin: &mut input.data,
        stdout: &mut stdout,
        stderr: &mut stderr,
    };
    let ending = match action {
        Action::Run(line) => {
            let executed = execute(line.as_deref(), &setup, &client, pipes, &mut input.size);
            Box::pin(executed)
                .await
                .map_or_else(Ending::Lost, Ending::Exited)
        }
        Action::Scp(invocation) => Box::pin(invocation.run(&client, pipes)).await,
        Action::Sftp => {
            let served = Box::pin(sftp::serve(&client, pipes)).await;
            served.map_or_else(Ending::Lost, |()| Ending::Exited(0))
        }
    };
    // What the client still sends must not hold up the connection.
    drop(input.data);
    let report = async {
        if let Ending::Lost(error) = &ending {
            let message = setup.lines(&format!("adit: {error:#}"));
            let _ = stderr.write_all(message.as_bytes()).await;
        }
        report(ending, &outgoing, &client).await;
    };
    client.hung_up.run_until_cancelled(report).await;
}

/// Closes the channel. Terraform shows a signal's message in its error, and nothing else of ours.
async fn report(ending: Ending, channel: &ChannelWriteHalf<Msg>, client: &Client) {
    let (status, signal) = match ending {
        Ending::Exited(status) => (Some(status), None),
        Ending::Failed(error) => (Some(1), Some((Sig::Custom(String::new()), error))),
        Ending::Lost(error) => (None, Some((Sig::HUP, error))),
    };
    if let Some((signal, error)) = signal {
        let handle = &client.handle;
        let _ = handle
            .exit_signal_request(channel.id(), signal, false, error.one_line(), String::new())
            .await;
    }
    if let Some(status) = status {
        let _ = channel.exit_status(status.into()).await;
    }
    let _ = channel.eof().await;
    let _ = channel.close().await;
}

async fn execute(
    line: Option<&[u8]>,
    setup: &Setup,
    client: &Client,
    mut pipes: Pipes<'_>,
    size: &mut watch::Receiver<(u32, u32)>,
) -> Result<u8> {
    if line.is_none() && setup.terminal.is_some() && !client.server.has_terminals {
        return Err(Error::usage("there is no terminal here for a shell")
            .hint("Set terminal = true on adit_ssh, or give ssh a command."));
    }
    let scripts = client.scripts.as_ref().zip(line);
    let script = match scripts.and_then(|(scripts, line)| scripts.recognise(line)) {
        Some(Step::Chmod) => return Ok(0),
        Some(Step::Run(script)) => Some(script),
        None => None,
    };
    let host = client.host().await?;
    client.settle_script_on(&host).await;
    let mut command = match script {
        Some(script) => client.while_there(script.prepare(&host)).await?,
        None => Command::login(line),
    };
    let terminal = setup.terminal.as_ref();
    if let Some(terminal) = terminal.filter(|terminal| !terminal.name.is_empty()) {
        command = command.env("TERM", &terminal.name)?;
    }
    for (name, value) in &setup.environment {
        command = command.env(name, value)?;
    }
    match terminal {
        Some(terminal) if client.server.has_terminals => {
            let attached = async {
                let process = host.run_on_terminal(&command, &terminal.settings).await?;
                terminal::attach(process, pipes, size).await
            };
            return client.while_there(attached).await;
        }
        Some(_) => command = command.merge_output(),
        None => {}
    }
    let streams = Streams {
        stdin: &mut pipes.stdin,
        stdout: pipes.stdout,
        stderr: pipes.stderr,
    };
    host.run_until(&command, streams, client.hang_up()).await
}

impl Setup {
    /// Returns adit's own `text` with the line endings that the client's screen needs.
    fn lines(&self, text: &str) -> String {
        let ending = if self.terminal.is_some() {
            "\r\n"
        } else {
            "\n"
        };
        text.replace('\n', ending) + ending
    }
}
