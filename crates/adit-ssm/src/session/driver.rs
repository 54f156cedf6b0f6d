//! The task that joins a [`Channel`] to its sockets, the clock and AWS.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, ExposeSecret, Result};
use adit_remote::{Context, InstanceId};
use adit_session::{Channel, Established, Event, Transmit};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_tungstenite::tungstenite::Message;
use tracing::{Instrument, Span, field};

use super::frame_size::StallWatch;
use super::outage::{self, Outage};
use super::socket::Socket;
use super::{Health, Input, Output, Receiver, Sender, Session, StartRequest, Ticket};
use crate::Sessions;

const OUTPUT_QUEUE: usize = 64;
/// The time for the last bytes and the request to end, which matter where TerminateSession is denied.
const PARTING_TIME: Duration = Duration::from_millis(500);
/// The least time between two sockets, even if each carries something.
const MIN_SOCKET_SPACING: Duration = Duration::from_millis(200);
/// A socket with nothing to carry has worked if it lasted this long.
const IDLE_SOCKET_PROOF: Duration = Duration::from_secs(1);
/// A socket whose agent is held up has worked if it lasted this long, since pings were answered.
const BLOCKED_SOCKET_PROOF: Duration = Duration::from_mins(1);
/// A timer that fires this late shows that the process was stopped.
const SUSPENSION: Duration = Duration::from_secs(5);

/// The task's end of a [`Session`].
pub(crate) struct Driver {
    sessions: Sessions,
    context: Context,
    session_id: String,
    instance: InstanceId,
    span: Span,
    channel: Channel,
    inputs: mpsc::Receiver<Input>,
    outputs: mpsc::Sender<Result<Output>>,
    health: Arc<Mutex<Health>>,
    socket: Option<Socket>,
    /// An output for which the user has no room yet. Meanwhile the socket is not read, which is the
    /// only brake on an agent that has no send window.
    held: Option<Output>,
    wants_flush: bool,
    /// `None` in a port session, where a destination that does not read looks just like a stall.
    stall_watch: Option<StallWatch>,
    stall: Option<Error>,
}

/// Why a socket is no longer used.
enum SocketEnd {
    /// The session is over, for this reason.
    SessionClosed(String),
    Lost(Error),
    /// Not even pongs arrived.
    Silent,
}

impl Driver {
    /// Creates both ends of a session. Nothing happens until the driver is [`run`](Self::run).
    pub fn new(
        sessions: &Sessions,
        request: &StartRequest,
        ticket: &Ticket,
        context: &Context,
    ) -> (Session, Self) {
        let (input_sender, inputs) = mpsc::channel(1);
        let (outputs, output_receiver) = mpsc::channel(OUTPUT_QUEUE);
        let health = Arc::default();
        let session = Session {
            id: ticket.session_id.clone(),
            established: Established::default(),
            sender: Sender {
                inputs: input_sender,
                health: Arc::clone(&health),
            },
            receiver: Receiver {
                instance: request.instance.clone(),
                outputs: output_receiver,
            },
        };
        let span = tracing::info_span!(parent: None, "session", id = %ticket.session_id, instance = %request.instance, agent = field::Empty);
        span.in_scope(|| tracing::debug!(document = request.document, "started"));
        let channel = Channel::new(now(), SystemTime::now(), fastrand::u64(..));
        let driver = Self {
            sessions: sessions.clone(),
            context: context.clone(),
            session_id: ticket.session_id.clone(),
            instance: request.instance.clone(),
            span,
            channel,
            inputs,
            outputs,
            health,
            socket: None,
            held: None,
            wants_flush: false,
            stall_watch: None,
            stall: None,
        };
        (session, driver)
    }

    /// Carries the session until either side ends it, and then tells the other side.
    pub async fn run(mut self, ticket: Ticket) {
        let span = self.span.clone();
        let closing = self.sessions.closing().clone();
        let outputs = self.outputs.clone();
        let work = async move {
            let end = tokio::select! {
                biased;
                () = closing.cancelled() => None,
                () = outputs.closed() => None,
                end = Box::pin(self.drive(ticket)) => Some(end),
            };
            drop(outputs);
            if end.is_some() && self.channel.oldest_if_large().is_some() {
                self.sessions.frame_size().fall_back(&self.context);
            }
            match &end {
                Some(Ok(reason)) => tracing::debug!(reason, "the service has closed it"),
                Some(Err(error)) => tracing::info!("failed: {error}"),
                None => drop(timeout(PARTING_TIME, self.part()).await),
            }
            self.finish(end).await;
        };
        work.instrument(span).await;
    }

