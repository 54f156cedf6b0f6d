//! Live sessions. Each has one task, which does its I/O and tells AWS when it is over.

mod driver;
mod socket;
mod start;

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, SecretString, duration, text};
pub use adit_session::{Established, PortMode};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

pub use self::start::Request;
pub(crate) use self::start::StartPace;
use crate::InstanceId;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(45);
const OUTPUT_QUEUE: usize = 64;

/// What StartSession or ResumeSession returned.
pub struct Ticket {
    pub session_id: String,
    pub token: SecretString,
    pub url: String,
}

pub struct Session {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Session {
    fn new(instance: InstanceId) -> (Self, driver::Ends) {
        let (input, inputs) = mpsc::channel(1);
        let (outputs, output) = mpsc::channel(OUTPUT_QUEUE);
        let ends = driver::Ends {
            instance: instance.clone(),
            inputs,
            outputs,
        };
        (
            Self {
                sender: Sender(input),
                receiver: Receiver { instance, output },
            },
            ends,
        )
    }
}

/// Its methods wait while the agent is behind. Once the session has ended they do nothing, and the
/// [`Receiver`] has the reason.
#[derive(Clone)]
pub struct Sender(mpsc::Sender<Input>);

impl Sender {
    /// The bytes of one call are never mixed with another's, and are sent whole or not at all.
    pub async fn send(&self, data: impl Into<Bytes>) {
        let _ = self.0.send(Input::Data(data.into())).await;
    }

    pub async fn resize(&self, columns: u16, rows: u16) {
        let _ = self.0.send(Input::Size(columns, rows)).await;
    }

    /// Whether the agent has acknowledged all that was sent.
    pub(crate) async fn flush(&self) -> bool {
        let (done, flushed) = oneshot::channel();
        let _ = self.0.send(Input::Flush(done)).await;
        flushed.await.is_ok()
    }
}

/// Dropping it ends the session.
pub struct Receiver {
    instance: InstanceId,
    output: mpsc::Receiver<Result<Output>>,
}

impl Receiver {
    /// Safe to cancel. An error or [`Output::Closed`] is the last item.
    pub async fn next(&mut self) -> Result<Output> {
        let shut_down = || {
            Err(Error::new(
                ErrorKind::Interrupted,
                format!("the session with {} was ended", self.instance),
            ))
        };
        self.output.recv().await.unwrap_or_else(shut_down)
    }

    /// Waits for the first item.
    pub async fn established(&mut self) -> Result<Established> {
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, self.next()).await {
            Ok(Ok(Output::Established(established))) => Ok(established),
            Ok(Ok(Output::Closed(reason))) => Err(self.ended(&reason)),
            Ok(Err(error)) => Err(error),
            Ok(Ok(_)) | Err(_) => {
                let summary = format!(
                    "the agent on {} did not answer in {}",
                    self.instance,
                    duration::format(HANDSHAKE_TIMEOUT)
                );
                Err(Error::new(ErrorKind::Unreachable, summary)
                    .hint("Check the instance's disk and memory, and /var/log/amazon/ssm on it."))
            }
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.output.is_closed()
    }

    /// For an end that the caller did not expect.
    pub(crate) fn ended(&self, reason: &str) -> Error {
        Error::new(
            ErrorKind::Unreachable,
            format!("the session with {} has ended", self.instance),
        )
        .detail(text::printable(reason))
    }
}

#[derive(Debug)]
pub enum Output {
    Established(Established),
    Data(Bytes),
    Stderr(Bytes),
    ExitCode(i32),
    ConnectFailed,
    /// All that the agent sent has arrived. The reason is often empty.
    Closed(String),
}

enum Input {
    Data(Bytes),
    Size(u16, u16),
    Flush(oneshot::Sender<()>),
}
