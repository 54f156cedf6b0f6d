//! The resources that are still at work when the log ends.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use adit_core::duration;
use regex::Regex;

use crate::{Cause, Finding};

/// Databases and clusters can take longer, so past this it is only a guess that something hangs.
const LONG_WAIT: Duration = Duration::from_mins(10);
const MAX_RESOURCES: usize = 10_000;

static EVENT: LazyLock<Regex> = LazyLock::new(|| {
    let events = [
        r": Provisioning with (?<provisioner>.{0,14})",
        r" \((?<output>local-exec)\): ",
        r": (?<still>Still) [a-z]+ing(?:.*[\[( ](?<elapsed>[0-9hms]+) elapsed)?",
        r": (?:Creation|Destruction|Modifications|Read|Opening|Closing) complete",
        r"(?m:^)with (?<failed>.+),\n",
    ];
    Regex::new(&events.join("|")).expect("it is valid")
});

/// The resources that are in a `local-exec` or have been slow, by their addresses.
#[derive(Default)]
pub(super) struct Progress(BTreeMap<String, Resource>);

#[derive(Default)]
struct Resource {
    runs_command: bool,
    /// How long it had been going when it last reported.
    elapsed: Option<Duration>,
}

impl Progress {
    /// Reads the next lines of the log.
    pub fn follow(&mut self, text: &str) {
        for found in EVENT.captures_iter(text) {
            let part = |name| found.name(name).map(|part| part.as_str());
            let before = &text[..found.get_match().start()];
            let address = part("failed").unwrap_or_else(|| address_before(before));
            let provisioner = part("provisioner").or(part("output"));
            if provisioner.is_some_and(|name| name.contains("local-exec")) {
                if let Some(resource) = self.add(address) {
                    resource.runs_command = true;
                }
            } else if part("still").is_some() {
                let elapsed = part("elapsed").and_then(|text| duration::parse(text).ok());
                self.note_slow(address, elapsed.unwrap_or_default());
            } else {
                self.0.remove(address);
            }
        }
        if text.contains("local-exec provisioner error") {
            self.0.retain(|_, resource| !resource.runs_command);
        }
    }

    /// Returns the guesses about what is still going.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut slow = self
            .0
            .iter()
            .filter(|(_, resource)| resource.elapsed.is_some());
        let slowest = slow.clone().max_by_key(|(_, resource)| resource.elapsed);
        if let Some((address, _)) = slow.find(|(_, resource)| resource.runs_command) {
            let evidence =
                format!("{address} runs local-exec and is still going at the end of the log.");
            findings.push(Finding::guess(Cause::PipeHeld, evidence));
        }
        if let Some((address, resource)) = slowest
            && let Some(elapsed) = resource.elapsed.filter(|elapsed| *elapsed >= LONG_WAIT)
        {
            let elapsed = duration::format(elapsed);
            let evidence =
                format!("{address} has taken {elapsed}, and is still going at the end of the log.");
            findings.push(Finding::guess(Cause::LongWait, evidence));
        }
        findings
    }

    fn note_slow(&mut self, address: &str, elapsed: Duration) {
        if (elapsed >= LONG_WAIT || self.0.contains_key(address))
            && let Some(resource) = self.add(address)
        {
            resource.elapsed = Some(elapsed);
        }
    }

    fn add(&mut self, address: &str) -> Option<&mut Resource> {
        let has_room = self.0.len() < MAX_RESOURCES || self.0.contains_key(address);
        has_room.then(|| self.0.entry(address.to_owned()).or_default())
    }
}

/// Returns the resource address that `text` ends with. A key in brackets may hold spaces and
/// quotes.
fn address_before(text: &str) -> &str {
    let text = &text[text.floor_char_boundary(text.len().saturating_sub(300))..];
    let mut is_in_key = false;
    let is_boundary = |c: char| {
        is_in_key = c == ']' || is_in_key && c != '[';
        c == '\n' || !is_in_key && matches!(c, ' ' | '"')
    };
    text.rsplit(is_boundary).next().unwrap_or_default()
}
