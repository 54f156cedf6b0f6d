//! What a log says, read in constant memory and however it was pasted.

mod clean;
mod fixes;
mod launch;
mod progress;
mod rules;
mod subject;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};

use self::clean::Pieces;
use self::launch::{Launcher, Reason};
use self::progress::Progress;
use self::rules::{RULES, Rule, Sign};
use self::subject::{Os, Subject, Surroundings};
use crate::{Cause, Certainty, Finding, Report};

/// How much of one piece is searched again with the next. It is longer than any message, so one
/// that spans two pieces is found.
const OVERLAP: usize = 8 << 10;
const MAX_FINDINGS: usize = 8;
/// How much text on each side of a message is asked what the message is about.
const CONTEXT: usize = 3000;
const MAX_QUOTE: usize = 240;

static PATTERNS: LazyLock<(RegexSet, Vec<Regex>)> = LazyLock::new(|| {
    // Terraform wraps its messages at any space.
    let patterns: Vec<String> = RULES
        .iter()
        .map(|rule| format!("(?i){}", rule.pattern.replace(' ', r"[\x20\t\n]+")))
        .collect();
    let each = patterns
        .iter()
        .map(|pattern| Regex::new(pattern).expect("the rules are valid"))
        .collect();
    (RegexSet::new(&patterns).expect("the rules are valid"), each)
});

/// The findings of each message, by its rule's place, any system error in it, and whether that is
/// about a path. That order puts the most telling first.
type Matches = BTreeMap<(usize, Option<(Reason, bool)>), Vec<Finding>>;

/// Reports the causes that a log proves or suggests. The log is UTF-8, or UTF-16 with a byte-order
/// mark, and may be damaged.
pub fn read_log(log: impl Read) -> io::Result<Report> {
    let mut pieces = Pieces::new(adit_core::text::reader(log))?;
    let mut window = String::new();
    let mut matches = Matches::new();
    let mut progress = Progress::default();
    while let Some(piece) = pieces.next()? {
        window.drain(..window.floor_char_boundary(window.len().saturating_sub(OVERLAP)));
        window += &piece;
        progress.follow(&piece);
        for index in PATTERNS.0.matches(&window) {
            search(index, &window, &mut matches);
        }
    }

    let (vague, telling): (Vec<_>, Vec<_>) =
        matches.into_iter().partition(|((index, _), found)| {
            matches!(RULES[*index].sign, Sign::Hints(_)) || found[0].cause == Cause::StartFailed
        });
    let mut groups: Vec<Vec<Finding>> = telling.into_iter().map(|(_, found)| found).collect();
    if groups.is_empty() {
        groups.extend(vague.into_iter().next().map(|(_, found)| found));
    }
    if window.trim_end().ends_with("Enter a value:") {
        let evidence = "The log ends with \"Enter a value:\".";
        groups.insert(0, vec![Finding::new(Cause::WaitingForInput, evidence)]);
    }
    groups.push(progress.findings());
    Ok(rank(groups))
}

/// Adds the messages in `text` that fit rule `index`, apart from those of a kind that was seen before.
fn search(index: usize, text: &str, matches: &mut Matches) {
    if matches.contains_key(&(index, None)) {
        return;
    }
    let rule = &RULES[index];
    for found in PATTERNS.1[index].captures_iter(text) {
        let whole = found.get_match();
        let start = text.floor_char_boundary(whole.start().saturating_sub(CONTEXT));
        let end = text.ceil_char_boundary(whole.end() + CONTEXT);
        let around = Surroundings {
            before: &text[start..whole.end()],
            after: &text[whole.end()..end],
            all: &text[start..end],
        };
        let error = matches!(rule.sign, Sign::Launch(_)).then(|| match found.name("reason") {
            Some(words) => (Reason::read(words.as_str()).0, String::new()),
            None => Reason::read(around.after),
        });
        let has_path = found
            .name("file")
            .is_some_and(|file| file.as_str().contains('/'));
        let key = (index, error.as_ref().map(|(reason, _)| (*reason, has_path)));
        // A plan may quote anything, as in the text of an alert.
        let line = text[start..whole.start()].rsplit('\n').next();
        let is_planned = line.is_some_and(|line| line.starts_with("+ ") || line.starts_with("~ "));
        if is_planned || matches.contains_key(&key) || !(rule.confirm)(&found, around.all) {
            continue;
        }
        matches.extend(explain(rule, &found, error, around).map(|findings| (key, findings)));
        if key.1.is_none() {
            return;
        }
    }
}

