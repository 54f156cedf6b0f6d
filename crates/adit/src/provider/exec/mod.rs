//! The resource `adit_exec`.

mod action;
mod output;
mod script;

use std::time::Duration;

use adit_core::{Effect, Reporter};
use adit_remote::{Captured, Command, Host, reboot};
use adit_tfplugin::{Attr, CreateError, Diagnostic, Found, List, Map, Outlook, Resource, block};
use serde::{Deserialize, Serialize};

pub use self::action::ExecAction;
use self::output::LogFile;
use self::script::{Ran, Settings, first_program};
use super::Adit;
use super::support::{
    Call, Checked, Diagnose, Placement, announce, because_of, diagnostic, login, on_unreachable,
    parse, planned_host, reporter, stored_host, unless_gone, wait, warn_not_kept,
};

const MIN_REBOOT_WAIT: Duration = Duration::from_mins(1);

block! {
    /// Runs a script on an instance, once, during apply. A refresh opens no session.
    ///
    /// A failure fails the apply with the exit code and the last lines of output, and the next apply
    /// runs the script again. A lost session is reported as an unknown outcome.
    ///
    /// A `moved` block can convert a `null_resource` or a `terraform_data` to this resource without running anything.
    pub struct Exec {
        /// An instance id, a Name tag, or [another target](../cli.md#targets). You can prefix it with `USER@`. Prefer the id, because a name still matches the old instance while that is being replaced.
        target: String [required, replace],
        /// The script to run. It is run by the interpreter on its `#!` line, or else by `sh`. Only its last command's exit code counts, so start it with `set -e`.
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
        /// A script to run on `instance_id` when the resource is destroyed, or when `target` changes. It is skipped if the instance is gone, or if `script` failed at creation.
        destroy_script: String [optional],
        /// What a destroy does if the instance is stopped or cannot be reached: `"fail"` (the default), or `"continue"` with a warning. A new value takes effect once it has been applied.
        on_unreachable: String [optional],
        /// Set this to `false` to create the resource without running `script`, for example because it has already been run. A later change of `target` is then an update, which runs `destroy_script` on the old instance and `script` on the new one.
        run_on_create: bool [optional],
        /// The exit codes that count as success. Default `[0]`.
        valid_exit_codes: List<u8> [optional],
        /// Whether `stdout` and `stderr` are kept in state. Default: yes, unless the script is given secrets. `false` also keeps the output out of the provider's log.
        keep_output: bool [optional],
        /// A local file to which both scripts' output is added line by line, with secrets masked. Its mode is set to 0600.
        log_file: String [optional],
        /// End the script after this long. Default `"2h"`.
        timeout: String [optional],
        /// How long to wait for an instance that is booting or rebooting. Default `"10m"`.
        wait: String [optional],
        /// The id of the instance that the script ran on.
        instance_id: String [computed],
        /// False for a tainted resource whose script failed. Fixing that script does not run `destroy_script`.
        succeeded: bool [computed],
        /// The script's exit code.
        exit_code: u8 [computed],
        /// The last 64 KiB of the script's standard output. If it was truncated, the first line says so.
        stdout: String [computed],
        /// The last 64 KiB of the script's standard error.
        stderr: String [computed],
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    /// `destroy_script` has run for a change of target that then failed.
    is_destroyed: bool,
    /// At the last refresh the instance was gone, and `target` named another.
    is_superseded: bool,
}

impl Exec {
    fn settings(&self) -> Settings<'_> {
        Settings {
            environment: &self.environment,
            environment_wo: &self.environment_wo,
            forward_env: &self.forward_env,
            valid_exit_codes: &self.valid_exit_codes,
            timeout: &self.timeout,
        }
    }

    fn placement(&self) -> Placement<'_> {
        Placement {
            target: &self.target,
            user: &self.user,
            instance_id: &self.instance_id,
        }
    }

    /// Returns whether this state came from a `moved` block, and has no arguments yet.
    fn is_moved_in(&self) -> bool {
        !self.script.is_set()
    }

    /// Returns `destroy_script`, unless there is nothing for it to undo.
    fn pending_destroy_script(&self, private: &Private) -> Option<&str> {
        let has_work_to_undo = self.succeeded != Attr::Known(false) && !private.is_destroyed;
        self.destroy_script.text().filter(|_| has_work_to_undo)
    }

    /// Records the instance of work that was done earlier.
    async fn adopt(&mut self, call: &Call) -> Checked {
        let host = planned_host(call, self.placement(), wait(&self.wait)?).await?;
        self.instance_id = Attr::Known(host.instance().to_string());
        Ok(())
    }

    async fn run(&mut self, call: &Call) -> Result<(), CreateError> {
        let command = self
            .settings()
            .command(self.script.text().unwrap_or_default())?;
        let log = parse(&self.log_file, "log_file", LogFile::open)?;
        let wait = wait(&self.wait)?;
        let host = planned_host(call, self.placement(), wait).await?;
        let ran = self.execute("script", &host, &command, log, call).await;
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
        self.exit_code = ran.exit_code.into();
        self.stdout = keeps_output.then(|| kept(&ran.stdout)).into();
        self.stderr = keeps_output.then(|| kept(&ran.stderr)).into();

        // Not in the private state, which Terraform drops when it replaces a tainted resource.
        self.succeeded = Attr::Known(ran.verdict.is_ok());
        match ran.verdict {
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

    /// Runs one of the scripts, and writes its lines to the provider's log and to `log`.
    async fn execute(
        &self,
        what: &str,
        host: &Host,
        command: &Command,
        log: Option<LogFile>,
        call: &Call,
    ) -> Ran {
        let instance = host.instance();
        let write = |origin: &str, line: &str| {
            if self.keep_output != Attr::Known(false) {
                tracing::info!("{instance} {origin}: {line}");
            }
            if let Some(log) = &log {
                log.write(instance, origin, line);
            }
        };
        write("adit", &format!("starting the {what}"));
        let mut ran = self.settings().run(what, host, command, &write).await;
        match &ran.verdict {
            Ok(()) => write("adit", &format!("the {what} succeeded")),
            Err(error) => write("adit", error.summary()),
        }
        match log.map(LogFile::close).zip(self.log_file.text()) {
            Some((Ok(()), path)) => {
                ran.verdict = ran.verdict.map_err(|error| match error.effect() {
                    Effect::None => error,
                    _ => error.hint(format!("All of its output is in {path}.")),
                });
            }
            Some((Err(error), _)) => reporter(call).warn(&error),
            None => {}
        }
        ran
    }

    /// Says which scripts the apply runs for a resource that exists already, and why.
    fn announce(&self, prior: &Self, outlook: &Outlook<'_, Self, Private>, call: &Call) {
        let instance = self.placement().describe();
        let old_instance = prior.placement().describe();
        let mut what = format!("runs the script again on {instance}");
        if outlook.changed.contains(&"target")
            && prior.pending_destroy_script(outlook.private).is_some()
        {
            what = format!("runs destroy_script on {old_instance}, and the script on {instance}");
        }
        let mut why = if !outlook.changed.is_empty() {
            // Terraform decides on a replacement now, whatever the value turns out to be.
            because_of(outlook.changed, outlook.is_known || outlook.is_replaced)
        } else if outlook.private.is_superseded {
            format!("It ran on {old_instance}, which is gone.")
        } else {
            "An earlier apply ran destroy_script, and then failed.".to_owned()
        };
        if self.reboot == Attr::Known(true) {
            why += " The instance is rebooted after the script.";
        }
        announce(call, &what, &why);
    }
}

impl Resource<Adit> for Exec {
    const NAME: &str = "adit_exec";
    type Private = Private;

    fn validate(&self) -> Checked {
        login(&self.target, &self.user)?;
        wait(&self.wait)?;
        on_unreachable(&self.on_unreachable)?;
        self.settings().validate()
    }

    fn ignores_change(&self, argument: &str, prior: &Self) -> bool {
        matches!(argument, "target" | "user") && self.placement().is_same(prior.placement())
    }

    async fn is_due(&self, _: &Self, private: &Private) -> bool {
        private.is_destroyed || private.is_superseded
    }

    /// Otherwise the next instance would be adopted too, and never be given the script.
    fn replaces_itself(&self) -> bool {
        self.run_on_create == Attr::Known(false)
    }

    async fn plan(&mut self, outlook: &Outlook<'_, Self, Private>, call: &Call) -> Checked {
        if outlook.has_work {
            let prior = outlook.prior.map(Self::placement);
            self.instance_id = self
                .placement()
                .planned_instance(prior, outlook, call)
                .await;
        }
        match outlook.prior {
            Some(prior) if prior.is_moved_in() => {
                let why = "The resource was moved in, so its work counts as done. The next change runs the script.";
                announce(call, "records the script and does not run it", why);
                self.exit_code = Attr::Null;
                self.succeeded = Attr::Null;
                self.stdout = Attr::Null;
                self.stderr = Attr::Null;
            }
            Some(prior) if outlook.has_work => self.announce(prior, outlook, call),
            // State of 0.1 may hold both, and has to open with an empty plan.
            Some(prior)
                if self.keep_output == Attr::Known(false)
                    && prior.keep_output != self.keep_output =>
            {
                self.stdout = Attr::Null;
                self.stderr = Attr::Null;
            }
            _ => {}
        }
        if self.keep_output == Attr::Known(true) && !self.stdout.is_set() {
            warn_not_kept(call, "keep_output", "stdout and stderr", "run");
        }
        Ok(())
    }

    /// Nothing is carried over: `triggers` and `input` often hold a password for a provisioner.
    fn moved_from(source_type: &str, _: &serde_json::Value, _: &Call) -> Checked<Self> {
        if !matches!(source_type, "null_resource" | "terraform_data") {
            return Err(Diagnostic::error(
                format!("{source_type} cannot be moved to adit_exec"),
                "Only null_resource and terraform_data can. For another type, use a `removed` block and run_on_create = false.",
            ));
        }
        Ok(Self::default())
    }

    async fn create(&mut self, _: &mut Private, call: &Call) -> Result<(), CreateError> {
        if self.run_on_create == Attr::Known(false) {
            return Ok(self.adopt(call).await?);
        }
        self.run(call).await
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        if prior.is_moved_in() {
            return self.adopt(call).await;
        }
        if prior.target != self.target && !self.ignores_change("target", prior) {
            prior.delete(private, call).await?;
            private.is_destroyed = true;
        }
        self.run(call)
            .await
            .map_err(|(CreateError::NothingDone(error) | CreateError::Tainted(error))| error)?;
        *private = Private::default();
        Ok(())
    }

    async fn refresh(&mut self, private: &mut Private, call: &Call) -> Checked<Found> {
        private.is_superseded = self.placement().is_superseded(call).await;
        Ok(Found::Present)
    }

    async fn delete(&self, private: &Private, call: &Call) -> Checked {
        let Some(script) = self.pending_destroy_script(private) else {
            return Ok(());
        };
        let step = match first_program(script) {
            Some(program) => format!("run destroy_script ({program} …)"),
            None => "run destroy_script".to_owned(),
        };
        let host = stored_host(call, &self.instance_id, login(&self.target, &self.user)?).await?;
        let if_unreachable = on_unreachable(&self.on_unreachable)?;
        let Some(host) = unless_gone(call, host, wait(&self.wait)?, if_unreachable, &step).await?
        else {
            return Ok(());
        };
        // The path comes from the state, and may be that of another computer.
        let log = self.log_file.text().map(LogFile::open).transpose();
        let log = log.unwrap_or_else(|error| {
            reporter(call).warn(&error);
            None
        });
        let command = self.settings().command(script)?;
        let ran = self
            .execute("destroy script", &host, &command, log, call)
            .await;
        ran.verdict.diagnose()
    }
}
