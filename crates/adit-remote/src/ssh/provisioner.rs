//! `remote-exec` uploads `terraform_<digits>.sh`, makes it executable, runs it and empties it.
//!
//! That script is kept here and run like any other. So a noexec `/tmp` does not matter, and a
//! failed script, with whatever secret is in it, is not left on the instance with mode 0777.

use std::collections::HashMap;

use adit_core::text;
use parking_lot::Mutex;

use crate::Command;
use crate::files::RemotePath;

#[derive(Default)]
pub(super) struct Scripts(Mutex<HashMap<Vec<u8>, Vec<u8>>>);

pub(super) enum Step {
    Chmod,
    Run(Box<Command>),
}

impl Scripts {
    pub fn is_script(name: &[u8]) -> bool {
        let digits = name
            .strip_prefix(b"terraform_")
            .and_then(|rest| rest.strip_suffix(b".sh"));
        digits.is_some_and(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
    }

    pub fn keep(&self, path: &RemotePath, script: Vec<u8>) {
        self.0.lock().insert(path.as_bytes().to_vec(), script);
    }

    pub fn recognise(&self, command: &[u8]) -> Option<Step> {
        let command = command.trim_ascii();
        let chmod = command.strip_prefix(b"chmod 0777 ");
        let path = RemotePath::new(chmod.unwrap_or(command)).ok()?;
        let scripts = self.0.lock();
        let script = scripts.get(path.as_bytes())?;
        // Terraform takes a script that starts with a byte-order mark for one without a #! line, and adds one.
        let as_saved = script
            .strip_prefix(b"#!/bin/sh\n")
            .filter(|rest| text::has_byte_order_mark(rest));
        let script = as_saved.unwrap_or(script);
        if chmod.is_some() {
            return Some(Step::Chmod);
        }
        // Auditors are not shown its text, since nothing says which parts of that are secret.
        let summary = format!("remote-exec, {} bytes", script.len());
        Some(Step::Run(Box::new(
            Command::script(script).described_as(summary),
        )))
    }
}
