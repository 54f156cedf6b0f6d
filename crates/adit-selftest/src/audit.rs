//! Whether adit's commands keep the logging and Run As of the account's preferences.
//!
//! The agent takes both from the document that is started, and adit does not start the preferences.

use adit_core::{Error, ErrorKind, Result};
use adit_ssm::Account;
use adit_ssm::session::PREFERENCES_DOCUMENT;
use serde_json::Value;

/// Compares the two documents. An error is a warning, since adit works either way.
pub(crate) async fn check(account: &Account) -> Result<String> {
    let not_checked =
        |error: Error| error.context("it is unknown whether adit's commands are logged");
    let preferences = match account.document(PREFERENCES_DOCUMENT).await {
        Ok(document) => Controls::of(&document),
        // The document exists only once someone has saved preferences.
        Err(error) if error.kind() == ErrorKind::NotFound => Controls::default(),
        Err(error) => return Err(not_checked(error)),
    };
    if preferences == Controls::default() {
        return Ok("the account's preferences ask for no logging and no Run As".to_owned());
    }
    let name = account.sessions().settings().command_document();
    let own = Controls::of(&account.document(name).await.map_err(not_checked)?);
    let summary = match (
        preferences.logs && !own.logs,
        preferences.runs_as && !own.runs_as,
    ) {
        (false, false) => {
            return Ok("adit's document keeps the account's logging and Run As".to_owned());
        }
        (true, false) => format!("the account logs sessions, and {name} does not"),
        (false, true) => format!("the account uses Run As, and {name} does not"),
        (true, true) => {
            format!("the account logs sessions and uses Run As, and {name} does neither")
        }
    };
    Err(Error::failed(summary)
        .detail("adit's commands, copies and shell probably bypass the account's preferences.")
        .hint("Create the document that docs/security.md gives, and name it in --command-document or ADIT_COMMAND_DOCUMENT."))
}

/// What a session document turns on.
#[derive(Debug, Default, PartialEq, Eq)]
struct Controls {
    logs: bool,
    runs_as: bool,
}

impl Controls {
    fn of(document: &Value) -> Self {
        let names_something = |name| {
            input(document, name)
                .as_str()
                .is_some_and(|text| !text.trim().is_empty())
        };
        let run_as = input(document, "runAsEnabled");
        Self {
            logs: names_something("s3BucketName") || names_something("cloudWatchLogGroupName"),
            runs_as: run_as == true || run_as == "true",
        }
    }
}

/// Returns one of a document's inputs. For a parameter that is its default, since adit passes none.
fn input<'a>(document: &'a Value, name: &str) -> &'a Value {
    let value = &document["inputs"][name];
    let parameter = value
        .as_str()
        .and_then(|text| text.strip_prefix("{{")?.strip_suffix("}}"));
    parameter.map_or(value, |parameter| {
        &document["parameters"][parameter.trim()]["default"]
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_inputs_and_the_defaults_of_parameters() {
        let parameters = json!({"empty": {"default": ""}, "bucket": {"default": "logs"}});
        for (inputs, logs, runs_as) in [
            (json!(null), false, false),
            (
                json!({"s3BucketName": "", "runAsEnabled": false}),
                false,
                false,
            ),
            (json!({"cloudWatchLogGroupName": "sessions"}), true, false),
            (
                json!({"s3BucketName": "{{ empty }}", "runAsEnabled": "true"}),
                false,
                true,
            ),
            (
                json!({"s3BucketName": "{{bucket}}", "runAsEnabled": true}),
                true,
                true,
            ),
        ] {
            let document = json!({"inputs": inputs, "parameters": parameters});
            assert_eq!(
                Controls::of(&document),
                Controls { logs, runs_as },
                "{inputs}"
            );
        }
    }
}
