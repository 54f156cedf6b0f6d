//! An interactive shell on an instance.

use adit_core::{Error, ErrorKind, Result};
use futures_util::future::BoxFuture;

use crate::posix::{self, EXIT_MARK};
use crate::transport::{Process, ProcessEvent, ProcessOutput, Terminal};
use crate::{Host, InstanceId};

const BEL: u8 = 7;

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
    if is_denied && matches!(program, Terminal::Line(_)) && host.user.is_none() {
        program = Terminal::DefaultShell;
        spawned = spawn(program).await;
    }
    let process = spawned?;
    let output = ShellOutput {
        inner: process.output,
        instance: host.instance.clone(),
        expects_code: matches!(program, Terminal::Line(_)),
        filter: ExitMark::default(),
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
                ProcessEvent::Exited(code) => self.filter.code = Some(code),
                ProcessEvent::Closed(reason) => self.reason = Some(reason),
                event @ ProcessEvent::Stderr(_) => return Ok(event),
            }
        };
        if !self.filter.held.is_empty() {
            return Ok(ProcessEvent::Stdout(
                std::mem::take(&mut self.filter.held).into(),
            ));
        }
        if let Some(code) = self.filter.code.take() {
            self.expects_code = false;
            self.reason = Some(String::new());
            return Ok(ProcessEvent::Exited(code));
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

/// Takes [`EXIT_MARK`] out of a shell's output, and remembers the code that followed it.
#[derive(Default)]
struct ExitMark {
    /// The end of the output so far, if it may be the start of the mark.
    held: Vec<u8>,
    code: Option<u8>,
}

impl ExitMark {
    /// Returns what may be shown now.
    fn remove(&mut self, data: &[u8]) -> Vec<u8> {
        let mut shown = [&std::mem::take(&mut self.held), data].concat();
        let Some(start) = memchr::memrchr(0x1b, &shown) else {
            return shown;
        };
        let tail = &shown[start..];
        let Some(rest) = tail.strip_prefix(EXIT_MARK.as_bytes()) else {
            if EXIT_MARK.as_bytes().starts_with(tail) {
                self.held = shown.split_off(start);
            }
            return shown;
        };
        match memchr::memchr(BEL, rest) {
            Some(end) => {
                self.code = String::from_utf8_lossy(&rest[..end]).parse().ok();
                shown.drain(start..=start + EXIT_MARK.len() + end);
            }
            None if rest.len() <= 3 => self.held = shown.split_off(start),
            None => {}
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exit_mark_is_taken_out_wherever_the_output_is_cut() {
        let output = format!("\x1b[1mbye\x1b]0;title\x07\r\n{EXIT_MARK}137\x07");
        for cut in 1..output.len() {
            let mut mark = ExitMark::default();
            let pieces = output.as_bytes().chunks(cut);
            let shown: Vec<u8> = pieces.flat_map(|data| mark.remove(data)).collect();
            assert_eq!(shown, b"\x1b[1mbye\x1b]0;title\x07\r\n");
            assert_eq!(mark.code, Some(137));
        }
    }
}
