//! What one SSH channel does.

use std::time::Duration;

use adit_core::{Error, Result};
use russh::server::Msg;
use russh::{Channel, Sig};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::provisioner::Step;
use super::{input, scp};
use crate::command::Task;
use crate::relay::EndedBy;
use crate::transport::Pipe;
use crate::{Command, Streams};

const STDERR: Option<u32> = Some(1);

/// What a client has asked for before it says what to run.
#[derive(Default)]
pub(super) struct Setup {
    pub environment: Vec<(String, String)>,
    pub wants_terminal: bool,
}

/// What a client asks a channel to run.
pub(super) enum Action {
    Exec(Vec<u8>),
    Shell,
    Sftp,
}

/// Does what the client asked for, and reports the outcome on the channel.
pub(super) async fn run(channel: Channel<Msg>, action: Action, setup: Setup, client: Client) {
    let (incoming, outgoing) = channel.split();
    let (stdin, _receiving) = input::receive(incoming, client.hung_up.clone());
    let mut stdin = BufReader::new(stdin);
    let mut stdout = Box::pin(outgoing.make_writer());
    let mut stderr = Box::pin(outgoing.make_writer_ext(STDERR));
    let outcome = if let Action::Exec(line) = &action
        && let Some(copy) = scp::Invocation::parse(line)
    {
        Ok(Box::pin(copy.run(&client, &mut stdin, &mut stdout)).await)
    } else {
        let streams = Streams {
            stdin: &mut stdin,
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        Box::pin(execute(&action, &setup, &client, streams)).await
    };
    let report = async {
        match outcome {
            Ok(status) => drop(outgoing.exit_status(status.into()).await),
            // Terraform shows a signal's message in its error, and OpenSSH shows only stderr.
            Err(error) => {
                let _ = stderr
                    .write_all(format!("adit: {error:#}\n").as_bytes())
                    .await;
                let _ = client
                    .handle
                    .exit_signal_request(
                        outgoing.id(),
                        Sig::HUP,
                        false,
                        error.one_line(),
                        String::new(),
                    )
                    .await;
            }
        }
        let _ = outgoing.eof().await;
        let _ = outgoing.close().await;
    };
    client.hung_up.run_until_cancelled(report).await;
}

async fn execute(
    action: &Action,
    setup: &Setup,
    client: &Client,
    streams: Streams<'_>,
) -> Result<u8> {
    let mut command = match action {
        Action::Exec(line) => match client.scripts.recognise(line) {
            Some(Step::Chmod) => return Ok(0),
            Some(Step::Run(script)) => *script,
            None => Command::shell(line),
        },
        Action::Shell if setup.wants_terminal => {
            let refusal =
                b"adit: there is no terminal here: use adit shell, or give ssh a command\n";
            let written = streams.stdout.write_all(refusal).await;
            return written
                .map(|()| 255)
                .map_err(|error| Error::caused("cannot answer", &error));
        }
        Action::Shell => Command::task(Task::ReadCommands),
        Action::Sftp => Command::task(Task::ServeSftp),
    };
    for (name, value) in &setup.environment {
        command = command.env(name, value)?;
    }
    if setup.wants_terminal {
        command = command.merge_output();
    }
    client
        .host()
        .await?
        .run_until(&command, streams, client.hang_up())
        .await
}

/// Copies between a forwarding channel and its destination.
pub(super) async fn relay(
    channel: Channel<Msg>,
    pipe: Box<dyn Pipe>,
    hung_up: CancellationToken,
) -> Result<()> {
    let (incoming, outgoing) = channel.split();
    let (reader, _receiving) = input::receive(incoming, hung_up.clone());
    let given_up = async {
        hung_up.cancelled().await;
        // Time to deliver what the client sent before it left.
        tokio::time::sleep(Duration::from_secs(10)).await;
    };
    let outcome = tokio::select! {
        outcome = crate::relay::relay(pipe, reader, Box::pin(outgoing.make_writer()), || false, &hung_up) => outcome,
        () = given_up => Ok(EndedBy::ThisSide),
    };
    if outcome == Ok(EndedBy::Destination) {
        let _ = outgoing.eof().await;
    }
    let _ = outgoing.close().await;
    outcome.map(drop)
}