    /// Uses one socket after another, and returns the reason that the service gave for the end.
    async fn drive(&mut self, ticket: Ticket) -> Result<String> {
        self.connect(&ticket).await?;
        let mut outage = None;
        loop {
            let connected_at = Instant::now();
            let messages_before = self.messages();
            let end = self.use_socket().await?;
            self.socket = None;
            let proof = if self.channel.is_flushed() {
                IDLE_SOCKET_PROOF
            } else {
                BLOCKED_SOCKET_PROOF
            };
            let (cause, has_lasted) = match end {
                SocketEnd::SessionClosed(reason) => return Ok(reason),
                SocketEnd::Lost(cause) => (cause, connected_at.elapsed() >= proof),
                SocketEnd::Silent => {
                    let cause = Error::new(ErrorKind::Unreachable, "the websocket has gone silent");
                    (cause, connected_at.elapsed() >= BLOCKED_SOCKET_PROOF)
                }
            };
            if has_lasted || self.messages() > messages_before {
                outage = None;
            }
            let outage = outage.get_or_insert_with(|| match self.messages() {
                0 => Outage::new(outage::START_TIMEOUT),
                _ => Outage::new(outage::TIMEOUT),
            });
            sleep_until(connected_at + MIN_SOCKET_SPACING).await;
            let resumed = self.resume(outage, cause).await;
            resumed.map_err(|error| {
                error.context(format!("lost the session with {}", self.instance))
            })?;
        }
    }

    /// Returns how many messages have made it through, in either direction.
    fn messages(&self) -> u64 {
        let statistics = self.channel.statistics();
        statistics.received + statistics.acknowledged
    }

    async fn use_socket(&mut self) -> Result<SocketEnd> {
        loop {
            if let Some(end) = self.handle_events().await? {
                return Ok(end);
            }
            if let Err(cause) = self.turn().await {
                return Ok(SocketEnd::Lost(cause));
            }
        }
    }

    async fn handle_events(&mut self) -> Result<Option<SocketEnd>> {
        if let Some(stall) = self.stall.take() {
            return Err(stall);
        }
        while self.held.is_none()
            && let Some(event) = self.channel.poll_event()
        {
            match event {
                Event::Established(established) => {
                    self.record(&established);
                    if established.session_type != "Port" {
                        self.stall_watch = Some(StallWatch::default());
                    }
                    self.deliver(Output::Established(established));
                }
                Event::Data(data) => self.deliver(Output::Data(data)),
                Event::Stderr(data) => self.deliver(Output::Stderr(data)),
                Event::ExitCode(code) => self.deliver(Output::ExitCode(code)),
                Event::ConnectFailed => {
                    tracing::debug!("the agent could not reach the destination");
                    self.deliver(Output::ConnectFailed);
                }
                Event::KeyWanted(request) => {
                    let key = self
                        .sessions
                        .api()
                        .data_key(request, &self.session_id, &self.instance)
                        .await?;
                    self.channel.handle_data_key(&key.plain, &key.encrypted);
                }
                Event::SocketSilent => return Ok(Some(SocketEnd::Silent)),
                Event::Closed { reason } => return Ok(Some(SocketEnd::SessionClosed(reason))),
                Event::Failed(error) => {
                    let summary = format!("lost the session with {}: {error}", self.instance);
                    return Err(Error::new(ErrorKind::Unreachable, summary));
                }
            }
        }
        if self.wants_flush && self.held.is_none() && self.channel.is_flushed() {
            self.wants_flush = false;
            self.deliver(Output::Flushed);
        }
        Ok(None)
    }

    fn record(&self, established: &Established) {
        // A terminal without KMS has no handshake, so its agent does not introduce itself.
        if !established.session_type.is_empty() {
            let [a, b, c, d] = established.agent_version.0;
            self.span
                .record("agent", field::display(format!("{a}.{b}.{c}.{d}")));
        }
        tracing::debug!(kind = established.session_type, "the agent has answered");
    }

    fn deliver(&mut self, output: Output) {
        match self.outputs.try_reserve() {
            Ok(room) => room.send(Ok(output)),
            Err(_) => self.held = Some(output),
        }
    }

    /// Sends what is due, then waits for one thing to happen. An error is the socket's end.
    async fn turn(&mut self) -> Result<()> {
        let dropped = || Error::new(ErrorKind::Unreachable, "adit dropped the websocket");
        let can_write = self.transmit();
        let socket = self.socket.as_mut().ok_or_else(dropped)?;
        let wake = match self.channel.poll_timeout(now()) {
            Some(deadline) if can_write => deadline.into(),
            _ => Instant::now() + Duration::from_secs(1),
        };
        let is_reading = self.held.is_none();
        tokio::select! {
            message = socket.incoming.next(), if is_reading => {
                if let Some(frame) = message? {
                    if let Err(error) = self.channel.handle_message(&frame, now()) {
                        tracing::debug!("dropped a frame: {error}");
                    }
                } else {
                    self.channel.handle_pong(now());
                    if let Some(watch) = &mut self.stall_watch {
                        let oldest = self.channel.oldest_if_large();
                        self.stall = watch.handle_pong(oldest, Instant::now()).err();
                    }
                }
            }
            Ok(room) = self.outputs.reserve(), if !is_reading => {
                if let Some(output) = self.held.take() {
                    room.send(Ok(output));
                }
            }
            Some(input) = self.inputs.recv(), if self.channel.has_room() => match input {
                Input::Data(data) => self.channel.send_data(&data),
                Input::Size(columns, rows) => self.channel.send_size(columns, rows),
                Input::Flush => self.wants_flush = true,
                Input::DropSocket => return Err(dropped()),
            },
            // After a failed write, what has arrived is still read to the end.
            Ok(_) = socket.outgoing.reserve(), if !can_write => {}
            () = sleep_until(wake) => {}
        }
        // What arrived while the process was stopped is still unread, so the silence proves nothing.
        if is_reading && wake.elapsed() < SUSPENSION {
            self.channel.handle_timeout(now());
        } else {
            self.channel.handle_not_reading(now());
        }
        Ok(())
    }

