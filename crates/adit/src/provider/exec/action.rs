//! The action `adit_exec`.

use adit_tfplugin::{Action, List, Map, block};

use super::script::Settings;
use crate::provider::Adit;
use crate::provider::support::{Call, Checked, Diagnose, host, login, required, wait};

block! {
    /// Runs a script on an instance, and shows its output line by line as it comes. It needs Terraform
    /// 1.14.1 or later, and OpenTofu has no actions.
    ///
    /// An action leaves nothing in state. If it fails on a `before_` event, the next apply tries it
    /// again. If it fails on an `after_` event, it is not tried again.
    pub struct ExecAction {
        /// An instance id, a Name tag, or [another target](../cli.md#targets). You can prefix it with `USER@`.
        target: String [required],
        /// The script to run. It is run by the interpreter on its `#!` line, or else by `sh`. Only its last command's exit code counts, so start it with `set -e`.
        script: String [required],
        /// Run as this user, through `sudo -n`. Default: the session's own user.
        user: String [optional],
        /// Variables for the script. A saved plan holds them, and they are not masked.
        environment: Map<String> [optional],
        /// Secret variables for the script. They are masked in its output. A Terraform variable that feeds one must be `ephemeral`, or a saved plan holds the value.
        environment_wo: Map<String> [optional, sensitive, write_only],
        /// Names of secret variables in Terraform's own environment, to pass on to the script.
        forward_env: List<String> [optional],
        /// The exit codes that count as success. Default `[0]`.
        valid_exit_codes: List<u8> [optional],
        /// End the script after this long. Default `"2h"`.
        timeout: String [optional],
        /// How long to wait for an instance that is booting. Default `"10m"`.
        wait: String [optional],
    }
}

impl ExecAction {
    fn settings(&self) -> Settings<'_> {
        Settings {
            environment: &self.environment,
            environment_wo: &self.environment_wo,
            forward_env: &self.forward_env,
            valid_exit_codes: &self.valid_exit_codes,
            timeout: &self.timeout,
        }
    }
}

impl Action<Adit> for ExecAction {
    const NAME: &str = "adit_exec";

    fn validate(&self) -> Checked {
        login(&self.target, &self.user)?;
        wait(&self.wait)?;
        self.settings().validate()
    }

    async fn invoke(&self, call: &Call) -> Checked {
        let settings = self.settings();
        let command = settings.command(required(self.script.text(), "script")?)?;
        let host = host(call, login(&self.target, &self.user)?, wait(&self.wait)?).await?;
        let show = |_: &str, line: &str| call.progress.show(line);
        settings
            .run("script", &host, &command, &show)
            .await
            .verdict
            .diagnose()
    }
}
