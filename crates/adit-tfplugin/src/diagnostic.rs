//! Errors and warnings, as Terraform shows them.

use std::sync::Arc;

use parking_lot::Mutex;

const MOST_WARNINGS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub(crate) is_error: bool,
    pub(crate) summary: String,
    pub(crate) detail: String,
    pub(crate) attribute: Option<&'static str>,
}

impl Diagnostic {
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
    /// Repeats are dropped.
    pub fn push(&self, mut warning: Diagnostic) {
        warning.is_error = false;
        let mut all = self.0.lock();
        if all.len() < MOST_WARNINGS && !all.contains(&warning) {
            all.push(warning);
        }
    }

    pub fn take(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.0.lock())
    }
}
