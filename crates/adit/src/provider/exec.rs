use std::time::Duration;

use adit_core::{Effect, Error, Result, duration, secret};
use adit_remote::{Capture, Captured, Command, Host, Streams, reboot};
use adit_tfplugin::{Attr, CreateError, List, Map, Resource, block};
use serde::{Deserialize, Serialize};

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, check_variable_names, diagnostic, host, login, on_unreachable, parse,
    stored_host, unless_gone, wait,
};

const KEPT_OUTPUT: usize = 64 << 10;
const LINES_IN_ERRORS: usize = 30;
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(2);
const MIN_REBOOT_WAIT: Duration = Duration::from_mins(1);

block! {
    /// Runs a script on an instance, once, during apply. A refresh opens no session.
    ///
    /// A failure fails the apply with the exit code and the last lines of output, and the next apply
    /// runs the script again. A lost session is reported as an unknown outcome.
    pub struct Exec {
        /// An instance id, a Name tag, or `tag:Key=Value`, with `USER@` in front if wanted.
        target: String [required, replace],
        /// Run by the interpreter on its `#!` line, or else by `sh`. Only its last command's exit code counts, so start it with `set -e`.
        script: String [required, redo],
        /// Run as this user, through `sudo -n`. Default: the session's own user.
        user: String [optional, redo],
        /// Variables for the scripts. They are kept in state.
        environment: Map<String> [optional, redo],
        /// Any values whose change should run the script again.
        triggers: Map<String> [optional, redo],
        /// Secret variables for `script`. They are masked in its output. A Terraform variable that feeds one must be `ephemeral`, or a saved plan holds the value.
        environment_wo: Map<String> [optional, sensitive, write_only],
        /// Names of secret variables in Terraform's own environment, to pass on to both scripts.
        forward_env: List<String> [optional],
        /// Reboot after the script succeeds, and wait until the instance is back with a new boot id.
        reboot: bool [optional],
        /// Run on `instance_id` at destroy, or when `target` changes. It is left out if the instance is gone, or if `script` failed at creation.
        destroy_script: String [optional],
        /// What a destroy does if the instance is stopped or cannot be reached: `"fail"` (the default), or `"continue"` with a warning. It counts once it has been applied.
        on_unreachable: String [optional],
        /// With `false`, creating the resource only records it, to adopt work that was already done. A later change of `target` is then an update, which runs both scripts.
        run_on_create: bool [optional],
        /// The exit codes that count as success. Default `[0]`.
        valid_exit_codes: List<u8> [optional],
        /// Whether `stdout` and `stderr` are kept in state. Default: yes, unless the script is given secrets.
        keep_output: bool [optional],
        /// End the script after this long. Default `"2h"`.
        timeout: String [optional],
        /// How long a booting or rebooting instance is given. Default `"10m"`.
        wait: String [optional],
        /// Where it ran.
        instance_id: String [computed],
        /// False for a tainted resource whose script failed. Mending that script does not run `destroy_script`.
        succeeded: bool [computed],
        /// The script's exit code.
        exit_code: u8 [computed],
        /// The last 64 KiB of its output. If there was more, a first line says so.
        stdout: String [computed],
        /// The same for its error output.
        stderr: String [computed],
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    /// `destroy_script` has run for a change of target that then failed.
    is_destroyed: bool,
}

struct Ran {
    status: Result<u8>,
    stdout: Captured,
    stderr: Captured,
}

impl Exec {
    fn command(&self, script: &str) -> Checked<Command> {
        let timeout = parse(&self.timeout, "timeout", duration::parse)?.unwrap_or(DEFAULT_TIMEOUT);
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

    async fn execute(host: &Host, command: &Command) -> Ran {
        let mut stdout = Capture::new(KEPT_OUTPUT, command.masker());
        let mut stderr = Capture::new(KEPT_OUTPUT, command.masker());
        let status = host
            .run(
                command,
                Streams {
                    stdin: &mut tokio::io::empty(),
                    stdout: &mut stdout,
                    stderr: &mut stderr,
                },
            )
            .await;
        Ran {
            status,
            stdout: stdout.finish(),
            stderr: stderr.finish(),
        }
    }

    fn judge(&self, what: &str, host: &Host, ran: &Ran) -> Result<()> {
        let is_valid = |code: &u8| {
            self.valid_exit_codes.items().any(|valid| valid == code)
                || *code == 0 && self.valid_exit_codes.items().next().is_none()
        };
        let error = match &ran.status {
            Ok(code) if is_valid(code) => return Ok(()),
            Ok(code) => Error::failed(format!(
                "the {what} failed on {} with exit code {code}",
                host.instance()
            ))
            .with_effect(Effect::Started),
            Err(error) if error.effect() == Effect::Unknown => error
                .clone()
                .context(format!("the {what}'s outcome is unknown")),
            Err(error) => error.clone(),
        };
        // Terraform keeps indented lines as they are, and reflows the rest.
        let tail = |name, output: &Captured| match output.last_lines(LINES_IN_ERRORS) {
            lines if lines.is_empty() => lines,
            lines => format!("The end of its {name}:\n  {}", lines.replace('\n', "\n  ")),
        };
        Err(error
            .detail(tail("stdout", &ran.stdout))
            .detail(tail("stderr", &ran.stderr)))
    }

    async fn run(&mut self, call: &Call) -> Result<(), CreateError> {
        let command = self.command(self.script.text().unwrap_or_default())?;
        let wait = wait(&self.wait)?;
        let host = host(call, login(&self.target, &self.user)?, wait).await?;
        let ran = Self::execute(&host, &command).await;
        let keeps_output = self
            .keep_output
            .cloned()
            .unwrap_or(command.masker().is_empty());
        let kept = |output: &Captured| match output.dropped {
            0 => output.text.clone(),
            dropped => format!(
                "[adit: the first {dropped} bytes are not kept]\n{}",
                output.text
            ),
        };
        self.instance_id = Attr::Known(host.instance().to_string());
        self.exit_code = ran.status.clone().ok().into();
        self.stdout = keeps_output.then(|| kept(&ran.stdout)).into();
        self.stderr = keeps_output.then(|| kept(&ran.stderr)).into();

        let verdict = self.judge("script", &host, &ran);
        // Not in the private state, which Terraform drops when it replaces a tainted resource.
        self.succeeded = Attr::Known(verdict.is_ok());
        match verdict {
            Err(error) if error.effect() == Effect::None => Err(diagnostic(&error).into()),
            Err(error) => Err(CreateError::Tainted(diagnostic(&error))),
            Ok(()) if self.reboot == Attr::Known(true) => {
                let rebooted = reboot(&host, wait.max(MIN_REBOOT_WAIT)).await;

                rebooted
                    .map_err(|error| error.detail("The script itself succeeded."))
                    .at("reboot")
                    .map_err(CreateError::Tainted)
            }
            Ok(()) => Ok(()),
        }
    }
}

impl Resource<Adit> for Exec {
    const NAME: &str = "adit_exec";
    type Private = Private;

    fn validate(&self) -> Checked {
        login(&self.target, &self.user)?;
        wait(&self.wait)?;
        on_unreachable(&self.on_unreachable)?;
        parse(&self.timeout, "timeout", duration::parse)?;
        check_variable_names(
            self.environment.members().map(|(name, _)| name),
            "environment",
        )?;
        check_variable_names(
            self.environment_wo.members().map(|(name, _)| name),
            "environment_wo",
        )?;
        check_variable_names(self.forward_env.items(), "forward_env")
    }

    async fn is_due(&self, _: &Self, private: &Private) -> bool {
        private.is_destroyed
    }

    async fn create(&mut self, _: &mut Private, call: &Call) -> Result<(), CreateError> {
        if self.run_on_create != Attr::Known(false) {
            return self.run(call).await;
        }
        self.instance_id = Attr::Known(
            host(call, login(&self.target, &self.user)?, wait(&self.wait)?)
                .await?
                .instance()
                .to_string(),
        );
        Ok(())
    }

    /// Otherwise the next instance would be adopted too, and never be given the script.
    fn replaces_itself(&self) -> bool {
        self.run_on_create == Attr::Known(false)
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        if prior.target != self.target {
            prior.delete(private, call).await?;
            private.is_destroyed = true;
        }
        self.run(call)
            .await
            .map_err(|(CreateError::NothingDone(error) | CreateError::Tainted(error))| error)?;
        private.is_destroyed = false;
        Ok(())
    }

    async fn delete(&self, private: &Private, call: &Call) -> Checked {
        let Some(script) = self
            .destroy_script
            .text()
            .filter(|_| self.succeeded != Attr::Known(false) && !private.is_destroyed)
        else {
            return Ok(());
        };
        let host = stored_host(call, &self.instance_id, login(&self.target, &self.user)?).await?;
        let if_unreachable = on_unreachable(&self.on_unreachable)?;
        let Some(host) = unless_gone(
            call,
            host,
            wait(&self.wait)?,
            if_unreachable,
            "run destroy_script",
        )
        .await?
        else {
            return Ok(());
        };
        self.judge(
            "destroy script",
            &host,
            &Self::execute(&host, &self.command(script)?).await,
        )
        .diagnose()
    }
}
