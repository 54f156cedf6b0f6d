//! This process's stdin, stdout and stderr, for the front ends that use them.
//!
//! All that adit prints of its own goes through [`Console`]: data on stdout, the rest on stderr.

pub mod messages;
mod repeats;
pub mod stdin;
pub mod stdio;
pub mod streams;
mod table;
pub mod terminal;

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write as _};
use std::time::{Duration, Instant};

use adit_core::{Error, Reporter, Result, text};
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;

use self::messages::Messages;
use self::repeats::Repeats;
use self::streams::Output;
pub use self::table::table;

/// The writer of adit's own lines.
pub struct Console {
    /// The spinner or bar on the terminal's last line, which every other write has to step around.
    status: Mutex<Option<ProgressBar>>,
    warnings: Mutex<Repeats>,
}

impl Console {
    pub fn new() -> Self {
        Self {
            status: Mutex::new(None),
            warnings: Mutex::default(),
        }
    }

    /// One line of data on stdout. A reader that has gone, as `head` does, is no error.
    pub fn data(&self, line: impl Display) -> Result<()> {
        self.clear_progress();
        match Output::Stdout.write_all(&styled(line, AutoStream::choice(&io::stdout()))) {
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
        let line = styled(line, AutoStream::choice(&io::stderr()));
        let write = || drop(Messages.write_all(&line));
        match &*self.status.lock() {
            Some(status) => status.suspend(write),
            None => write(),
        }
    }

    pub fn error(&self, error: &Error) {
        self.note(render("error", AnsiColor::Red, error));
    }

    /// A next step, for a failure that another program has reported.
    pub fn hint(&self, hint: &str) {
        let style = bold(AnsiColor::Cyan);
        self.note(format!(
            "{style}adit: hint:{style:#} {}",
            text::printable(hint)
        ));
    }

    /// Shows a bar in place of any spinner.
    pub fn bytes_done(&self, done: u64, total: u64) {
        let mut status = self.status.lock();
        if let Some(spinner) = status.take_if(|status| status.length().is_none()) {
            spinner.finish_and_clear();
        }
        let style = || {
            ProgressStyle::with_template(
                "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
            )
        };
        let bar = status.get_or_insert_with(|| {
            ProgressBar::new(total)
                .with_style(style().unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.set_length(total);
        bar.set_position(done);
    }

    pub fn clear_progress(&self) {
        if let Some(status) = self.status.lock().take() {
            status.finish_and_clear();
        }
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
        self.status
            .lock()
            .get_or_insert_with(spinner)
            .set_message(text::printable(message));
    }

    fn note(&self, message: &str) {
        Console::note(self, text::printable(message));
    }

    fn progress_done(&self) {
        if let Some(spinner) = self
            .status
            .lock()
            .take_if(|status| status.length().is_none())
        {
            spinner.finish_and_clear();
        }
    }

    fn warn(&self, warning: &Error) {
        let count = self
            .warnings
            .lock()
            .count(&warning.one_line(), Instant::now());
        let warning = match count {
            None => return,
            Some(1) => warning.clone(),
            Some(count) => Error::failed(format!("{warning} ({count} times so far)")),
        };
        self.note(render("warning", AnsiColor::Yellow, &warning));
    }
}

/// For work that can take minutes: where no spinner can be shown, a wait that lasts gets one line.
pub struct Narrator<'a> {
    console: &'a Console,
    /// The latest message, and how often it has come.
    latest: Mutex<(String, usize)>,
}

impl<'a> Narrator<'a> {
    pub fn new(console: &'a Console) -> Self {
        Self {
            console,
            latest: Mutex::default(),
        }
    }
}

impl Reporter for Narrator<'_> {
    fn progress(&self, message: &str) {
        self.console.progress(message);
        let mut latest = self.latest.lock();
        *latest = (
            message.to_owned(),
            if latest.0 == message { latest.1 + 1 } else { 1 },
        );
        if latest.1 == 3 && !io::stderr().is_terminal() {
            self.console
                .note(format!("adit: {}", text::printable(message)));
        }
    }

    fn progress_done(&self) {
        self.console.progress_done();
    }

    fn warn(&self, warning: &Error) {
        self.console.warn(warning);
    }
}

/// Returns a line with its ending, and with its colours only if the stream takes them.
fn styled(line: impl Display, choice: ColorChoice) -> Vec<u8> {
    let mut stream = AutoStream::new(Vec::new(), choice);
    // Writing to a Vec cannot fail.
    let _ = writeln!(stream, "{line}");
    stream.into_inner()
}

fn bold(colour: AnsiColor) -> Style {
    Style::new().bold().fg_color(Some(colour.into()))
}

fn render(label: &str, colour: AnsiColor, error: &Error) -> String {
    let style = bold(colour);
    let hint_style = bold(AnsiColor::Cyan);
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
