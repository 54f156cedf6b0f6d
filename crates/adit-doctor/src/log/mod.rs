//! What a log says, read in constant memory and however it was pasted.

mod clean;
mod rules;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use self::clean::Pieces;
use self::rules::{RULES, Rule, Sign};
use crate::{Cause, Certainty, Finding, Report};

/// How much of one piece is searched again with the next. It is longer than any message, so one
/// that spans two pieces is found.
const OVERLAP: usize = 8 << 10;
const MAX_FINDINGS: usize = 8;
const MAX_PROVISIONERS: usize = 10_000;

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

static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)(?::\x20(Provisioning with|Still creating|Still destroying|Creation complete|Destruction complete)|\x20\(local-exec\): )(.{0,14})").expect("it is valid")
});

/// Reports the causes that a log proves or suggests. The log is UTF-8, or UTF-16 with a byte-order
/// mark, and may be damaged.
pub fn read_log(log: impl Read) -> io::Result<Report> {
    let mut pieces = Pieces::new(adit_core::text::reader(log))?;
    let mut window = String::new();
    // By their place among the rules, which puts the most telling first.
    let mut matches = BTreeMap::new();
    let mut provisioners = BTreeMap::new();
    while let Some(piece) = pieces.next()? {
        window.drain(..window.floor_char_boundary(window.len().saturating_sub(OVERLAP)));
        window += &piece;
        follow_provisioners(&piece, &mut provisioners);
        for index in PATTERNS.0.matches(&window) {
            if !matches.contains_key(&index) {
                matches.extend(
                    apply(&RULES[index], &PATTERNS.1[index], &window).map(|found| (index, found)),
                );
            }
        }
    }

    let mut findings: Vec<Vec<Finding>> = matches.into_values().collect();
    if window.trim_end().ends_with("Enter a value:") {
        findings.insert(
            0,
            vec![Finding::new(
                Cause::WaitingForInput,
                "The log ends with \"Enter a value:\".",
            )],
        );
    }
    if let Some((resource, _)) = provisioners.iter().find(|(_, is_stalled)| **is_stalled) {
        findings.push(vec![guess(
            Cause::PipeHeld,
            &format!("{resource} runs local-exec and is still going at the end of the log."),
        )]);
    }
    Ok(rank(findings))
}

