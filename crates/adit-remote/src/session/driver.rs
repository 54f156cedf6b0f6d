//! The task that joins a [`Channel`] to its sockets, the clock and AWS.

use std::time::{Duration, Instant, SystemTime};

use adit_aws::{Service, explain, is_expired};
use adit_core::{Error, ErrorKind, ExposeSecret, Result};
use adit_session::cipher::DATA_KEY_LENGTH;
use adit_session::{Channel, Event, KeyRequest, Transmit};
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::socket::Socket;
use super::{Input, Output, Ticket};
use crate::{InstanceId, Remote};

const RESUME_FOR_AT_MOST: Duration = Duration::from_mins(2);
/// For the last bytes and the request to end, which matter where TerminateSession is denied.
const PARTING_TIME: Duration = Duration::from_millis(500);

pub(super) struct Ends {
    pub instance: InstanceId,
    pub inputs: mpsc::Receiver<Input>,
    pub outputs: mpsc::Sender<Result<Output>>,
}

pub(super) async fn run(remote: Remote, ticket: Ticket, ends: Ends) {
    tracing::debug!(session = ticket.session_id, instance = %ends.instance, "started");
    let outputs = ends.outputs.clone();
    let mut driver = Driver {
        remote: remote.clone(),
        session_id: ticket.session_id.clone(),
        channel: Channel::new(Instant::now(), SystemTime::now(), fastrand::u64(..)),
        socket: None,
        ends,
        held: None,
        flushes: Vec::new(),
    };
    let closing = &remote.shared.closing;
    let end = tokio::select! {
        biased;
        () = closing.cancelled() => None,
        () = outputs.closed() => None,
        end = Box::pin(driver.drive(ticket)) => Some(end),
    };
    if end.is_none() {
        let _ = timeout(PARTING_TIME, driver.part()).await;
    }
    let Driver {
        session_id,
        socket,
        ends,
        flushes,
        ..
    } = driver;
    drop((ends, flushes));

    let ended_by_agent = matches!(end, Some(Ok(_)));
    let tell_user = closing.run_until_cancelled(async move {
        if let Some(end) = end {
            let _ = outputs.send(end.map(Output::Closed)).await;
        }
    });
    let tell_aws = async {
        if !ended_by_agent
            && let Err(failure) = Box::pin(
                remote
                    .shared
                    .ssm
                    .terminate_session()
                    .session_id(&session_id)
                    .send(),
            )
            .await
        {
            let error = explain("ssm:TerminateSession", &failure);
            remote.reporter.warn(&error.context(format!(
                "session {session_id} may stay open until its idle timeout"
            )));
        }
        drop(socket);
    };
    tokio::join!(tell_user, tell_aws);
    tracing::debug!(session = session_id, "ended");
}

struct Driver {
    remote: Remote,
    session_id: String,
    channel: Channel,
    socket: Option<Socket>,
    ends: Ends,
    /// An output for which the user has no room yet. Meanwhile the socket is not read, which is the
    /// only brake on an agent that has no send window.
    held: Option<Output>,
    flushes: Vec<oneshot::Sender<()>>,
}

impl Driver {
    /// Returns the reason that the service gave for the end.
    async fn drive(&mut self, ticket: Ticket) -> Result<String> {
        self.connect(&ticket).await?;
        let mut connected_at = Instant::now();
        loop {
            if let Some(reason) = self.handle_events().await? {
                return Ok(reason);
            }
            if self.socket.is_some() {
                self.turn().await;
                continue;
            }
            // A socket that never lasts must not make a tight loop of API calls.
            sleep_until((connected_at + Duration::from_millis(200)).into()).await;
            self.resume().await.map_err(|error| {
                error.context(format!("lost the session with {}", self.ends.instance))
            })?;
            connected_at = Instant::now();
        }
    }

    async fn handle_events(&mut self) -> Result<Option<String>> {
        while self.held.is_none()
            && let Some(event) = self.channel.poll_event()
        {
            match event {
                Event::Established(established) => self.deliver(Output::Established(established)),
                Event::Data(data) => self.deliver(Output::Data(data)),
                Event::Stderr(data) => self.deliver(Output::Stderr(data)),
                Event::ExitCode(code) => self.deliver(Output::ExitCode(code)),
                Event::ConnectFailed => self.deliver(Output::ConnectFailed),
                Event::KeyWanted(request) => Box::pin(self.provide_key(request)).await?,
                Event::SocketSilent => self.socket = None,
                Event::Closed { reason } => return Ok(Some(reason)),
                Event::Failed(failure) => {
                    let summary =
                        format!("lost the session with {}: {failure}", self.ends.instance);
                    return Err(Error::new(ErrorKind::Unreachable, summary));
                }
            }
        }
        if self.channel.is_flushed() {
            for flush in self.flushes.drain(..) {
                let _ = flush.send(());
            }
        }
        Ok(None)
    }

    fn deliver(&mut self, output: Output) {
        match self.ends.outputs.try_reserve() {
            Ok(room) => room.send(Ok(output)),
            Err(_) => self.held = Some(output),
        }
    }

