//! The checks of sessions themselves: a port, a resume and a termination.

use std::time::Duration;

use adit_core::{Cause, Error, Result, duration};
use adit_remote::transport::pipe_error;
use adit_remote::{InstanceId, posix};
use adit_ssm::port::{self, Mux, PORT_DOCUMENT};
use adit_ssm::session::{Output, PortMode, Session, StartRequest};
use adit_ssm::{Account, terminal};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 22;

/// Returns the request for a port session, which dials nothing until it is used.
pub(crate) fn port_request(instance: &InstanceId, port: u16) -> StartRequest {
    StartRequest::new(instance.clone(), Some(PORT_DOCUMENT))
        .parameter("portNumber", port.to_string())
}

/// Connects to a port of the instance. A port that the user named must greet, and otherwise the
/// agent's word that nothing listens proves the path as well.
pub(crate) async fn port(
    account: &Account,
    instance: &InstanceId,
    wanted: Option<u16>,
) -> Result<String> {
    let number = wanted.unwrap_or(DEFAULT_PORT);
    let session = start(account, &port_request(instance, number)).await?;
    let destination = format!("port {number}");
    let mut pipe = match session.established.port_mode() {
        Some(PortMode::Mux { .. }) => Mux::new(session, destination).open().await?,
        _ => port::whole(session, destination),
    };
    let greeting = async { pipe.read(&mut [0]).await.map_err(pipe_error) };
    match answer(account, &format!("port {number} did not greet"), greeting).await {
        Ok(1..) => Ok(format!("port {number} greeted")),
        Ok(0) if wanted.is_none() => Ok(format!("port {number} closed the connection")),
        Ok(0) => Err(Error::failed(format!(
            "port {number} closed the connection without a greeting"
        ))),
        Err(error) if wanted.is_none() && error.cause() == Some(Cause::Refused) => Ok(format!(
            "the agent reported that nothing listens on port {number}"
        )),
        Err(error) => Err(error),
    }
}

/// A session that does nothing, so that it can be resumed and then terminated.
pub(crate) struct Probe<'a> {
    account: &'a Account,
    request: StartRequest,
    session: Option<Session>,
}

impl<'a> Probe<'a> {
    /// Creates a probe on a terminal.
    pub fn terminal(account: &'a Account, instance: &InstanceId) -> Self {
        let request = terminal::request(account.sessions().settings(), instance, &posix::probe());
        Self {
            account,
            request,
            session: None,
        }
    }

    /// Creates a probe on a port session, for a caller who may run no commands.
    pub fn port(account: &'a Account, instance: &InstanceId) -> Self {
        Self {
            account,
            request: port_request(instance, DEFAULT_PORT),
            session: None,
        }
    }

    /// Drops the websocket, and checks that the agent acknowledges a message on the next one.
    pub async fn resume(&mut self) -> Result<String> {
        let mut session = start(self.account, &self.request).await?;
        session.sender.drop_socket().await;
        // Both kinds of session acknowledge a size, and neither is changed by it.
        session.sender.resize(80, 24).await;
        session.sender.flush().await;
        let flushed = async {
            loop {
                match session.receiver.next().await? {
                    Output::Flushed => return Ok(()),
                    Output::Closed(reason) => {
                        return Err(
                            Error::failed("the session ended when it was resumed").detail(reason)
                        );
                    }
                    _ => {}
                }
            }
        };
        answer(
            self.account,
            "the agent did not answer after the resume",
            flushed,
        )
        .await?;
        self.session = Some(session);
        Ok("a dropped websocket was replaced, and the agent answered".to_owned())
    }

    /// Calls TerminateSession, and checks that the session then ends.
    pub async fn terminate(self) -> Result<String> {
        let mut session = match self.session {
            Some(session) => session,
            None => start(self.account, &self.request).await?,
        };
        self.account.sessions().terminate(&session.id).await?;
        let ended = async {
            loop {
                match session.receiver.next().await {
                    Ok(Output::Closed(_)) => return Ok("the service closed the session".to_owned()),
                    Ok(_) => {}
                    Err(error) => {
                        return Ok(format!(
                            "the session ended with no closing message: {error}"
                        ));
                    }
                }
            }
        };
        answer(self.account, "the terminated session did not end", ended).await
    }
}

async fn start(account: &Account, request: &StartRequest) -> Result<Session> {
    let context = account.context();
    context
        .interruptible(account.sessions().start(request, context))
        .await
}

/// Waits for `work`. If that takes too long, `silence` says what did not happen.
async fn answer<T>(
    account: &Account,
    silence: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let answered = timeout(ANSWER_TIMEOUT, account.context().interruptible(work)).await;
    answered
        .map_err(|_| Error::failed(format!("{silence} in {}", duration::format(ANSWER_TIMEOUT))))?
}
