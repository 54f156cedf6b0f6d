//! The user's console.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::time::Duration;

use crossterm_winapi::{ConsoleMode, Handle};

const ENABLE_PROCESSED_INPUT: u32 = 0x1;
const ENABLE_LINE_INPUT: u32 = 0x2;
const ENABLE_ECHO_INPUT: u32 = 0x4;
const ENABLE_VIRTUAL_TERMINAL_INPUT: u32 = 0x200;
/// A resize is an event among the keys, which a read of text drops. So the size is looked at this often.
const SIZE_INTERVAL: Duration = Duration::from_millis(250);

/// Opens it for writing, wherever stdout and stderr go.
pub fn open() -> io::Result<File> {
    File::options().write(true).open("CONOUT$")
}

/// Returns its columns and rows.
pub fn size() -> Option<(u16, u16)> {
    let is_used = io::stdout().is_terminal() || io::stdin().is_terminal();
    crossterm::terminal::size().ok().filter(|_| is_used)
}

/// Returns whether stdin is a console that passes on every key.
pub(super) fn is_raw() -> bool {
    Saved::now().is_some_and(|saved| saved.mode & ENABLE_LINE_INPUT == 0)
}

/// The changes of its size.
pub struct Resizes(Option<(u16, u16)>);

impl Resizes {
    /// Starts to watch for them.
    #[expect(clippy::unnecessary_wraps, reason = "the signature is that for Unix")]
    pub fn listen() -> io::Result<Self> {
        Ok(Self(size()))
    }

    /// Waits for one.
    pub async fn next(&mut self) {
        while size() == self.0 {
            tokio::time::sleep(SIZE_INTERVAL).await;
        }
        self.0 = size();
    }
}

/// The console's settings, which dropping this puts back.
pub struct Saved {
    input: ConsoleMode,
    mode: u32,
}

impl Saved {
    /// Saves them, if stdin is a console.
    pub fn now() -> Option<Self> {
        let input = ConsoleMode::from(Handle::input_handle().ok()?);
        let mode = input.mode().ok()?;
        Some(Self { input, mode })
    }

    /// Has every key passed on as a Unix terminal sends it, and has escape sequences shown as there.
    pub fn make_raw(&self) {
        let raw = self.mode & !(ENABLE_PROCESSED_INPUT | ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT);
        let _ = self.input.set_mode(raw | ENABLE_VIRTUAL_TERMINAL_INPUT);
        // Asking turns it on.
        crossterm::ansi_support::supports_ansi();
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        let _ = self.input.set_mode(self.mode);
    }
}
