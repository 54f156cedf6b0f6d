//! One live session. It has a task of its own, which does its I/O and tells AWS when it is over.

mod driver;
mod frame_size;
mod outage;
mod pace;
mod places;
mod socket;

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Result, SecretString, duration};
use adit_remote::InstanceId;
use adit_remote::transport::session_ended;
pub use adit_session::{Established, MAX_PAYLOAD, PortMode, Statistics};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::PollSender;

pub(crate) use self::driver::Driver;
pub(crate) use self::frame_size::FrameSize;
pub(crate) use self::pace::{Pace, Slot};
pub(crate) use self::places::{Place, Places, Purpose};

/// The document that holds the account's preferences, and is started when none is named.
pub const PREFERENCES_DOCUMENT: &str = "SSM-SessionManagerRunShell";
/// The document that ECS starts for ExecuteCommand. A request for it is sent as that call.
pub(crate) const ECS_DOCUMENT: &str = "AmazonECS-ExecuteInteractiveCommand";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

/// What StartSession is asked for.
#[derive(Clone, Debug)]
pub struct StartRequest {
    pub instance: InstanceId,
    /// The document, or `None` for [`PREFERENCES_DOCUMENT`].
    pub document: Option<String>,
    /// The document's parameters. CloudTrail records them, so they never hold a secret.
    pub parameters: Vec<(&'static str, String)>,
}

impl StartRequest {
    /// Creates a request with no parameters.
    pub fn new(instance: InstanceId, document: Option<&str>) -> Self {
        Self {
            instance,
            document: document.map(str::to_owned),
            parameters: Vec::new(),
        }
    }

    /// Adds a parameter.
    pub fn parameter(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.parameters.push((name, value.into()));
        self
    }
}

/// What StartSession or ResumeSession returned: the way to the session's websocket.
pub struct Ticket {
    pub session_id: String,
    pub token: SecretString,
    pub url: String,
}

/// The user's end of a session.
pub struct Session {
    pub id: String,
    /// What the agent said in its first answer. It is empty before that.
    pub established: Established,
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Session {
    /// Waits for the agent's first answer, and keeps it. Until then nothing has been sent, so an
    /// error with the cause [`Cause::NoAnswer`] allows another try.
    pub(crate) async fn await_answer(&mut self) -> Result<()> {
        let instance = self.receiver.instance.clone();
        let error = match timeout(ANSWER_TIMEOUT, self.receiver.next()).await {
            Ok(Ok(Output::Established(established))) => {
                self.established = established;
                return Ok(());
            }
            Ok(Ok(Output::Closed(reason))) if !reason.is_empty() => {
                return Err(session_ended(&instance, &reason));
            }
            Ok(Ok(_)) => session_ended(&instance, ""),
            Ok(Err(error)) if error.kind() != ErrorKind::Unreachable => return Err(error),
            Ok(Err(error)) => error,
            Err(_) => {
                let summary = format!(
                    "the agent on {instance} did not answer in {}",
                    duration::format(ANSWER_TIMEOUT)
                );
                Error::new(ErrorKind::Unreachable, summary)
                    .hint("Check the instance's disk and memory, and /var/log/amazon/ssm on it.")
            }
        };
        Err(error.with_cause(Cause::NoAnswer))
    }
}

/// The way to the agent. Its methods wait while the agent is behind. Once the session has ended
/// they do nothing, and the [`Receiver`] has the reason.
#[derive(Clone)]
pub struct Sender {
    inputs: mpsc::Sender<Input>,
    health: Arc<Mutex<Health>>,
}

impl Sender {
    /// Sends bytes. Those of one call are never mixed with another's, and go whole or not at all.
    pub async fn send(&self, data: impl Into<Bytes>) {
        let _ = self.inputs.send(Input::Data(data.into())).await;
    }

    /// Sets the size of the session's terminal.
    pub async fn resize(&self, columns: u16, rows: u16) {
        let _ = self.inputs.send(Input::Size(columns, rows)).await;
    }

    /// Asks for an [`Output::Flushed`] once the agent has acknowledged all that was sent.
    pub async fn flush(&self) {
        let _ = self.inputs.send(Input::Flush).await;
    }

    /// Drops the websocket, as the service does every hour, so that a resume can be tried out.
    pub async fn drop_socket(&self) {
        let _ = self.inputs.send(Input::DropSocket).await;
    }

    /// Returns how the session has fared so far.
    pub fn health(&self) -> Health {
        *self.health.lock()
    }

    /// Returns a sender for code that polls.
    pub(crate) fn polled(&self) -> PollSender<Input> {
        PollSender::new(self.inputs.clone())
    }
}

/// How a session has fared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub statistics: Statistics,
    /// How often its websocket has been replaced.
    pub resumes: u32,
    /// Since when an acknowledgement has been due without any arriving.
    pub waiting_since: Option<Instant>,
}

/// What comes from the agent. Dropping it ends the session.
pub struct Receiver {
    instance: InstanceId,
    outputs: mpsc::Receiver<Result<Output>>,
}

impl Receiver {
    /// Waits for the next output, and is safe to cancel. An error or [`Output::Closed`] is the last.
    pub async fn next(&mut self) -> Result<Output> {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    pub(crate) fn poll_next(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Output>> {
        self.outputs.poll_recv(cx).map(|output| {
            output.unwrap_or_else(|| {
                let summary = format!("the session with {} was ended", self.instance);
                Err(Error::new(ErrorKind::Interrupted, summary))
            })
        })
    }

    /// Returns whether the session is known to have ended.
    pub(crate) fn is_over(&self) -> bool {
        self.outputs.is_closed()
    }

    /// Returns the error for an end that the caller did not expect.
    pub(crate) fn ended(&self, reason: &str) -> Error {
        session_ended(&self.instance, reason)
    }
}

/// Something that happened in a session.
#[derive(Debug)]
pub enum Output {
    /// The agent has answered. This comes once, before any data.
    Established(Established),
    Data(Bytes),
    Stderr(Bytes),
    ExitCode(i32),
    /// The agent could not reach the destination. It does not say for which connection.
    ConnectFailed,
    /// The answer to [`Sender::flush`].
    Flushed,
    /// All that the agent sent has arrived. The reason is often empty.
    Closed(String),
}

/// Something that the session's user wants done.
pub(crate) enum Input {
    Data(Bytes),
    Size(u16, u16),
    Flush,
    DropSocket,
}
