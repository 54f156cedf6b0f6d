//! Joining this terminal, or whatever stands in for one, to a session.

use std::convert::Infallible;
use std::io::{self, IsTerminal};

use adit_core::{Error, ErrorKind, Result};
use adit_remote::session::{Output, Sender, Session};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

/// A terminal session has no exit code, so `adit shell` has its shell print this, the code and a BEL.
pub const EXIT_MARK: &str = "\x1b]adit;exit=";
/// What the official plugin reports where there is no terminal.
const PRETEND_SIZE: (u16, u16) = (300, 100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keyboard {
    Verbatim,
    /// `~.` after a newline disconnects, as in ssh, and the end of input is a Ctrl-D.
    LikeSsh,
}

pub struct End {
    pub code: Option<u8>,
    pub reason: String,
}

/// The terminal is restored however this ends, also when it is dropped.
pub async fn attach(session: Session, keyboard: Keyboard) -> Result<End> {
    let Session {
        sender,
        mut receiver,
    } = session;
    let _restore = Saved::now().inspect(Saved::make_raw);
    let output = async {
        let (mut code, mut held) = (None, Vec::new());
        let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
        loop {
            match receiver.next().await? {
                Output::Data(data) if keyboard == Keyboard::Verbatim => {
                    show(&mut stdout, &data).await?
                }
                Output::Data(data) => {
                    show(&mut stdout, &without_exit_mark(&mut held, &data, &mut code)).await?
                }
                Output::Stderr(data) => show(&mut stderr, &data).await?,
                Output::ExitCode(exited) => code = Some(exited.try_into().unwrap_or(255)),
                Output::Closed(reason) => {
                    return show(&mut stdout, &held)
                        .await
                        .map(|()| End { code, reason });
                }
                Output::Established(_) | Output::ConnectFailed => {}
            }
        }
    };
    tokio::select! {
        biased;
        Err(error) = follow_size(&sender) => Err(error),
        () = pass_keys(&sender, keyboard) => Err(Error::new(ErrorKind::Interrupted, "disconnected")),
        end = output => end,
    }
}

async fn show(stream: &mut (impl AsyncWrite + Unpin), data: &[u8]) -> Result<()> {
    stream
        .write_all(data)
        .await
        .and(stream.flush().await)
        .map_err(|error| Error::caused("cannot write the session's output", &error))
}

async fn follow_size(sender: &Sender) -> Result<Infallible> {
    let mut changes = signal(SignalKind::window_change())
        .map_err(|error| Error::caused("cannot follow the window's size", &error))?;
    loop {
        let size = tcgetwinsize(io::stdout())
            .or_else(|_| tcgetwinsize(io::stdin()))
            .ok()
            .filter(|size| size.ws_col > 0);
        let (columns, rows) = size.map_or(PRETEND_SIZE, |size| (size.ws_col, size.ws_row));
        sender.resize(columns, rows).await;
        changes.recv().await;
    }
}

/// Returns when the user asks to disconnect.
async fn pass_keys(sender: &Sender, keyboard: Keyboard) {
    let has_escape = keyboard == Keyboard::LikeSsh && io::stdin().is_terminal();
    let (mut stdin, mut buffer, mut last) = (tokio::io::stdin(), [0; 1024], [b'\r'; 3]);
    while let Ok(count @ 1..) = stdin.read(&mut buffer).await {
        for &key in &buffer[..count] {
            last = [last[1], last[2], key];
            if has_escape && last == *b"\r~." {
                return;
            }
        }
        sender.send(buffer[..count].to_vec()).await;
    }
    // Once is not enough: a shell that is still starting, or a program that it runs, may take it.
    loop {
        if keyboard == Keyboard::LikeSsh {
            sender.send("\x04").await;
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

/// Holds back an end of the data that may be the start of the mark.
fn without_exit_mark(held: &mut Vec<u8>, data: &[u8], code: &mut Option<u8>) -> Vec<u8> {
    let mut shown = [&std::mem::take(held), data].concat();
    let Some(start) = shown.iter().rposition(|&byte| byte == 0x1b) else {
        return shown;
    };
    let tail = &shown[start..];
    match tail
        .strip_prefix(EXIT_MARK.as_bytes())
        .map(|rest| (rest, rest.iter().position(|&byte| byte == 7)))
    {
        Some((rest, Some(end))) => {
            *code = str::from_utf8(&rest[..end])
                .ok()
                .and_then(|digits| digits.parse().ok());
            shown.drain(start..=start + EXIT_MARK.len() + end);
        }
        Some((rest, None)) if rest.len() <= 3 => *held = shown.split_off(start),
        None if EXIT_MARK.as_bytes().starts_with(tail) => *held = shown.split_off(start),
        _ => {}
    }
    shown
}

/// The terminal's settings, which dropping this puts back.
pub struct Saved(Termios);

impl Saved {
    pub fn now() -> Option<Self> {
        tcgetattr(io::stdin()).ok().map(Self)
    }

    fn make_raw(&self) {
        let mut raw = self.0.clone();
        raw.make_raw();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exit_mark_is_taken_out_wherever_the_output_is_cut() {
        let output = format!("\x1b[1mbye\x1b]0;title\x07\r\n{EXIT_MARK}137\x07");
        for cut in 1..output.len() {
            let (mut held, mut code) = (Vec::new(), None);
            let shown: Vec<u8> = output
                .as_bytes()
                .chunks(cut)
                .flat_map(|data| without_exit_mark(&mut held, data, &mut code))
                .collect();
            assert_eq!(
                (&shown[..], code),
                (&b"\x1b[1mbye\x1b]0;title\x07\r\n"[..], Some(137))
            );
        }
    }
}
