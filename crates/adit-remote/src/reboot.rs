//! Rebooting an instance, and knowing that it is back.

use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Masker, Result};

use crate::runner::{Capture, Command, Streams};
use crate::{Host, Wait};

/// The variable is for the sandbox, whose instances share this computer's kernel.
const BOOT_ID: &str = r#"cat "${ADIT_BOOT_ID_FILE:-/proc/sys/kernel/random/boot_id}""#;
/// By its full path, because busybox's shell would prefer its own built-in one to PATH's.
const REBOOT: &str = r#"IFS=:
for folder in $PATH /usr/sbin /sbin; do [ -x "$folder/reboot" ] && break; done
[ "$(id -u)" = 0 ] || set -- sudo -n
exec "$@" "$folder/reboot""#;
const STEP_TIMEOUT: Duration = Duration::from_mins(1);
/// An instance that is going down may kill `reboot` itself.
const KILLED_BY_SIGNAL: u8 = 128;

impl Host {
    /// Asks once, and returns when the instance answers with another boot id.
    pub async fn reboot(&self, patience: Duration) -> Result<()> {
        let before = self.boot_id().await?;
        match self.short_command(REBOOT, "adit: reboot").await {
            Ok((0 | KILLED_BY_SIGNAL.., _)) => {}
            Ok((status, said)) => {
                return Err(Error::failed(format!(
                    "cannot reboot {}: exit code {status}",
                    self.instance()
                ))
                .detail(said)
                .hint("The user needs to be root, or to be allowed sudo without a password."));
            }
            Err(error)
                if error.effect() == Effect::Unknown || error.kind() == ErrorKind::Failed => {}
            Err(error) => return Err(error),
        }
        let wait = Wait::new(patience);
        let host = self.with_wait(wait);
        loop {
            let problem = match host.boot_id().await {
                Ok(now) if now != before => return Ok(()),
                Ok(_) => Error::failed("it is still running with its old boot id"),
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Denied | ErrorKind::Credentials | ErrorKind::Interrupted
                    ) =>
                {
                    return Err(error);
                }
                Err(error) => error,
            };
            let problem = problem.context(format!(
                "{} did not come back from its reboot",
                self.instance()
            ));
            wait.pause(
                &self.remote,
                &format!("{} to reboot", self.instance()),
                problem,
            )
            .await?;
        }
    }

    async fn boot_id(&self) -> Result<String> {
        match self
            .short_command(BOOT_ID, "adit: read the boot id")
            .await?
        {
            (0, id) if !id.is_empty() => Ok(id),
            (_, said) => Err(Error::failed(format!(
                "cannot read the boot id of {}",
                self.instance()
            ))
            .detail(said)),
        }
    }

    async fn short_command(&self, line: &str, summary: &str) -> Result<(u8, String)> {
        let command = Command::shell(line)
            .described_as(summary)
            .merge_output()
            .timeout(Some(STEP_TIMEOUT));
        let mut output = Capture::new(4096, &Masker::default());
        let streams = Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut output,
            stderr: &mut tokio::io::sink(),
        };
        Ok((
            self.run(&command, streams).await?,
            output.finish().last_lines(5),
        ))
    }
}
