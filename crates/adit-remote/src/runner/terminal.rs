//! Commands that have a terminal, run by `posix/terminal.sh`.
//!
//! A shell cannot make a terminal, so such a command gets its session's own. Those sessions are
//! pooled like any runner's, and the next command finds one ready.

use std::sync::Arc;

use adit_core::{Effect, Error, ErrorKind, Result};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::drive::BEGIN_TIMEOUT;
use super::job::silent;
use super::wire::{Report, Startup, damaged_input};
use super::{Kind, Runner};
use crate::exit_mark::ExitMark;
use crate::posix::terminal as lines;
use crate::transport::{Process, ProcessEvent, ProcessInput, ProcessOutput};
use crate::{Command, Host, never_started};

/// How a command's terminal is set when it starts.
#[derive(Clone, Debug, Default)]
pub struct TerminalSettings {
    /// Columns and rows.
    pub size: (u16, u16),
    /// What differs from the usual settings.
    pub modes: Vec<Mode>,
}

/// One setting of a terminal, by the name that POSIX's `stty` has for it.
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Flag(&'static str, bool),
    /// A key with a special meaning. 0 and 255 stand for none.
    Key(&'static str, u8),
}

/// Starts the command, as [`Host::run_on_terminal`] describes.
#[tracing::instrument(name = "terminal", skip_all, fields(instance = %host.instance))]
pub(crate) async fn start(
    host: &Host,
    command: &Command,
    settings: &TerminalSettings,
) -> Result<Process> {
    let mark = crate::random_hex(8);
    let prepared = host
        .context()
        .interruptible(prepare(host, command, settings, &mark));
    let mut runner = prepared.await.map_err(never_started)?;
    runner.input.resize(settings.size.0, settings.size.1).await;
    runner.input.send(lines::go(runner.jobs).into()).await;
    let is_started = |report: &Report| matches!(report, Report::Started { .. });
    await_report(&mut runner, is_started)
        .await
        .map_err(unknown)?;
    let ended = CancellationToken::new();
    Ok(Process {
        input: Box::new(Keyboard {
            input: Arc::clone(&runner.input),
            ended: ended.clone(),
        }),
        output: Box::new(Screen {
            host: host.clone(),
            running: Some((runner, ended.drop_guard())),
            mark: ExitMark::new(lines::exit_mark(&mark)),
        }),
        notice: String::new(),
    })
}

/// Returns a runner that has the command and waits for the word to start it. Until then nothing
/// has run, so one that has ended since its last command can be replaced.
async fn prepare(
    host: &Host,
    command: &Command,
    settings: &TerminalSettings,
    mark: &str,
) -> Result<Runner> {
    loop {
        let mut runner = host.remote.runners.runner(host, Kind::Terminal).await?;
        let is_new = runner.jobs == 0;
        runner.jobs += 1;
        let line = runner
            .check(command)
            .and_then(|()| lines::job(runner.jobs, command, &settings.modes, mark))?;
        match hand_over(&mut runner, is_new, line.into()).await {
            Ok(()) => return Ok(runner),
            Err(error) if is_new => return Err(error),
            Err(error) => tracing::debug!("replacing a terminal: {error}"),
        }
    }
}

async fn hand_over(runner: &mut Runner, is_ready: bool, line: Bytes) -> Result<()> {
    // Until then the terminal may echo what it is sent.
    if !is_ready {
        await_report(runner, |report| {
            matches!(report, Report::Startup(Startup::Ready { .. }))
        })
        .await?;
    }
    timeout(BEGIN_TIMEOUT, runner.input.send(line))
        .await
        .map_err(|_| silent())?;
    await_report(runner, |report| *report == Report::InputTaken).await
}

async fn await_report(runner: &mut Runner, is_awaited: fn(&Report) -> bool) -> Result<()> {
    let awaited = async {
        loop {
            match Report::parse(&runner.lines.next().await?, 0) {
                Ok(Some(Report::InputDamaged)) => return Err(damaged_input()),
                Ok(Some(Report::Quit)) => return Err(Error::failed("the terminal has ended")),
                Ok(Some(report)) if is_awaited(&report) => return Ok(()),
                _ => {}
            }
        }
    };
    timeout(BEGIN_TIMEOUT, awaited)
        .await
        .map_err(|_| silent())?
}

fn unknown(error: Error) -> Error {
    error
        .with_kind(ErrorKind::Failed)
        .with_effect(Effect::Unknown)
        .detail("The command's outcome is unknown: it was started, and may have finished or not.")
}

/// Types to the command, and to no later one.
struct Keyboard {
    input: Arc<dyn ProcessInput>,
    ended: CancellationToken,
}

impl ProcessInput for Keyboard {
    fn send(&self, data: Bytes) -> BoxFuture<'_, ()> {
        Box::pin(unless(&self.ended, self.input.send(data)))
    }

    fn resize(&self, columns: u16, rows: u16) -> BoxFuture<'_, ()> {
        Box::pin(unless(&self.ended, self.input.resize(columns, rows)))
    }
}

async fn unless(ended: &CancellationToken, work: BoxFuture<'_, ()>) {
    tokio::select! {
        biased;
        () = ended.cancelled() => {}
        () = work => {}
    }
}

/// The command's output. Dropping it before the exit ends the session, which hangs up on the command.
struct Screen {
    host: Host,
    /// The runner, and what keeps the keyboard joined to it.
    running: Option<(Runner, DropGuard)>,
    mark: ExitMark,
}

impl Screen {
    async fn next_event(&mut self) -> Result<ProcessEvent> {
        let Some((runner, _)) = &mut self.running else {
            return Ok(ProcessEvent::Closed(String::new()));
        };
        let Some(code) = self.mark.code else {
            let data = runner.lines.next_bytes().await.map_err(unknown)?;
            return Ok(ProcessEvent::Stdout(self.mark.remove(&data).into()));
        };
        runner.lines.put_back(&self.mark.take_held());
        if let Some((runner, _)) = self.running.take() {
            self.host.remote.runners.give_back(&self.host, runner);
        }
        Ok(ProcessEvent::Exited(code.into()))
    }
}

impl ProcessOutput for Screen {
    fn next(&mut self) -> BoxFuture<'_, Result<ProcessEvent>> {
        Box::pin(self.next_event())
    }

    fn is_over(&self) -> bool {
        self.running
            .as_ref()
            .is_none_or(|(runner, _)| runner.lines.is_over())
    }
}
