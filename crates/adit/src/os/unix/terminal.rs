//! The user's terminal.

use std::fs::File;
use std::io;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Opens it for writing, wherever stdout and stderr go.
pub fn open() -> io::Result<File> {
    File::options().write(true).open("/dev/tty")
}

/// Returns its columns and rows.
pub fn size() -> Option<(u16, u16)> {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin()));
    size.ok().map(|size| (size.ws_col, size.ws_row))
}

/// The changes of its size.
pub struct Resizes(Signal);

impl Resizes {
    /// Starts to watch for them.
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    /// Waits for one.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

/// The terminal's settings, which dropping this puts back.
pub struct Saved(Termios);

impl Saved {
    /// Saves them, if stdin is a terminal.
    pub fn now() -> Option<Self> {
        tcgetattr(io::stdin()).ok().map(Self)
    }

    /// Has every key passed on as it is.
    pub fn make_raw(&self) {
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
