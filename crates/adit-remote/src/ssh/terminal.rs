//! A channel whose command has a terminal.

use std::future::pending;

use adit_core::{Error, Result};
use bytes::Bytes;
use russh::Pty;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use super::channel::Pipes;
use crate::transport::{Process, ProcessEvent};
use crate::{Mode, TerminalSettings};

const READ_SIZE: usize = 4096;

/// What a client has said of the terminal that it wants.
pub(super) struct Request {
    /// The value of `TERM`.
    pub name: String,
    pub settings: TerminalSettings,
}

impl Request {
    /// Reads a request. Modes that only a serial line has are left out.
    pub fn new(name: &str, size: (u32, u32), modes: &[(Pty, u32)]) -> Self {
        let modes = modes.iter().filter_map(|&(code, value)| mode(code, value));
        Self {
            name: name.to_owned(),
            settings: TerminalSettings {
                size: narrow(size),
                modes: modes.collect(),
            },
        }
    }
}

fn mode(code: Pty, value: u32) -> Option<Mode> {
    let key = |name| Some(Mode::Key(name, u8::try_from(value).ok()?));
    let flag = |name| Some(Mode::Flag(name, value != 0));
    match code {
        Pty::VINTR => key("intr"),
        Pty::VQUIT => key("quit"),
        Pty::VERASE => key("erase"),
        Pty::VKILL => key("kill"),
        Pty::VEOF => key("eof"),
        Pty::VSUSP => key("susp"),
        Pty::VWERASE => key("werase"),
        Pty::ICRNL => flag("icrnl"),
        Pty::IXON => flag("ixon"),
        Pty::IUTF8 => flag("iutf8"),
        Pty::ISIG => flag("isig"),
        Pty::ICANON => flag("icanon"),
        Pty::ECHO => flag("echo"),
        Pty::ECHOCTL => flag("echoctl"),
        Pty::IEXTEN => flag("iexten"),
        Pty::OPOST => flag("opost"),
        Pty::ONLCR => flag("onlcr"),
        _ => None,
    }
}

fn narrow((columns, rows): (u32, u32)) -> (u16, u16) {
    let narrow = |count| u16::try_from(count).unwrap_or(u16::MAX);
    (narrow(columns), narrow(rows))
}

/// Joins the channel to a process until that exits, and returns its exit code.
///
/// As with sshd, the end of the client's input means nothing to a terminal.
pub(super) async fn attach(
    process: Process,
    pipes: Pipes<'_>,
    size: &mut watch::Receiver<(u32, u32)>,
) -> Result<u8> {
    let Process {
        input, mut output, ..
    } = process;
    let pass_keys = async {
        let mut buffer = vec![0; READ_SIZE];
        while let Ok(count @ 1..) = pipes.stdin.read(&mut buffer).await {
            input.send(Bytes::copy_from_slice(&buffer[..count])).await;
        }
    };
    let follow_size = async {
        while size.changed().await.is_ok() {
            let (columns, rows) = narrow(*size.borrow_and_update());
            input.resize(columns, rows).await;
        }
    };
    let show_output = async {
        loop {
            match output.next().await? {
                ProcessEvent::Stdout(data) | ProcessEvent::Stderr(data) => {
                    let written = pipes.stdout.write_all(&data).await;
                    written.map_err(|error| Error::caused("cannot pass on the output", &error))?;
                }
                ProcessEvent::Exited(code) => return Ok(u8::try_from(code).unwrap_or(u8::MAX)),
                ProcessEvent::Closed(reason) => {
                    return Err(Error::failed("the terminal has closed").detail(reason));
                }
            }
        }
    };
    let pass_input = async {
        tokio::join!(pass_keys, follow_size);
        pending().await
    };
    tokio::select! {
        outcome = show_output => outcome,
        never = pass_input => never,
    }
}
