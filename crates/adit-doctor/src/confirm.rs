//! A log's guesses about a user's own program, checked against that program's file.

use std::path::Path;

use crate::blob::Blob;
use crate::program::{self, Program};
use crate::{Certainty, Finding, Report, System, host};

/// Replaces the guesses about each program that `log` names by those which its file proves, if it
/// proves any. A relative path starts in `folder`.
pub fn confirm(log: &mut Report, folder: &Path, system: &System) {
    let is_guess = |finding: &Finding| finding.certainty == Certainty::Possible;
    let guesses = log.findings.iter().filter(|finding| is_guess(finding));
    let mut names: Vec<String> = guesses
        .filter(|finding| finding.is_about_users_program())
        .filter_map(|finding| finding.file.clone())
        .collect();
    names.dedup();
    for name in names {
        let faults = faults_of(&name, folder, system);
        let is_about_it =
            |finding: &Finding| is_guess(finding) && finding.file.as_ref() == Some(&name);
        let guesses = log.findings.iter().filter(|finding| is_about_it(finding));
        let proved: Vec<Finding> = guesses.filter_map(|guess| prove(guess, &faults)).collect();
        if !proved.is_empty() {
            log.findings.retain(|finding| !is_about_it(finding));
            for finding in proved {
                log.add(finding);
            }
        }
    }
}

/// Returns why the file would not start. A name without a path is looked for on PATH, and an
/// absolute path is not this computer's when another system is examined, so neither has any.
fn faults_of(name: &str, folder: &Path, system: &System) -> Vec<Finding> {
    let path = folder.join(name);
    let is_here =
        name.contains('/') && (system.is_host || !name.starts_with('/')) && path.is_file();
    let Some(blob) = is_here.then(|| Blob::open(&path).ok()).flatten() else {
        return Vec::new();
    };
    let program = Program {
        name: name.to_owned(),
        blob,
        origin: path.parent().map(Path::to_owned),
    };
    let mut report = Report::default();
    program::check(&program, system, &mut report);
    host::check_mode(&path, &mut report);
    if system.is_host {
        host::check_place(&path, &mut report);
    }
    report.findings
}

/// Returns the guess with its proof. It is never repairable: a log must not choose what `--fix` changes.
fn prove(guess: &Finding, faults: &[Finding]) -> Option<Finding> {
    let fault = faults.iter().find(|fault| fault.cause == guess.cause)?;
    let advice = if fault.repairable.is_some() {
        guess
    } else {
        fault
    };
    Some(Finding {
        certainty: fault.certainty,
        evidence: format!("{} {}", guess.evidence, fault.evidence),
        to_tell: None,
        fix: advice.fix.clone(),
        ..guess.clone()
    })
}
