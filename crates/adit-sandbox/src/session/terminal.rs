//! A shell or command on a pseudo-terminal.

use std::fs::File;
use std::io;

use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::Child;

use super::link::{Input, Link, Outcome, READ_SIZE};
use super::wire;

const OUTPUT_DELAY: Duration = Duration::from_secs(1);
const POWERSHELL: &str =
    "echo \"The token '&&' is not a valid statement separator in this version.\"";

pub(super) async fn run(link: &Link, line: Option<&str>, input: Input) -> Outcome {
    let (mut screen, keyboard, _child) = start(link, line)
        .await
        .map_err(|error| format!("Unable to start command: {error}"))?;
    let output = async {
        tokio::time::sleep(OUTPUT_DELAY).await;
        let (mut buffer, mut filter) = ([0; READ_SIZE], Utf8Filter::default());
        while let Ok(count @ 1..) = screen.read(&mut buffer).await {
            let text = filter.pass(&buffer[..count]);
            log(link, &text);
            link.send_paced(&text).await;
        }
    };
    tokio::select! {
        () = output => {}
        () = feed(keyboard, input) => {}
    }
    Ok(())
}

async fn start(link: &Link, line: Option<&str>) -> io::Result<(Receiver, Sender, Child)> {
    let session = &link.session;
    let words = match line {
        _ if session.instance.is_windows() => vec!["sh".into(), "-c".into(), POWERSHELL.into()],
        Some(line) if session.target.starts_with("ecs:") => shlex::split(line).unwrap_or_default(),
        Some(line) => vec!["sh".into(), "-c".into(), line.into()],
        None => vec!["sh".into()],
    };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    #[cfg(target_os = "linux")]
    let flags = flags | OpenptFlags::CLOEXEC;
    let terminal = openpt(flags)?;
    rustix::io::fcntl_setfd(&terminal, rustix::io::FdFlags::CLOEXEC)?;
    grantpt(&terminal)?;
    unlockpt(&terminal)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let inner = File::from(rustix::fs::open(
        ptsname(&terminal, Vec::new())?,
        flags,
        Mode::empty(),
    )?);
    let child = session
        .instance
        .session_command(&words, session.document.run_as.as_deref())
        .await?
        .stdin(inner.try_clone()?)
        .stdout(inner.try_clone()?)
        .stderr(inner)
        .spawn()?;
    rustix::io::ioctl_fionbio(&terminal, true)?;
    let screen = Receiver::from_owned_fd_unchecked(terminal.try_clone()?)?;
    Ok((screen, Sender::from_owned_fd_unchecked(terminal)?, child))
}

async fn feed(mut terminal: Sender, mut input: Input) {
    while let Some((kind, payload)) = input.recv().await {
        if kind == wire::SIZE {
            let size: Value = serde_json::from_slice(&payload).unwrap_or_default();
            let number = |name: &str| {
                size[name]
                    .as_u64()
                    .and_then(|number| number.try_into().ok())
                    .unwrap_or(0)
            };
            let _ = tcsetwinsize(
                &terminal,
                Winsize {
                    ws_row: number("rows"),
                    ws_col: number("cols"),
                    ws_xpixel: 0,
                    ws_ypixel: 0,
                },
            );
        } else if kind == wire::DATA {
            let _ = terminal.write_all(&payload).await;
        }
    }
}

/// Records a session's output, and logs it wherever the session's document says.
pub(super) fn log(link: &Link, output: &[u8]) {
    let session = &link.session;
    let cloud = &session.cloud;
    if !cloud.config.record {
        return;
    }
    let mut transcripts = cloud.transcripts.lock();
    transcripts
        .entry(session.id.clone())
        .or_default()
        .extend(output);
    let mut logs = cloud.session_logs.lock();
    for destination in &session.document.log_destinations {
        logs.entry(destination.clone()).or_default().extend(output);
    }
}

/// The agent's mangling of output: U+FFFD shrinks to one byte, and anything invalid in the last
/// three bytes waits for more, which may never come.
#[derive(Default)]
pub(super) struct Utf8Filter {
    held: Vec<u8>,
}

impl Utf8Filter {
    pub fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.held.is_empty() && bytes.is_ascii() {
            return bytes.to_vec();
        }
        self.held.extend_from_slice(bytes);
        let (mut passed, mut rest) = (Vec::new(), &self.held[..]);
        while let Some(chunk) = rest[..rest.len().min(4)].utf8_chunks().next() {
            let first = chunk.valid().chars().next();
            let length = first.map_or(1, char::len_utf8);
            let is_error = first.is_none_or(|first| first == char::REPLACEMENT_CHARACTER);
            if is_error && rest.len() < 4 {
                break;
            }
            passed.extend_from_slice(&rest[..if is_error { 1 } else { length }]);
            rest = &rest[length..];
        }
        self.held = rest.to_vec();
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_mangled_as_the_agent_mangles_it() {
        let mut filter = Utf8Filter::default();
        assert_eq!(filter.pass("é\u{fffd}abc".as_bytes()), b"\xc3\xa9\xefabc");
        assert_eq!(filter.pass(b"a\xffb"), b"a");
        assert_eq!(filter.pass(b"cd"), b"\xffbcd");
    }
}