/// Returns the findings for one message, of which there is one at least, or `None` if it means nothing.
fn explain(
    rule: &Rule,
    found: &Captures<'_>,
    error: Option<(Reason, String)>,
    around: Surroundings<'_>,
) -> Option<Vec<Finding>> {
    let (reason, words) = error.unwrap_or((Reason::Unknown, String::new()));
    let message = format!("{}{words}", &found[0]);
    let file = found.name("file").map(|file| file.as_str());
    let script = file.filter(|_| message.contains("recognized"));
    let script = script.and_then(|part| rules::script_starting_with(part, around.all));
    let noted = found.name("gap").and_then(|_| noted_path(around.after));
    let mut subject = Subject::new(script.or(file).or(noted), around);
    let (certainty, causes) = match &rule.sign {
        Sign::Proves(cause) => (Certainty::Proved, std::slice::from_ref(cause)),
        Sign::Suggests(causes) | Sign::Hints(causes) => (Certainty::Possible, *causes),
        Sign::Launch(launcher) => {
            if *launcher == Launcher::Loader {
                // The file is a library, so only the text before it tells whose it is.
                subject.role = Subject::new(None, around).role;
            }
            launch::causes(*launcher, reason, &message, &subject, around)?
        }
    };
    let mut causes = causes.to_vec();
    causes.retain(|cause| certainty == Certainty::Proved || subject.allows(*cause));
    if subject.os == Some(Os::Windows) && reason == Reason::Unknown {
        causes.sort_by_key(|cause| *cause != Cause::BlockedByPolicy);
    }
    if causes.is_empty() {
        causes.push(Cause::StartFailed);
    }
    let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    let quote = message
        .strip_suffix(" This usually means")
        .unwrap_or(&message);
    let evidence = format!("The log says \"{}\".", shorten(quote));
    let finding = |cause| {
        let mut finding = if certainty == Certainty::Proved || cause == Cause::StartFailed {
            Finding::new(cause, &evidence)
        } else {
            Finding::guess(cause, &evidence)
        };
        if finding.to_tell.is_some() {
            finding.to_tell = fixes::way_to_tell(cause, subject.os).or(finding.to_tell);
        }
        finding.file.clone_from(&subject.file);
        finding.program = subject.role.filter(|_| subject.file.is_some());
        match fixes::fitting(cause, &subject, &message, around) {
            Some(fix) => finding.fix(fix),
            None => finding,
        }
    };
    Some(causes.into_iter().map(finding).collect())
}

/// Returns the path in the notes that go-plugin adds about a plugin that gave no handshake.
fn noted_path(after: &str) -> Option<&str> {
    let (between, notes) = after.split_once("Additional notes about plugin:")?;
    let path = notes
        .trim_start()
        .strip_prefix("Path:")?
        .split_whitespace()
        .next();
    path.filter(|_| !between.contains("plugin message:"))
}

/// Cuts the middle out of a long message, since the error comes after the path.
fn shorten(message: &str) -> String {
    if message.len() <= MAX_QUOTE {
        return message.to_owned();
    }
    let start = &message[..message.floor_char_boundary(MAX_QUOTE / 3)];
    let end = &message[message.ceil_char_boundary(message.len() - MAX_QUOTE * 2 / 3)..];
    format!("{start}…{end}")
}

/// Merges the rules' findings. A general message adds nothing once a specific one has proved one of
/// its causes, unless the two are about different commands.
fn rank(groups: Vec<Vec<Finding>>) -> Report {
    let command = |finding: &Finding| {
        finding
            .file
            .clone()
            .filter(|_| finding.is_about_users_program())
    };
    let proved: Vec<(Cause, Option<String>)> = groups
        .iter()
        .flatten()
        .filter(|finding| finding.certainty == Certainty::Proved)
        .map(|finding| (finding.cause, command(finding)))
        .collect();
    let is_settled = |finding: &Finding| {
        proved.iter().any(|(cause, other)| {
            let is_apart = other
                .clone()
                .zip(command(finding))
                .is_some_and(|(one, two)| one != two);
            *cause == finding.cause && !is_apart
        })
    };
    let is_open = |group: &Vec<Finding>| {
        (group.iter()).all(|finding| finding.certainty == Certainty::Proved || !is_settled(finding))
    };
    let mut report = Report::default();
    for finding in groups.into_iter().filter(is_open).flatten() {
        if report
            .findings
            .iter()
            .all(|earlier| earlier.cause != finding.cause)
        {
            report.add(finding);
        }
    }
    report.findings.truncate(MAX_FINDINGS);
    report
}

#[cfg(test)]
mod tests;
