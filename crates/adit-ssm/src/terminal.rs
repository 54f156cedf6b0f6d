//! Programs on a terminal, each in a session of its own.

use std::collections::HashMap;
use std::sync::Arc;

use adit_core::{Cause, Error, Result};
use adit_remote::transport::{
    Launcher, Process, ProcessEvent, ProcessInput, ProcessOutput, Terminal,
};
use adit_remote::{Context, InstanceId, Wait, posix};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::session::{
    ECS_DOCUMENT, Output, Place, Purpose, Receiver, Sender, Session, Slot, StartRequest,
};
use crate::{Sessions, Settings};

/// Returns the request that runs a line of shell.
pub fn request(settings: &Settings, instance: &InstanceId, line: &str) -> StartRequest {
    // In a container the agent splits the command into words, and uses no shell.
    let command = if instance.is_container() {
        posix::through_shell(line)
    } else {
        line.to_owned()
    };
    let document = match instance.container_parts() {
        Some(_) => ECS_DOCUMENT,
        None => settings.command_document(),
    };
    StartRequest::new(instance.clone(), Some(document)).parameter("command", command)
}

/// Returns the process that runs in a terminal session.
pub fn process(session: Session) -> Process {
    process_behind(session, None)
}

fn process_behind(session: Session, gate: Option<OwnedMutexGuard<Gate>>) -> Process {
    Process {
        input: Box::new(session.sender),
        output: Box::new(Screen {
            receiver: session.receiver,
            gate,
        }),
        notice: session.established.message,
    }
}

/// For each instance, the lock that is held while its first terminal starts.
///
/// The agent creates ssm-user for the first terminal, with no lock of its own. Several at once can
/// leave that user's home with a wrong owner for good.
#[derive(Default)]
pub(crate) struct Gates(Mutex<HashMap<InstanceId, Arc<tokio::sync::Mutex<Gate>>>>);

#[derive(Default)]
struct Gate {
    has_answered: bool,
    /// When a start last found the instance absent or silent, and its error.
    last_failure: Option<(Instant, Error)>,
}

/// What a caller may do once its turn has come.
enum Turn {
    /// Start a session. The first on its instance holds the gate.
    Start(Place, Slot, Option<OwnedMutexGuard<Gate>>),
    /// A start failed while this caller stood behind it. Otherwise each in a crowd would wait out
    /// the same silent agent, one after another.
    Failed(Error),
}

impl Turn {
    async fn take(sessions: &Sessions, instance: &InstanceId) -> Self {
        let queued_at = Instant::now();
        let shared = sessions
            .gates()
            .0
            .lock()
            .entry(instance.clone())
            .or_default()
            .clone();
        let gate = shared.lock_owned().await;
        if gate.has_answered {
            drop(gate);
            return Self::admit(sessions, instance, None).await;
        }
        match &gate.last_failure {
            Some((failed_at, error)) if *failed_at > queued_at => Self::Failed(error.clone()),
            _ => Self::admit(sessions, instance, Some(gate)).await,
        }
    }

    async fn admit(
        sessions: &Sessions,
        instance: &InstanceId,
        gate: Option<OwnedMutexGuard<Gate>>,
    ) -> Self {
        match sessions.place(instance, Purpose::Command).await {
            Ok(place) => Self::Start(place, sessions.slot().await, gate),
            Err(error) => Self::Failed(error),
        }
    }

    async fn start(
        self,
        sessions: &Sessions,
        request: &StartRequest,
        context: &Context,
    ) -> Result<Process> {
        let (place, slot, gate) = match self {
            Self::Start(place, slot, gate) => (place, slot, gate),
            Self::Failed(error) => return Err(error),
        };
        let error = match sessions.start_in(place, slot, request, context).await {
            Ok(session) => return Ok(process_behind(session, gate)),
            Err(error) => error,
        };
        if let Some(mut gate) = gate
            && matches!(error.cause(), Some(Cause::NotConnected | Cause::NoAnswer))
        {
            gate.last_failure = Some((Instant::now(), error.clone()));
        }
        Err(error)
    }
}

/// Waits until a terminal may be started on the instance.
pub(crate) async fn launcher(sessions: &Sessions, instance: &InstanceId) -> Box<dyn Launcher> {
    Box::new(TerminalLauncher {
        turn: Turn::take(sessions, instance).await,
        sessions: sessions.clone(),
        instance: instance.clone(),
    })
}

struct TerminalLauncher {
    sessions: Sessions,
    instance: InstanceId,
    turn: Turn,
}

impl Launcher for TerminalLauncher {
    fn spawn<'a>(
        self: Box<Self>,
        program: Terminal<'a>,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Process>> {
        let Self {
            sessions,
            instance,
            mut turn,
        } = *self;
        Box::pin(async move {
            let request = match program {
                Terminal::Line(line) => request(sessions.settings(), &instance, line),
                Terminal::DefaultShell => StartRequest::new(instance.clone(), None),
                Terminal::Document(name) => StartRequest::new(instance.clone(), Some(name)),
            };
            let mut retries = wait.retries(context);
            loop {
                let error = match turn.start(&sessions, &request, context).await {
                    Ok(process) => return Ok(process),
                    Err(error) => error,
                };
                // Someone else's document may have run its command although nothing came back.
                if matches!(program, Terminal::Document(_))
                    && error.cause() == Some(Cause::NoAnswer)
                {
                    return Err(error);
                }
                sessions
                    .pause(std::slice::from_ref(&instance), error, &mut retries)
                    .await?;
                turn = Turn::take(&sessions, &instance).await;
            }
        })
    }
}

impl ProcessInput for Sender {
    fn send(&self, data: Bytes) -> BoxFuture<'_, ()> {
        Box::pin(Sender::send(self, data))
    }

    fn resize(&self, columns: u16, rows: u16) -> BoxFuture<'_, ()> {
        Box::pin(Sender::resize(self, columns, rows))
    }
}

struct Screen {
    receiver: Receiver,
    /// Held until the first output. With KMS the agent answers before it has created the user.
    gate: Option<OwnedMutexGuard<Gate>>,
}

impl ProcessOutput for Screen {
    fn next(&mut self) -> BoxFuture<'_, Result<ProcessEvent>> {
        Box::pin(async move {
            let event = loop {
                match self.receiver.next().await? {
                    Output::Data(data) => break ProcessEvent::Stdout(data),
                    Output::Stderr(data) => break ProcessEvent::Stderr(data),
                    Output::ExitCode(code) => break ProcessEvent::Exited(code),
                    Output::Closed(reason) => return Ok(ProcessEvent::Closed(reason)),
                    Output::Established(_) | Output::ConnectFailed | Output::Flushed => {}
                }
            };
            if let Some(mut gate) = self.gate.take() {
                gate.has_answered = true;
            }
            Ok(event)
        })
    }

    fn is_over(&self) -> bool {
        self.receiver.is_over()
    }
}
