//! All that the command line prints of its own: data on stdout, the rest on stderr.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write as _};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use adit_core::{Error, Reporter, Result, text};
use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
use serde::Serialize;

pub struct Console {
    /// The spinner or bar on the terminal's last line, which every other write has to step around.
    status: Mutex<Option<ProgressBar>>,
}

impl Console {
    pub fn new() -> Self {
        Self {
            status: Mutex::new(None),
        }
    }

    /// One line of data on stdout. A reader that has gone, as `head` does, is no error.
    pub fn data(&self, line: impl Display) -> Result<()> {
        self.clear_progress();
        match writeln!(anstream::stdout(), "{line}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::caused("cannot write to stdout", &error))
            }
            _ => Ok(()),
        }
    }

    /// One line of JSON on stdout.
    pub fn json(&self, value: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(value);
        self.data(line.map_err(|error| Error::caused("cannot write JSON", &error))?)
    }

    /// One line on stderr, terminal or not.
    pub fn note(&self, line: impl Display) {
        let write = || {
            // If stderr is closed there is nowhere to say so.
            let _ = writeln!(anstream::stderr(), "{line}");
        };
        match &*self.status() {
            Some(status) => status.suspend(write),
            None => write(),
        }
    }

    pub fn error(&self, error: &Error) {
        self.note(render("error", AnsiColor::Red, error));
    }

    pub fn clear_progress(&self) {
        if let Some(status) = self.status().take() {
            status.finish_and_clear();
        }
    }

    fn status(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reporter for Console {
    fn progress(&self, message: &str) {
        tracing::info!("{message}");
        if !io::stderr().is_terminal() {
            return;
        }
        let spinner = || {
            let spinner = ProgressBar::new_spinner();
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner
        };
        self.status()
            .get_or_insert_with(spinner)
            .set_message(text::printable(message));
    }

    fn progress_done(&self) {
        self.clear_progress();
    }

    fn warn(&self, warning: &Error) {
        self.note(render("warning", AnsiColor::Yellow, warning));
    }
}

fn render(label: &str, colour: AnsiColor, error: &Error) -> String {
    let bold = |colour: AnsiColor| Style::new().bold().fg_color(Some(colour.into()));
    let (style, hint_style) = (bold(colour), bold(AnsiColor::Cyan));
    let mut text = format!(
        "{style}adit: {label}:{style:#} {}",
        text::printable(error.summary())
    );
    // Writing to a String cannot fail.
    for detail in error.details() {
        for line in text::printable(detail).lines() {
            let _ = write!(text, "\n  {line}");
        }
    }
    for hint in error.hints() {
        let _ = write!(
            text,
            "\n  {hint_style}hint:{hint_style:#} {}",
            text::printable(hint)
        );
    }
    text
}