/// Notes each resource that is in a `local-exec`, and whether it has reported being slow since.
fn follow_provisioners(text: &str, provisioners: &mut BTreeMap<String, bool>) {
    for found in PROGRESS.captures_iter(text) {
        let resource = address_before(&text[..found.get_match().start()]).to_owned();
        match found.get(1).map(|event| event.as_str()) {
            Some("Still creating" | "Still destroying") => {
                if let Some(is_stalled) = provisioners.get_mut(&resource) {
                    *is_stalled = true;
                }
            }
            Some(_) if !found[2].contains("local-exec") => {
                provisioners.remove(&resource);
            }
            _ if provisioners.len() < MAX_PROVISIONERS => {
                provisioners.entry(resource).or_insert(false);
            }
            _ => {}
        }
    }
    if text.contains("local-exec provisioner error") {
        provisioners.clear();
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

fn apply(rule: &Rule, pattern: &Regex, text: &str) -> Option<Vec<Finding>> {
    let found = pattern.captures_iter(text).find(|found| {
        let whole = found.get_match();
        let around = &text[text.floor_char_boundary(whole.start().saturating_sub(3000))
            ..text.ceil_char_boundary(whole.end() + 3000)];
        // A plan may quote anything, as in the text of an alert.
        let line = text[..whole.start()]
            .rsplit('\n')
            .next()
            .unwrap_or_default();
        !line.starts_with("+ ") && !line.starts_with("~ ") && (rule.confirm)(found, around)
    })?;
    let quoted: String = found[0]
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(240)
        .collect();
    let evidence = format!("The log says \"{quoted}\".");
    let mut findings: Vec<Finding> = match rule.sign {
        Sign::Proves(cause) => vec![Finding::new(cause, evidence)],
        Sign::Suggests(causes) => causes
            .iter()
            .map(|cause| guess(*cause, &evidence))
            .collect(),
    };
    for finding in &mut findings {
        finding.file = found.name("file").map(|file| file.as_str().to_owned());
    }
    Some(findings)
}

fn guess(cause: Cause, evidence: &str) -> Finding {
    Finding {
        to_tell: Some(cause.describe()[2]),
        ..Finding::new(cause, evidence).possible()
    }
}

/// Merges the rules' findings. A general message adds nothing once a specific one has proved one of
/// its causes.
fn rank(groups: Vec<Vec<Finding>>) -> Report {
    let proved: Vec<Cause> = groups
        .iter()
        .flatten()
        .filter(|finding| finding.certainty == Certainty::Proved)
        .map(|finding| finding.cause)
        .collect();
    let is_open = |group: &Vec<Finding>| {
        group.iter().all(|finding| {
            finding.certainty == Certainty::Proved || !proved.contains(&finding.cause)
        })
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
mod tests {
    use super::*;

    const WRAPPED: &str = "Error: Failed to load plugin schemas\n\nfork/exec\n/plugins/terraform-provider-x: text\nfile busy..\n";

    fn causes(log: impl AsRef<[u8]>) -> Vec<&'static str> {
        read_log(log.as_ref())
            .unwrap()
            .findings
            .iter()
            .map(|finding| finding.cause.id())
            .collect()
    }

    #[test]
    fn a_message_is_found_however_it_was_pasted() {
        let each_line = |before: &str, after: &str| {
            WRAPPED
                .lines()
                .map(|line| [before, line, after].concat())
                .collect::<String>()
        };
        let windows = each_line("│ ", "\r\n");
        let forms = [
            each_line("\x1b[31m│\x1b[0m \x1b[0m", "\x1b[0m\n").into_bytes(),
            each_line("build\tapply\t2026-01-02T03:04:05.6789012Z │ ", "\n").into_bytes(),
            each_line("[2026-01-02T03:04:05.678Z] ", "\n").into_bytes(),
            each_line("03:04:05.678 STDERR [db] terraform: ", "\n").into_bytes(),
            each_line("runner_1  | Γöé ", "\n").into_bytes(),
            each_line("> ", "\n").into_bytes(),
            each_line("", "\r").into_bytes(),
            WRAPPED.replace(' ', "\u{a0}").into_bytes(),
            serde_json::json!({"@message": each_line("\x1b[31m", "\n")})
                .to_string()
                .into_bytes(),
            format!("\u{feff}{windows}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            format!("\u{feff}{WRAPPED}")
                .encode_utf16()
                .flat_map(u16::to_be_bytes)
                .collect(),
            format!("\u{feff}{windows}").into_bytes(),
            [&[0; 5000], WRAPPED.as_bytes()].concat(),
            [b"\xff\xe2\x94", windows.as_bytes()].concat(),
        ];
        for form in forms {
            assert_eq!(causes(&form), ["text-file-busy"], "{}", form.escape_ascii());
        }
    }

    #[test]
    fn any_wrappers_prefix_is_learnt_from_the_log() {
        let silent =
            "Error: Failed\n\nUnrecognized remote plugin\nmessage: \n\nThis usually means\n";
        for prefix in [
            "2026-01-02T03:04:0N.1Z 01E ",
            "#12 N.456 ",
            "TestDb 2026-01-02T03:04:0NZ logger.go:66: │ ",
            "[db] ",
            "[pod/run-x7/main] ",
            "Jan 02 03:04:0N host runner[77]: ",
        ] {
            let wrapped = |log: &str| -> String {
                let lines = log.split_inclusive('\n').enumerate();
                lines
                    .flat_map(|(n, line)| {
                        [prefix.replace('N', &(n * 4).to_string()), line.to_owned()]
                    })
                    .collect()
            };
            assert_eq!(causes(wrapped(WRAPPED)), ["text-file-busy"], "{prefix}");
            assert_eq!(causes(wrapped(silent)), causes(silent), "{prefix}");
        }
    }

    #[test]
    fn what_is_no_log_is_refused() {
        for bytes in [&b""[..], b"\x1f\x8b\x08\0", b"PK\x03\x04"] {
            assert!(read_log(bytes).is_err());
        }
    }

    #[test]
    fn utf16_without_a_mark_is_refused_by_name() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let log = format!("╷\n│ {WRAPPED}");
            let bytes: Vec<u8> = log.encode_utf16().flat_map(to_bytes).collect();
            let error = read_log(&bytes[..]).unwrap_err().to_string();
            assert!(error.contains("without a byte-order mark"), "{error}");
        }
    }

    #[test]
    fn a_stalled_resource_is_named_in_full() {
        let log = "m.a[\"x y\"]: Provisioning with 'local-exec'...\nm.b[\"z\"]: Creation complete\nm.a[\"x y\"]: Still creating...\n";
        let report = read_log(log.as_bytes()).unwrap();
        assert!(report.findings[0].evidence.starts_with("m.a[\"x y\"] runs"));
    }

    #[test]
    fn a_message_is_found_wherever_a_piece_ends() {
        for padding in (clean::PIECE_LENGTH - WRAPPED.len()..clean::PIECE_LENGTH + 3).step_by(7) {
            assert_eq!(
                causes(format!("{}\n{WRAPPED}", "é".repeat(padding / 2))),
                ["text-file-busy"]
            );
        }
    }

    #[test]
    fn specific_words_settle_general_ones_and_a_healthy_log_says_nothing() {
        let silent = "Unrecognized remote plugin\nmessage: \nFailed to read any lines from plugin's stdout\nThis usually means\n  the plugin was not compiled for this architecture";
        let local_exec =
            "a.b: Provisioning with 'local-exec'...\na.b: Still creating... [10s elapsed]\n";
        assert_eq!(causes(silent).len(), 8);
        for (log, expected) in [
            (
                format!("Error relocating /x: __res_search: symbol not found\n{silent}"),
                &["symbol-missing"][..],
            ),
            (
                silent.replace("Failed to read any lines from plugin's stdout", "hello"),
                &["stdout-noise"],
            ),
            (
                "fork/exec /x: permission denied".into(),
                &["exec-bit-missing", "noexec-mount", "truncated-binary"],
            ),
            ("error=\"signal: killed\"".into(), &["out-of-memory"]),
            (local_exec.into(), &["pipe-held"]),
            (
                "  + description = \"text file busy, OOMKilled\"".into(),
                &[],
            ),
            (
                "exit status 127. Output: /bin/sh: 1: jq:\nnot\nfound".into(),
                &["command-missing"],
            ),
            (
                "exit status 127. Output: /bin/sh: 1: ./run.sh: not found".into(),
                &["crlf-shebang", "command-missing", "loader-missing"],
            ),
            (
                "rosetta error: failed to open elf at /lib64/ld-linux-x86-64.so.2".into(),
                &["loader-missing"],
            ),
            (
                "qemu-x86_64: Could not open '/lib64/ld-linux-x86-64.so.2'".into(),
                &["loader-missing"],
            ),
            (
                "fork/exec /x: cannot allocate memory".into(),
                &["out-of-memory"],
            ),
            (
                "Enter a value: \n##[error]The operation was canceled.".into(),
                &["waiting-for-input"],
            ),
            (
                "timeout while waiting for plugin to start".into(),
                &["out-of-memory", "rosetta"],
            ),
            (
                "darwin_amd64: timeout while waiting for plugin to start".into(),
                &["rosetta", "out-of-memory"],
            ),
            (
                format!(
                    "{local_exec}a.b: Creation complete after 12s\n  Enter a value: yes\nopen x.tf: no such file or directory"
                ),
                &[],
            ),
            ("http.url=https://s3.test http.resend_count=2".into(), &[]),
        ] {
            assert_eq!(causes(&log), expected, "{log}");
        }
    }
}
