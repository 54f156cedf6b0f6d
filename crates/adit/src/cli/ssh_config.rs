//! `adit ssh-config`.

use std::env;
use std::path::{self, Path};

use adit_core::{Error, Result};

use super::aws_args::AwsArgs;
use super::exit::Exit;
use crate::console::Console;

/// ssh's name for the host, as one word.
const HOST: &str = if cfg!(windows) { "\"%h\"" } else { "'%h'" };

/// Print ~/.ssh/config settings that let ssh, scp, sftp, rsync, git and Ansible connect to instances
#[derive(clap::Args)]
pub struct Args {
    /// Host patterns to connect to through adit. A matching host name is used as the target, such as an instance id or a Name tag
    #[arg(value_name = "PATTERN", default_values = ["i-*", "mi-*"])]
    patterns: Vec<String>,

    /// Connect to the instance's own sshd, with its users and keys
    #[arg(long)]
    sshd: bool,

    #[command(flatten)]
    aws: AwsArgs,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<Exit> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.:*?!".contains(c);
        if let Some(pattern) = self
            .patterns
            .iter()
            .find(|pattern| pattern.is_empty() || !pattern.chars().all(is_plain))
        {
            return Err(
                Error::usage(format!("{pattern:?} is not a pattern for host names"))
                    .hint("Use letters, digits, - _ . : and the wildcards * and ?."),
            );
        }
        let mut command = vec![word(&program()?)?, format!("proxy {HOST}")];
        command.push(if self.sshd { "%p" } else { "--no-sshd" }.to_owned());
        for (flag, value) in self.aws.flags() {
            command.push(format!("{flag}={}", word(value)?));
        }
        // The file that this is added to may lack its last newline.
        console.data(format!("\nHost {}", self.patterns.join(" ")))?;
        console.data(format!("  ProxyCommand {}", command.join(" ")))?;
        if !self.sshd {
            console.data(
                "  User ssm-user\n  \
                 # The server is adit on this computer, so its host key proves nothing and is not kept.\n  \
                 UserKnownHostsFile /dev/null\n  \
                 StrictHostKeyChecking no\n  \
                 LogLevel error",
            )?;
        }
        Ok(Exit::Success)
    }
}

/// Returns this program as the user called it, which outlasts an upgrade where its real path may not.
fn program() -> Result<String> {
    let called = env::args_os().next().unwrap_or_else(|| "adit".into());
    let called = Path::new(&called);
    let path = if called.components().count() > 1 {
        path::absolute(called)
            .map_err(|error| Error::caused("cannot find adit's own path", &error))?
    } else {
        called.to_owned()
    };
    Ok(path.to_string_lossy().replace(path::MAIN_SEPARATOR, "/"))
}

/// Returns `text` as one word, for ssh's own expansion and then for the shell.
fn word(text: &str) -> Result<String> {
    let quoted = if cfg!(windows) {
        windows_word(text)
    } else {
        shlex::try_quote(text).ok().map(String::from)
    };
    let quoted = quoted
        .filter(|_| !text.contains(char::is_control))
        .ok_or_else(|| Error::usage(format!("{text:?} cannot stand in an ssh configuration")))?;
    Ok(quoted.replace('%', "%%"))
}

/// Quotes for both of Windows's ssh programs: its own, which uses no shell, and Git's, which uses sh.
fn windows_word(text: &str) -> Option<String> {
    (!text.contains(['"', '$', '`', '\\'])).then(|| format!("\"{text}\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_for_windows_means_the_same_with_and_without_a_shell() {
        let quoted = windows_word("C:/Program Files/o'adit.exe").unwrap();
        assert_eq!(quoted, "\"C:/Program Files/o'adit.exe\"");
        for refused in ["a\"b", "$HOME", "`id`", "a\\"] {
            assert_eq!(windows_word(refused), None);
        }
    }
}
