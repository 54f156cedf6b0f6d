//! Running one script, for the resource and for the action.

use std::time::Duration;

use adit_core::{Effect, Error, Result, duration, secret};
use adit_remote::{Captured, Command, Host, Streams};
use adit_tfplugin::{Attr, List, Map};

use super::output::{Listener, Output};
use crate::provider::support::{Checked, Diagnose, check_variable_names, parse};

const LINES_IN_ERRORS: usize = 30;
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(2);

/// The arguments that say how a script is run and judged.
pub struct Settings<'a> {
    pub environment: &'a Attr<Map<String>>,
    pub environment_wo: &'a Attr<Map<String>>,
    pub forward_env: &'a Attr<List<String>>,
    pub valid_exit_codes: &'a Attr<List<u8>>,
    pub timeout: &'a Attr<String>,
}

/// What came of a script.
pub struct Ran {
    pub exit_code: Option<u8>,
    pub stdout: Captured,
    pub stderr: Captured,
    /// Whether it counts as a success. An error holds the last lines of output.
    pub verdict: Result<()>,
}

impl Settings<'_> {
    /// Checks the arguments that are known.
    pub fn validate(&self) -> Checked {
        parse(self.timeout, "timeout", duration::parse)?;
        for (variables, argument) in [
            (self.environment, "environment"),
            (self.environment_wo, "environment_wo"),
        ] {
            check_variable_names(variables.members().map(|(name, _)| name), argument)?;
        }
        check_variable_names(self.forward_env.items(), "forward_env")
    }

    /// Returns the script with its variables and its time limit.
    pub fn command(&self, script: &str) -> Checked<Command> {
        let timeout = parse(self.timeout, "timeout", duration::parse)?.unwrap_or(DEFAULT_TIMEOUT);
        let mut command = Command::script(script.as_bytes()).timeout(Some(timeout));
        for (name, value) in self.environment.members() {
            command = command.env(name, value).at("environment")?;
        }
        for (name, value) in self.environment_wo.members() {
            command = command
                .secret_env(name, &value.as_str().into())
                .at("environment_wo")?;
        }
        for name in self.forward_env.items() {
            command = secret::from_env(name)
                .and_then(|value| command.secret_env(name, &value))
                .at("forward_env")?;
        }
        Ok(command)
    }

    /// Runs the command, and hands each line to `listener` as it comes. `what` names it in errors.
    pub async fn run(
        &self,
        what: &str,
        host: &Host,
        command: &Command,
        listener: Listener<'_>,
    ) -> Ran {
        let mut stdout = Output::new("stdout", command.masker(), listener);
        let mut stderr = Output::new("stderr", command.masker(), listener);
        let streams = Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        let status = host.run(command, streams).await;
        let stdout = stdout.finish();
        let stderr = stderr.finish();
        let exit_code = status.as_ref().ok().copied();
        let verdict = self.judge(what, host, status).map_err(|error| {
            error
                .detail(last_lines("stdout", &stdout))
                .detail(last_lines("stderr", &stderr))
        });
        Ran {
            exit_code,
            stdout,
            stderr,
            verdict,
        }
    }

    fn judge(&self, what: &str, host: &Host, status: Result<u8>) -> Result<()> {
        let mut valid_codes: Vec<u8> = self.valid_exit_codes.items().copied().collect();
        if valid_codes.is_empty() {
            valid_codes.push(0);
        }
        match status {
            Ok(code) if valid_codes.contains(&code) => Ok(()),
            Ok(code) => {
                let summary = format!(
                    "the {what} failed on {} with exit code {code}",
                    host.instance()
                );
                Err(Error::failed(summary).with_effect(Effect::Started))
            }
            Err(error) if error.effect() == Effect::Unknown => {
                Err(error.context(format!("the {what}'s outcome is unknown")))
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns the end of a stream for an error. Terraform keeps indented lines as they are, and
/// reflows the rest.
fn last_lines(stream: &str, output: &Captured) -> String {
    match output.last_lines(LINES_IN_ERRORS) {
        lines if lines.is_empty() => lines,
        lines => format!(
            "The end of its {stream}:\n  {}",
            lines.replace('\n', "\n  ")
        ),
    }
}

/// Returns the first program that a script calls, by which a message can name the script. Its
/// arguments are left out, since Terraform does not tell a provider which text is sensitive.
pub fn first_program(script: &str) -> Option<&str> {
    let is_name = |word: &str| {
        word.len() <= 60
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    };
    let mut first_words = script
        .lines()
        .filter_map(|line| line.split_whitespace().find(|word| *word != "sudo"));
    let first =
        first_words.find(|word| !word.starts_with('#') && !matches!(*word, "set" | "cd"))?;
    is_name(first).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_named_by_its_first_program_alone() {
        for (script, expected) in [
            (
                "#!/bin/sh\nset -e\n\n  consul leave -token=hunter22",
                Some("consul"),
            ),
            ("cd /opt\r\nsudo ./leave.sh\r\n", Some("./leave.sh")),
            ("TOKEN=hunter22 consul leave", None),
            ("", None),
        ] {
            assert_eq!(first_program(script), expected);
        }
    }
}
