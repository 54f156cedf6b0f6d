//! What one SSH channel does.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result};
use russh::server::{Handle, Msg};
use russh::{Channel, Sig};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::provisioner::{Scripts, Step};
use super::{input, scp};
use crate::forward::Connection;
use crate::runner::{Command, Streams};
use crate::{Host, Login, Remote, Wait};

const STDERR: Option<u32> = Some(1);

#[derive(Default)]
pub(super) struct Request {
    pub command: Vec<u8>,
    pub environment: Vec<(String, String)>,
    pub wants_terminal: bool,
}

pub(super) struct Context {
    pub remote: Remote,
    pub wait: Duration,
    pub login: Result<Login>,
    pub scripts: Arc<Scripts>,
    pub handle: Handle,
    /// Cancelled when the client closes the channel or the connection.
    pub hung_up: CancellationToken,
}

impl Context {
    /// Connected, so that a failure to get there shows at the first step.
    pub async fn host(&self) -> Result<Host> {
        let connect = async {
            let host = self
                .remote
                .host(&self.login.clone()?, Wait::new(self.wait))
                .await?;
            host.connect().await.map(|()| host)
        };
        tokio::select! {
            host = Box::pin(connect) => host,
            error = self.hang_up() => Err(error),
        }
    }

    pub async fn hang_up(&self) -> Error {
        self.hung_up.cancelled().await;
        Error::new(ErrorKind::Interrupted, "the SSH client has gone")
    }
}

pub(super) async fn run(channel: Channel<Msg>, request: Request, context: Context) {
    let (incoming, outgoing) = channel.split();
    let (stdin, _receiving) = input::receive(incoming, context.hung_up.clone());
    let mut stdin = BufReader::new(stdin);
    let (mut stdout, mut stderr) = (
        Box::pin(outgoing.make_writer()),
        Box::pin(outgoing.make_writer_ext(STDERR)),
    );
    let outcome = if let Some(copy) = scp::Invocation::parse(&request.command) {
        Ok(Box::pin(copy.run(&context, &mut stdin, &mut stdout)).await)
    } else {
        Box::pin(execute(
            &request,
            &context,
            Streams {
                stdin: &mut stdin,
                stdout: &mut stdout,
                stderr: &mut stderr,
            },
        ))
        .await
    };
    let report = async {
        match outcome {
            Ok(status) => drop(outgoing.exit_status(status.into()).await),
            // Terraform shows a signal's message in its error, and OpenSSH shows only stderr.
            Err(error) => {
                let _ = stderr
                    .write_all(format!("adit: {error:#}\n").as_bytes())
                    .await;
                let _ = context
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
    context.hung_up.run_until_cancelled(report).await;
}

async fn execute(request: &Request, context: &Context, streams: Streams<'_>) -> Result<u8> {
    let mut command = match context.scripts.recognise(&request.command) {
        Some(Step::Chmod) => return Ok(0),
        Some(Step::Run(script)) => script,
        None => Command::shell(&request.command),
    };
    for (name, value) in &request.environment {
        command = command.env(name, value)?;
    }
    if request.wants_terminal {
        command = command.merge_output();
    }
    context
        .host()
        .await?
        .run_until(&command, streams, context.hang_up())
        .await
}

pub(super) async fn relay(
    channel: Channel<Msg>,
    connection: Connection,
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
        outcome = connection.carry(reader, Box::pin(outgoing.make_writer()), || false, &hung_up) => outcome,
        () = given_up => Ok(()),
    };
    if outcome.is_ok() {
        let _ = outgoing.eof().await;
    }
    let _ = outgoing.close().await;
    outcome
}
