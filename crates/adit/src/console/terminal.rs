//! Joining this terminal, or whatever stands in for one, to a process on an instance.

use std::convert::Infallible;
use std::io::{self, IsTerminal};

use adit_core::{Error, ErrorKind, Result};
use adit_remote::transport::{Process, ProcessEvent, ProcessInput};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::streams;
use crate::os::terminal::{self, Resizes, Saved};

/// What the official plugin reports where there is no terminal.
const PRETEND_SIZE: (u16, u16) = (300, 100);
/// What a shell reports for a command whose reader has gone.
const BROKEN_PIPE_STATUS: u8 = 141;

/// Whose habits are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// All keys are passed on as they are, and an exit code is printed as the agent words it.
    Plugin,
    /// `~.` after a newline disconnects, as in ssh, and the end of input is a Ctrl-D.
    Ssh,
    /// No keys are read, so the input has ended from the start.
    ScreenOnly,
}

/// How a process ended.
pub struct End {
    /// The exit code, if the session reports one.
    pub code: Option<u8>,
    /// The service's reason, which is often empty.
    pub reason: String,
}

/// Passes on keys and shows output until the process ends. The terminal is restored however this
/// ends, also when it is dropped.
pub async fn attach(process: Process, manner: Manner) -> Result<End> {
    let Process {
        input, mut output, ..
    } = process;
    let has_keys = manner != Manner::ScreenOnly;
    let _restore = Saved::now().filter(|_| has_keys).inspect(Saved::make_raw);
    let show_output = async {
        let mut code = None;
        let mut stdout = streams::stdout();
        let mut stderr = streams::stderr();
        loop {
            let shown = match output.next().await? {
                ProcessEvent::Stdout(data) => show(&mut stdout, &data).await,
                ProcessEvent::Stderr(data) => show(&mut stderr, &data).await,
                ProcessEvent::Exited(exited) if manner == Manner::Plugin => {
                    show(&mut stdout, format!("EXIT_CODE: {exited}").as_bytes()).await
                }
                ProcessEvent::Exited(exited) => {
                    code = Some(u8::try_from(exited).unwrap_or(u8::MAX));
                    continue;
                }
                ProcessEvent::Closed(reason) => return Ok(End { code, reason }),
            };
            match shown {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(End {
                        code: Some(BROKEN_PIPE_STATUS),
                        reason: String::new(),
                    });
                }
                Err(error) => {
                    return Err(Error::caused("cannot write the session's output", &error));
                }
            }
        }
    };
    tokio::select! {
        biased;
        Err(error) = follow_size(&*input) => Err(error),
        () = pass_keys(&*input, manner) => Err(Error::new(ErrorKind::Interrupted, "disconnected")),
        end = show_output => end,
    }
}

async fn show(stream: &mut (impl AsyncWrite + Unpin), data: &[u8]) -> io::Result<()> {
    stream.write_all(data).await?;
    stream.flush().await
}

/// Returns the columns and rows of this terminal.
pub fn size() -> (u16, u16) {
    let size = terminal::size().filter(|(columns, _)| *columns > 0);
    size.unwrap_or(PRETEND_SIZE)
}

async fn follow_size(input: &dyn ProcessInput) -> Result<Infallible> {
    let mut changes = Resizes::listen()
        .map_err(|error| Error::caused("cannot follow the window's size", &error))?;
    loop {
        let (columns, rows) = size();
        input.resize(columns, rows).await;
        changes.next().await;
    }
}

/// Returns when the user asks to disconnect.
async fn pass_keys(input: &dyn ProcessInput, manner: Manner) {
    let has_escape = manner == Manner::Ssh && io::stdin().is_terminal();
    let mut stdin = streams::stdin();
    let mut buffer = [0; 1024];
    let mut last = [b'\r'; 3];
    while manner != Manner::ScreenOnly
        && let Ok(count @ 1..) = stdin.read(&mut buffer).await
    {
        for &key in &buffer[..count] {
            last = [last[1], last[2], key];
            if has_escape && last == *b"\r~." {
                return;
            }
        }
        input.send(Bytes::copy_from_slice(&buffer[..count])).await;
    }
    // Once is not enough: a shell that is still starting, or a program that it runs, may take it.
    loop {
        if manner != Manner::Plugin {
            input.send(Bytes::from_static(b"\x04")).await;
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
