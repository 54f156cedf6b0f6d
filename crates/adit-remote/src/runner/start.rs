//! From a new terminal session to a runner that is ready for jobs.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, text};
use tokio::time::timeout;

use super::lines::Lines;
use super::wire::Report;
use super::{Host, quote, without_comments};
use crate::session::{Sender, Session};

/// All that CloudTrail sees, whatever is run. `dd` stands between the terminal and the shell,
/// because bash's `read` on a raw terminal swallows what follows its line.
pub(super) const BOOTSTRAP: &str =
    r#"stty raw -echo -iexten&&echo adit1&&dd bs=65536|{ IFS= read -r p&&eval "$p";}"#;
const GREETING: &[u8] = b"adit1";
const FAREWELL: &[u8] = b"adit0";
const START_TIMEOUT: Duration = Duration::from_mins(1);
const MOST_NOISE: usize = 2000;

pub(super) struct Runner {
    pub sender: Sender,
    pub lines: Lines,
    pub jobs: u64,
    pub has_gzip: bool,
}

impl Host {
    pub(super) async fn start_runner(&self, session: Session) -> Result<Runner> {
        let mut runner = Runner {
            sender: session.sender,
            lines: Lines::new(session.receiver),
            jobs: 0,
            has_gzip: false,
        };
        let mut noise = String::new();
        let late = || {
            Error::new(
                ErrorKind::Unreachable,
                "its shell did not answer in a minute",
            )
        };
        match timeout(START_TIMEOUT, self.greet(&mut runner, &mut noise))
            .await
            .unwrap_or_else(|_| Err(late()))
        {
            Ok(()) => Ok(runner),
            Err(error) => Err(self
                .explain_start(error, &noise)
                .await
                .context(format!("cannot run commands on {}", self.instance))),
        }
    }

    /// Nothing is sent before a greeting: until `stty` has run, the terminal would echo it.
    async fn greet(&self, runner: &mut Runner, noise: &mut String) -> Result<()> {
        let mut stages = self
            .user
            .iter()
            .map(|user| switch_user(user))
            .chain([without_comments(include_str!("runner.sh")).into_bytes()]);
        loop {
            let line = runner.lines.next().await?;
            if line.ends_with(GREETING)
                && let Some(stage) = stages.next()
            {
                runner.sender.send(one_line(&stage)).await;
                continue;
            }
            match Report::parse(&line, 0) {
                Ok(Some(Report::Ready { has_gzip })) => {
                    runner.has_gzip = has_gzip;
                    return Ok(());
                }
                Ok(Some(Report::Missing(tool))) => {
                    return Err(missing_tools(&format!(
                        "it lacks {}",
                        text::printable(&tool)
                    )));
                }
                _ if line == FAREWELL => {
                    let user = self.user.as_deref().unwrap_or_default();
                    return Err(Error::failed(format!("sudo did not switch to the user {user:?}"))
                        .hint("That user must exist, and the session's own user must be allowed sudo without a password or a terminal."));
                }
                _ if noise.len() < MOST_NOISE => {
                    *noise += &(text::printable(&String::from_utf8_lossy(&line)) + "\n")
                }
                _ => {}
            }
        }
    }

    async fn explain_start(&self, error: Error, noise: &str) -> Error {
        if error.kind() != ErrorKind::Unreachable {
            return error.detail(noise);
        }
        if noise.contains("statement separator") || self.remote.is_windows(&self.instance).await {
            return Error::failed("it runs Windows, and commands and files need Linux")
                .hint("Tunnels and `adit shell` do work with Windows.");
        }
        if noise.contains("not found") {
            missing_tools("it lacks a basic tool")
        } else {
            error
        }
        .detail(noise)
    }
}

fn missing_tools(summary: &str) -> Error {
    Error::failed(summary).hint("The instance needs /proc, sh, stty, dd, base64, cat, id, setsid and sleep: coreutils and util-linux, or busybox.")
}

/// The whole runner changes user, or it could not signal the command. Without a terminal of its own,
/// sudo neither reads the session's input nor puts another terminal in between.
fn switch_user(user: &str) -> Vec<u8> {
    let script = r#"next='echo adit1&&IFS= read -r p&&eval "$p"'
if [ "$(id -un 2>/dev/null)" = "$user" ]; then sh -c "$next"; else setsid sudo -n -H -u "$user" -- sh -c "$next"; fi
echo adit0"#;
    [b"user=", &quote(user)[..], b"\n", script.as_bytes()].concat()
}

/// The bootstrap reads one line.
fn one_line(script: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'\\' => br"\\".to_vec(),
        b'\n' => br"\n".to_vec(),
        _ => vec![*byte],
    };
    let escaped: Vec<u8> = script.iter().flat_map(escape).collect();
    [b"eval \"$(printf %b ", &quote(escaped)[..], b")\"\n"].concat()
}