    /// Sends what is due, then waits for one thing to happen.
    async fn turn(&mut self) {
        let Some(socket) = &mut self.socket else {
            return;
        };
        let now = Instant::now();
        let can_write = loop {
            let Ok(room) = socket.outgoing.try_reserve() else {
                break false;
            };
            match self.channel.poll_transmit(now) {
                Some(Transmit::Frame(frame)) => room.send(Message::Binary(frame)),
                Some(Transmit::Ping) => room.send(Message::Ping("keepalive".into())),
                None => break true,
            }
        };
        let wake = self
            .channel
            .poll_timeout(now)
            .filter(|_| can_write)
            .unwrap_or(now + Duration::from_secs(1));
        let is_reading = self.held.is_none();
        let mut socket_ended = false;
        tokio::select! {
            message = socket.incoming.next(), if is_reading => match message {
                Some(Ok(Message::Binary(frame))) => {
                    if let Err(error) = self.channel.handle_message(&frame, Instant::now()) {
                        tracing::debug!(session = self.session_id, "dropped a frame: {error}");
                    }
                }
                Some(Ok(Message::Close(_)) | Err(_)) | None => socket_ended = true,
                Some(Ok(_)) => self.channel.handle_pong(Instant::now()),
            },
            Ok(room) = self.ends.outputs.reserve(), if !is_reading => {
                if let Some(output) = self.held.take() {
                    room.send(Ok(output));
                }
            }
            Some(input) = self.ends.inputs.recv(), if self.channel.has_room() => match input {
                Input::Data(data) => self.channel.send_data(&data),
                Input::Size(columns, rows) => self.channel.send_size(columns, rows),
                Input::Flush(done) => self.flushes.push(done),
            },
            // After a failed write, what has arrived is still read to the end.
            Ok(_) = socket.outgoing.reserve(), if !can_write => {}
            () = sleep_until(wake.into()) => {}
        }
        if socket_ended {
            self.socket = None;
        } else if is_reading {
            self.channel.handle_timeout(Instant::now());
        } else {
            self.channel.handle_not_reading(Instant::now());
        }
    }

    async fn connect(&mut self, ticket: &Ticket) -> Result<()> {
        let socket = Socket::open(self.remote.aws(), &ticket.url).await?;
        let opening = self
            .channel
            .handle_connect(ticket.token.expose_secret(), Instant::now());
        let _ = socket.outgoing.send(Message::text(opening)).await;
        self.socket = Some(socket);
        Ok(())
    }

    async fn resume(&mut self) -> Result<()> {
        tracing::debug!(session = self.session_id, "resuming");
        let (remote, start) = (self.remote.clone(), Instant::now());
        let over = || {
            Error::new(
                ErrorKind::Unreachable,
                "it ended while the connection was down",
            )
            .detail("The instance may have restarted, or the session timed out or was terminated.")
        };
        let mut credentials_renewed = false;
        loop {
            let error = match Box::pin(
                remote
                    .shared
                    .ssm
                    .resume_session()
                    .session_id(&self.session_id)
                    .send(),
            )
            .await
            {
                Ok(reply) => {
                    let ticket = Ticket::new(reply.session_id, reply.token_value, reply.stream_url)
                        .ok_or_else(over)?;
                    match self.connect(&ticket).await {
                        Ok(()) => return Ok(()),
                        Err(error) => error,
                    }
                }
                Err(failure)
                    if failure
                        .as_service_error()
                        .is_some_and(|error| error.is_does_not_exist_exception()) =>
                {
                    return Err(over());
                }
                Err(failure) if is_expired(&failure) && !credentials_renewed => {
                    credentials_renewed = true;
                    remote.aws().forget_credentials().await;
                    continue;
                }
                Err(failure) => explain("ssm:ResumeSession", &failure),
            };
            if error.kind() != ErrorKind::Unreachable || start.elapsed() > RESUME_FOR_AT_MOST {
                return Err(error);
            }
            tracing::info!("reconnecting to {}: {error}", self.ends.instance);
            sleep((start.elapsed() / 2).clamp(Duration::from_millis(100), Duration::from_secs(5)))
                .await;
        }
    }

    async fn provide_key(&mut self, request: KeyRequest) -> Result<()> {
        let KeyRequest { key_id, challenge } = request;
        let mut call = aws_sdk_kms::Client::new(&self.remote.aws().config(Service::Kms))
            .generate_data_key()
            .key_id(&key_id)
            .set_number_of_bytes(DATA_KEY_LENGTH.try_into().ok())
            .encryption_context("aws:ssm:SessionId", &self.session_id)
            .encryption_context("aws:ssm:TargetId", self.ends.instance.as_str());
        if let Some(challenge) = challenge {
            call = call.encryption_context("aws:ssm:RandomChallenge", challenge);
        }
        let reply = call.send().await.map_err(|failure| {
            explain("kms:GenerateDataKey", &failure).context(format!(
                "this account encrypts sessions with the KMS key {key_id}"
            ))
        })?;
        let (plain, encrypted) = (
            reply.plaintext.unwrap_or_default(),
            reply.ciphertext_blob.unwrap_or_default(),
        );
        self.channel
            .handle_data_key(plain.as_ref(), encrypted.as_ref());
        Ok(())
    }

    async fn part(&mut self) {
        self.ends.inputs.close();
        while let Ok(input) = self.ends.inputs.try_recv() {
            if let Input::Data(data) = input {
                self.channel.send_data(&data);
            }
        }
        self.channel.send_terminate();
        self.held = None;
        while self.socket.is_some()
            && !self.channel.is_flushed()
            && self.channel.poll_timeout(Instant::now()).is_some()
        {
            self.turn().await;
        }
    }
}
