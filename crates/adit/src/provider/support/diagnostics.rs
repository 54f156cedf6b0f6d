//! Errors and warnings, as Terraform shows them.

use std::io::Write;
use std::sync::Arc;

use adit_core::{Error, Reporter, Result, text};
use adit_tfplugin::{Diagnostic, Progress, Warnings};
use parking_lot::Mutex;

use super::{Call, Checked};

pub fn diagnostic(error: &Error) -> Diagnostic {
    let mut summary = text::printable(error.summary());
    // Terraform's own summaries are capitalised. An id or a name in first place must stay as it is.
    if let Some(first) = summary.split(' ').next().filter(|word| {
        ["cannot", "the", "there", "no", "it", "this", "that", "lost"].contains(word)
    }) {
        summary = first[..1].to_uppercase() + &summary[1..];
    }
    let rest: Vec<String> = error
        .details()
        .iter()
        .chain(error.hints())
        .map(|part| text::printable(part))
        .collect();
    Diagnostic::error(summary, rest.join("\n\n"))
}

pub trait Diagnose<T> {
    fn diagnose(self) -> Checked<T>;

    /// Points at this argument.
    fn at(self, attribute: &'static str) -> Checked<T>;
}

impl<T> Diagnose<T> for Result<T> {
    fn diagnose(self) -> Checked<T> {
        self.map_err(|error| diagnostic(&error))
    }

    fn at(self, attribute: &'static str) -> Checked<T> {
        self.diagnose().map_err(|error| error.at(attribute))
    }
}

/// Warnings become diagnostics. Progress is logged, and an action also shows it.
pub struct CallReporter {
    warnings: Warnings,
    progress: Progress,
    last_message: Mutex<String>,
}

impl Reporter for CallReporter {
    fn progress(&self, message: &str) {
        tracing::info!("{message}");
        let previous = std::mem::replace(&mut *self.last_message.lock(), message.to_owned());
        if previous != message {
            self.progress.show(text::printable(message));
        }
    }

    fn warn(&self, warning: &Error) {
        tracing::warn!("{}", warning.one_line());
        self.warnings.push(diagnostic(warning));
    }
}

pub fn reporter(call: &Call) -> Arc<CallReporter> {
    Arc::new(CallReporter {
        warnings: call.warnings.clone(),
        progress: call.progress.clone(),
        last_message: Mutex::default(),
    })
}

/// For what stays open after its call: a failed provisioner or Ctrl-C ends the run without any
/// further diagnostics, so a terminal, if there is one, is told at once.
pub struct LiveReporter(pub Arc<CallReporter>, pub Mutex<Option<String>>);

impl Reporter for LiveReporter {
    fn progress(&self, message: &str) {
        self.0.progress(message);
    }

    fn warn(&self, warning: &Error) {
        self.0.warn(warning);
        let line = text::printable(&warning.one_line());
        let is_repeat = self
            .1
            .lock()
            .replace(line.clone())
            .is_some_and(|last| last == line);
        if !is_repeat && let Ok(mut terminal) = crate::os::terminal::open() {
            let _ = writeln!(terminal, "adit: warning: {line}");
        }
    }
}
