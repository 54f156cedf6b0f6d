//! The one error type that reaches users.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure as a user reads it: what failed, why, and what to do next.
///
/// The command line prints the parts in that order, and the provider turns them into a diagnostic.
/// It is plain text and cheap to clone, since one lost session fails everything that was using it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    summary: String,
    details: Vec<String>,
    hints: Vec<String>,
}

impl Error {
    /// The summary is one line without a full stop, starting in lower case.
    pub fn new(kind: ErrorKind, summary: impl Into<String>) -> Self {
        Self {
            kind,
            summary: summary.into(),
            details: Vec::new(),
            hints: Vec::new(),
        }
    }

    pub fn usage(summary: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, summary)
    }

    pub fn failed(summary: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, summary)
    }

    /// `summary: cause: the cause's cause`.
    pub fn caused(summary: impl fmt::Display, cause: &dyn std::error::Error) -> Self {
        Self::failed(format!("{summary}: {}", chain(cause)))
    }

    /// Adds evidence, such as AWS's own words or a command's last lines. Blank text is left out.
    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        if !detail.trim().is_empty() {
            self.details.push(detail.trim_end().to_owned());
        }
        self
    }

    /// Adds a next step, as a whole sentence.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Puts what was being done in front of the summary.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.summary = format!("{doing}: {}", self.summary);
        self
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Rewrites every piece of text, for masking.
    pub fn map_text(mut self, rewrite: impl Fn(&str) -> String) -> Self {
        let rest = self.details.iter_mut().chain(&mut self.hints);
        for text in rest.chain([&mut self.summary]) {
            *text = rewrite(text);
        }
        self
    }

    /// All of it, for the places where a protocol has room for one line.
    pub fn one_line(&self) -> String {
        let parts = std::iter::once(&self.summary)
            .chain(&self.details)
            .chain(&self.hints);
        let sentences: Vec<String> = parts
            .map(|part| format!("{}.", part.trim_end().trim_end_matches('.')))
            .collect();
        sentences.join(" ").replace('\n', " ")
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn summary(&self) -> &str {
        &self.summary
    }

    pub fn details(&self) -> &[String] {
        &self.details
    }

    pub fn hints(&self) -> &[String] {
        &self.hints
    }
}

/// The summary, or with `{:#}` all the parts on lines of their own.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if f.alternate() {
            for line in self.details.iter().chain(&self.hints) {
                write!(f, "\n{line}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// What a caller may decide on: the exit code, whether waiting helps, whether a plan can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The arguments are wrong, whatever the state of the world.
    Usage,
    /// There are no usable credentials, or no region.
    Credentials,
    /// IAM refused.
    Denied,
    /// The thing that was named does not exist, or not yet.
    NotFound,
    /// An instance or service cannot be reached now. Nothing was done.
    Unreachable,
    /// The user's own time limit passed, and the work was ended.
    TimedOut,
    /// The user asked to stop, and the work was ended.
    Interrupted,
    /// A request may have arrived, and nothing shows whether it ran. It must not be sent again.
    OutcomeUnknown,
    Failed,
}

/// An error and its sources on one line, without the repeats that wrappers tend to add.
pub fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        let cause_text = cause.to_string();
        if !text.contains(&cause_text) {
            text = format!("{text}: {cause_text}");
        }
        source = cause.source();
    }
    text
}
