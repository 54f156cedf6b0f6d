//! The one error type that reaches users.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure as a user reads it: what failed, why, and what to do next.
///
/// The command line prints the parts in that order, and the provider turns them into a diagnostic.
/// Code decides by [`kind`](Self::kind), [`effect`](Self::effect) and [`cause`](Self::cause), and
/// never by the text. It is cheap to clone, since one lost session fails everything that was using it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    effect: Effect,
    cause: Option<Cause>,
    summary: String,
    details: Vec<String>,
    hints: Vec<String>,
}

impl Error {
    /// Creates an error that had no [`Effect`]. The summary is one line without a full stop,
    /// starting in lower case.
    pub fn new(kind: ErrorKind, summary: impl Into<String>) -> Self {
        Self {
            kind,
            effect: Effect::None,
            cause: None,
            summary: summary.into(),
            details: Vec::new(),
            hints: Vec::new(),
        }
    }

    /// Creates an error of kind [`ErrorKind::Usage`].
    pub fn usage(summary: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, summary)
    }

    /// Creates an error of kind [`ErrorKind::Failed`].
    pub fn failed(summary: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, summary)
    }

    /// Wraps another library's error, as `summary: cause: the cause's cause`.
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

    /// Adds a next step, as a whole sentence, unless the error already gives it.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        let hint = hint.into();
        if !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
        self
    }

    /// Drops the next steps, for a caller that knows better ones.
    pub fn without_hints(mut self) -> Self {
        self.hints.clear();
        self
    }

    /// Puts what was being done in front of the summary.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.summary = format!("{doing}: {}", self.summary);
        self
    }

    /// Replaces the kind.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Records how far the work had come.
    pub fn with_effect(mut self, effect: Effect) -> Self {
        self.effect = effect;
        self
    }

    /// Records a cause that some caller acts on.
    pub fn with_cause(mut self, cause: Cause) -> Self {
        self.cause = Some(cause);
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

    /// Returns all the parts as sentences, for the places where a protocol has room for one line.
    pub fn one_line(&self) -> String {
        let parts = std::iter::once(&self.summary)
            .chain(&self.details)
            .chain(&self.hints);
        let sentences: Vec<String> = parts
            .map(|part| format!("{}.", part.trim_end().trim_end_matches('.')))
            .collect();
        sentences.join(" ").replace('\n', " ")
    }

    /// Returns the sort of failure that this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns whether the work ran, which is a separate question from why it failed.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// Returns the particular cause, if it is one that code needs to recognise.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Returns the line that says what failed.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Returns the evidence.
    pub fn details(&self) -> &[String] {
        &self.details
    }

    /// Returns the next steps.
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

/// The sort of a failure. It decides the exit code, whether waiting helps and whether a plan can go on.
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
    /// An instance or service cannot be reached now.
    Unreachable,
    /// The user's own time limit passed, and the work was ended.
    TimedOut,
    /// The user asked to stop, and the work was ended.
    Interrupted,
    /// Any other failure.
    Failed,
}

/// How far the user's work (a command, a call, a password change) had come when it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// It was never started, so it is safe to try again.
    None,
    /// It was started, and is known to be over.
    Started,
    /// It may have run, or may still be running. It must not be sent again.
    Unknown,
}

/// The causes that code tells apart within one [`ErrorKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// No AWS region is set, or the one that is set is not valid.
    Region,
    /// A proxy refused the login, or a certificate is not trusted, so AWS was not reached.
    NetworkSettings,
    /// The machine is booting, stopped or unknown, so no session could be started.
    NotConnected,
    /// A session was started, and the machine never answered in it.
    NoAnswer,
    /// The machine was reached, and could not connect to the destination.
    Refused,
    /// The machine was reached, and the destination did not answer it, as behind a firewall.
    Filtered,
    /// A path on the machine does not exist.
    NoSuchFile,
    /// A local port or socket could not be opened.
    CannotListen,
}

/// Returns an error and its sources on one line, without the repeats that wrappers tend to add.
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
