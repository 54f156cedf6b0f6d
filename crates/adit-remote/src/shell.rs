//! An interactive shell on an instance.

use adit_core::{Error, ErrorKind, Result};
use futures_util::future::BoxFuture;

use crate::exit_mark::ExitMark;
use crate::posix::{self, EXIT_MARK};
use crate::transport::{Process, ProcessEvent, ProcessOutput, Terminal};
use crate::{Host, InstanceId};

/// Starts a login shell as the host's user, or else what `document` runs.
///
/// A terminal session has no exit code, so adit's own shell prints one, which comes out here as
/// [`ProcessEvent::Exited`]. A session that ends before its shell does is an error.
pub async fn open(host: &Host, document: Option<&str>) -> Result<Process> {
    let transport = &host.remote.transport;
    let spawn = async |program| {
        let launcher = transport.launcher(&host.instance).await;
        launcher.spawn(program, host.wait, host.context()).await
    };
    let line = posix::login_shell(host.user.as_deref());
    let mut program = match document {
        Some(name) => Terminal::Document(name),
        None if transport.is_windows(&host.instance).await => Terminal::DefaultShell,
        None => Terminal::Line(&line),
    };
    let mut spawned = spawn(program).await;
    let is_denied = matches!(&spawned, Err(error) if error.kind() == ErrorKind::Denied);
    // Many policies allow only the account's own shell.
    let has_default = host.user.is_none() && host.instance.container_parts().is_none();
    if is_denied && matches!(program, Terminal::Line(_)) && has_default {
        program = Terminal::DefaultShell;
        spawned = spawn(program).await;
    }
    let process = spawned?;
    let output = ShellOutput {
        inner: process.output,
        instance: host.instance.clone(),
        expects_code: matches!(program, Terminal::Line(_)),
        filter: ExitMark::new(EXIT_MARK),
        reason: None,
    };
    Ok(Process {
        output: Box::new(output),
        ..process
    })
}

struct ShellOutput {
    inner: Box<dyn ProcessOutput>,
    instance: InstanceId,
    /// Whether an end without an exit code is a failure.
    expects_code: bool,
    filter: ExitMark,
    /// Why the session closed, once it has.
    reason: Option<String>,
}

impl ShellOutput {
    async fn next_event(&mut self) -> Result<ProcessEvent> {
        let reason = loop {
            if let Some(reason) = self.reason.clone() {
                break reason;
            }
            match self.inner.next().await? {
                ProcessEvent::Stdout(data) => {
                    return Ok(ProcessEvent::Stdout(self.filter.remove(&data).into()));
                }
                ProcessEvent::Exited(code) => {
                    self.filter.code = Some(u8::try_from(code).unwrap_or(u8::MAX))
                }
                ProcessEvent::Closed(reason) => self.reason = Some(reason),
                event @ ProcessEvent::Stderr(_) => return Ok(event),
            }
        };
        let held = self.filter.take_held();
        if !held.is_empty() {
            return Ok(ProcessEvent::Stdout(held.into()));
        }
        if let Some(code) = self.filter.code.take() {
            self.expects_code = false;
            self.reason = Some(String::new());
            return Ok(ProcessEvent::Exited(code.into()));
        }
        if !self.expects_code && reason.is_empty() {
            return Ok(ProcessEvent::Closed(reason));
        }
        let summary = format!(
            "the session with {} was ended before its shell exited",
            self.instance
        );
        Err(Error::failed(summary).detail(reason))
    }
}

impl ProcessOutput for ShellOutput {
    fn next(&mut self) -> BoxFuture<'_, Result<ProcessEvent>> {
        Box::pin(self.next_event())
    }

    fn is_over(&self) -> bool {
        self.inner.is_over()
    }
}
