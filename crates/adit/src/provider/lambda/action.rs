//! The action `adit_lambda_invocation`.

use adit_core::MaskedLines;
use adit_tfplugin::{Action, Map, block};

use super::request::Arguments;
use crate::provider::Adit;
use crate::provider::support::{Call, Checked};

block! {
    /// Calls a Lambda function at most once, and shows its progress. It needs Terraform 1.14.1 or
    /// later, and OpenTofu has no actions.
    ///
    /// When the function returns, the last 4 KB of its log are shown with known secrets masked. So is
    /// its result, unless the payload holds a secret.
    pub struct LambdaAction {
        /// The function's name or ARN. With an ARN, its region is used for the call.
        function_name: String [required],
        /// A version or an alias.
        qualifier: String [optional],
        /// The JSON payload. A saved plan holds it, so put placeholders where secrets belong. Default `{}`.
        payload: String [optional],
        /// Secret JSON, in place of `payload`. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        payload_wo: String [optional, sensitive, write_only],
        /// Maps each placeholder in the payload to the name of a variable in Terraform's own environment. The variable's value replaces the placeholder, and is escaped for JSON, even inside a string that is itself JSON.
        secret_env: Map<String> [optional],
        /// How long to wait for the function to be ready, and again for its reply. Default: `"5m"` to be ready, and the function's own timeout plus 30 seconds for the reply.
        timeout: String [optional],
    }
}

impl LambdaAction {
    fn arguments(&self) -> Arguments<'_> {
        Arguments {
            function_name: &self.function_name,
            qualifier: &self.qualifier,
            payload: &self.payload,
            payload_wo: &self.payload_wo,
            secret_env: &self.secret_env,
            timeout: &self.timeout,
        }
    }
}

impl Action<Adit> for LambdaAction {
    const NAME: &str = "adit_lambda_invocation";

    fn validate(&self) -> Checked {
        self.arguments().validate()
    }

    async fn invoke(&self, call: &Call) -> Checked {
        let (reply, payload) = self.arguments().invoke(None, call).await?;
        let show = |origin: &str, text: &str| {
            let mut lines = MaskedLines::new(payload.masker());
            for line in [lines.push(text.as_bytes()), lines.finish()].concat() {
                call.progress.show(format!("{origin}: {line}"));
            }
        };
        show("log", &reply.log);
        if !payload.is_secret() {
            show("result", &reply.result.unwrap_or_default());
        }
        call.progress.show(format!(
            "version {} succeeded, as request {}",
            reply.executed_version.as_deref().unwrap_or("unknown"),
            reply.request_id.as_deref().unwrap_or("unknown"),
        ));
        Ok(())
    }
}