    /// Hands the socket all that is due, and returns whether it has room for more.
    fn transmit(&mut self) -> bool {
        let Some(socket) = &self.socket else {
            return false;
        };
        let now = now();
        self.channel
            .set_max_payload(self.sessions.frame_size().current());
        let has_room = loop {
            let Ok(room) = socket.outgoing.try_reserve() else {
                break false;
            };
            match self.channel.poll_transmit(now) {
                Some(Transmit::Frame(frame)) => room.send(Message::Binary(frame)),
                Some(Transmit::Ping) => room.send(Message::Ping("keepalive".into())),
                None => break true,
            }
        };
        let statistics = self.channel.statistics();
        let mut health = self.health.lock();
        if statistics.resent > health.statistics.resent {
            tracing::debug!(
                messages = statistics.resent - health.statistics.resent,
                "resent"
            );
        }
        health.statistics = statistics;
        health.waiting_since = None;
        if !self.channel.is_flushed() {
            health.waiting_since = now
                .checked_sub(self.channel.backlog_age(now))
                .map(Instant::from_std);
        }
        has_room
    }

    async fn connect(&mut self, ticket: &Ticket) -> Result<()> {
        let socket = Socket::new(self.sessions.api().open_socket(&ticket.url).await?);
        tracing::debug!("the websocket is open");
        let opening = self
            .channel
            .handle_connect(ticket.token.expose_secret(), now());
        let _ = socket.outgoing.send(Message::text(opening)).await;
        self.socket = Some(socket);
        Ok(())
    }

    /// Gets a new socket, with pauses, until the outage has lasted too long.
    async fn resume(&mut self, outage: &mut Outage, mut cause: Error) -> Result<()> {
        while let Some(next) = outage.next_attempt() {
            tracing::info!("resuming: {cause}");
            if outage.should_warn() {
                let doing = format!("the session with {} is interrupted", self.instance);
                self.context
                    .warn(&outage.warning(cause.clone()).context(doing));
            }
            sleep_until(next).await;
            match timeout_at(outage.deadline(), self.resume_once()).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(Ok(false)) => {
                    return Err(Error::new(ErrorKind::Unreachable, "it ended while the connection was down")
                        .detail("The instance may have restarted, or the session timed out or was terminated."));
                }
                Ok(Err(error)) if error.kind() == ErrorKind::Unreachable => cause = error,
                Ok(Err(error)) => return Err(error),
                Err(_) => break,
            }
        }
        Err(outage.give_up(cause))
    }

    /// Returns whether the session still exists, in which case it has a socket again.
    async fn resume_once(&mut self) -> Result<bool> {
        let Some(ticket) = self.sessions.api().resume(&self.session_id).await? else {
            return Ok(false);
        };
        self.connect(&ticket).await?;
        self.health.lock().resumes += 1;
        Ok(true)
    }

    /// Delivers the last bytes, and asks the agent to end the session.
    async fn part(&mut self) {
        self.inputs.close();
        while let Ok(input) = self.inputs.try_recv() {
            if let Input::Data(data) = input {
                self.channel.send_data(&data);
            }
        }
        self.channel.send_terminate();
        self.held = None;
        while !self.channel.is_flushed() && self.channel.poll_timeout(now()).is_some() {
            if self.turn().await.is_err() {
                return;
            }
        }
    }

    /// Tells the user how the session ended, and tells AWS unless the news came from there.
    async fn finish(self, end: Option<Result<String>>) {
        let Self {
            sessions,
            context,
            session_id,
            channel,
            inputs,
            outputs,
            health,
            socket,
            ..
        } = self;
        drop(inputs);
        let was_closed = matches!(end, Some(Ok(_)));
        let tell_user = sessions.closing().run_until_cancelled(async move {
            if let Some(end) = end {
                let _ = outputs.send(end.map(Output::Closed)).await;
            }
        });
        let tell_aws = async {
            if !was_closed && let Err(error) = sessions.api().terminate(&session_id).await {
                context.warn(&error.context(format!(
                    "session {session_id} may stay open until its idle timeout"
                )));
            }
            drop(socket);
        };
        tokio::join!(tell_user, tell_aws);
        let statistics = channel.statistics();
        let resumes = health.lock().resumes;
        tracing::debug!(
            sent = statistics.sent,
            resent = statistics.resent,
            received = statistics.received,
            resumes,
            "ended"
        );
    }
}

/// Returns tokio's time, which tests can pause, in the form that the channel takes.
fn now() -> std::time::Instant {
    Instant::now().into_std()
}
