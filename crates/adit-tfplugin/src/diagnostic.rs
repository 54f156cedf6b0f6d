//! Errors and warnings, as Terraform shows them.

use std::sync::Arc;

use parking_lot::Mutex;

const MAX_WARNINGS: usize = 20;

/// An error or a warning for Terraform to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub(crate) is_error: bool,
    pub(crate) summary: String,
    pub(crate) detail: String,
    pub(crate) attribute: Option<&'static str>,
}

impl Diagnostic {
    /// Creates an error from its heading and the text below that.
    pub fn error(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            is_error: true,
            summary: summary.into(),
            detail: detail.into(),
            attribute: None,
        }
    }

    /// Makes Terraform point at this argument's line.
    pub fn at(mut self, attribute: &'static str) -> Self {
        self.attribute = Some(attribute);
        self
    }
}

/// Collects warnings until a reply can carry them. Clones share them.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<Vec<Diagnostic>>>);

impl Warnings {
    /// Adds a diagnostic as a warning. Repeats are dropped, and so is any past the twentieth.
    pub fn push(&self, mut warning: Diagnostic) {
        warning.is_error = false;
        let mut all = self.0.lock();
        if all.len() < MAX_WARNINGS && !all.contains(&warning) {
            all.push(warning);
        }
    }

    /// Removes and returns the warnings so far.
    pub fn take(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.0.lock())
    }
}
