//! `adit ssh-config`.

use std::env;
use std::path::{self, Path};

use adit_core::{Error, Result};

use super::aws_args::AwsArgs;
use super::exit::Exit;
use crate::console::Console;

/// Print the lines for ~/.ssh/config with which ssh, scp, sftp, rsync, git and Ansible reach instances
#[derive(clap::Args)]
pub struct Args {
    /// The host names that go through adit. Each is taken as a target, such as a Name tag
    #[arg(value_name = "PATTERN", default_values = ["i-*", "mi-*"])]
    patterns: Vec<String>,

    /// Go to the instance's own sshd, with its users and keys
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
        let mut command = vec![word(&program()?)?, "proxy '%h'".to_owned()];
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
    Ok(path.to_string_lossy().into_owned())
}

/// Returns `text` as one word, for ssh's own expansion and then for the shell.
fn word(text: &str) -> Result<String> {
    let quoted = shlex::try_quote(text)
        .ok()
        .filter(|_| !text.contains(char::is_control));
    let quoted = quoted
        .ok_or_else(|| Error::usage(format!("{text:?} cannot stand in an ssh configuration")))?;
    Ok(quoted.replace('%', "%%"))
}
