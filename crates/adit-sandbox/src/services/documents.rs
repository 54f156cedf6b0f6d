//! Session documents: AWS's own, the account's preferences, and those that were added.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::kms::KMS_KEY;
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Config, Request, Sandbox};

/// The document that holds an account's preferences, and that a session starts when none is named.
pub(crate) const PREFERENCES: &str = "SSM-SessionManagerRunShell";
/// The S3 bucket that the preferences name under [`Config::session_logging`].
pub const LOG_BUCKET: &str = "sandbox-session-logs";

/// The content of each added document, by name.
#[derive(Default)]
pub(super) struct Documents(Mutex<BTreeMap<String, Value>>);

impl Sandbox {
    /// Creates or replaces a document of type Session. `content` is what CreateDocument takes.
    ///
    /// One named `SSM-SessionManagerRunShell` replaces the account's preferences.
    pub fn add_document(&self, name: &str, content: Value) {
        let mut documents = self.cloud.services.documents.0.lock();
        documents.insert(name.to_owned(), content);
    }
}

/// Answers GetDocument.
pub(super) fn get(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let name = request.required("Name")?;
    Ok(json!({
        "Name": name,
        "Content": content(cloud, name)?.to_string(),
        "DocumentType": "Session",
        "DocumentFormat": "JSON",
        "DocumentVersion": "1",
        "Status": "Active",
    }))
}

/// Looks up a document by its name or its ARN.
pub(crate) fn content(cloud: &Cloud, reference: &str) -> Result<Value, Refusal> {
    let name = name_of(reference);
    let added = cloud.services.documents.0.lock().get(name).cloned();
    added
        .or_else(|| built_in(name, &cloud.config))
        .ok_or_else(|| {
            let message = format!("The document {name} does not exist");
            Refusal::new("InvalidDocument", message)
        })
}

/// The name in a document's name or ARN.
pub(crate) fn name_of(reference: &str) -> &str {
    reference
        .split_once(":document/")
        .map_or(reference, |(_, name)| name)
}

/// The documents that every account has. AWS's own have no `inputs`, so they log nothing.
fn built_in(name: &str, config: &Config) -> Option<Value> {
    let required = json!({"type": "String"});
    let optional = |default| json!({"type": "String", "default": default});
    let (session_type, parameters, properties) = match name {
        PREFERENCES => return Some(preferences(config)),
        "AWS-StartSSHSession" => (
            "Port",
            json!({"portNumber": optional("22")}),
            json!({"portNumber": "{{ portNumber }}"}),
        ),
        "AWS-StartPortForwardingSession" => (
            "Port",
            json!({"portNumber": optional("80"), "localPortNumber": optional("0")}),
            json!({
                "type": "LocalPortForwarding",
                "portNumber": "{{ portNumber }}", "localPortNumber": "{{ localPortNumber }}",
            }),
        ),
        "AWS-StartPortForwardingSessionToRemoteHost" => (
            "Port",
            json!({"host": required, "portNumber": optional("80"), "localPortNumber": optional("0")}),
            json!({
                "type": "LocalPortForwarding", "host": "{{ host }}",
                "portNumber": "{{ portNumber }}", "localPortNumber": "{{ localPortNumber }}",
            }),
        ),
        "AWS-StartInteractiveCommand" => (
            "InteractiveCommands",
            json!({"command": required}),
            json!({"linux": {"commands": "{{ command }}", "runAsElevated": false}}),
        ),
        "AWS-StartNonInteractiveCommand" => (
            "NonInteractiveCommands",
            json!({"command": required, "separateOutputStream": optional("false")}),
            json!({"linux": {
                "commands": "{{ command }}", "runAsElevated": false,
                "separateOutputStream": "{{ separateOutputStream }}",
            }}),
        ),
        _ => return None,
    };
    Some(json!({
        "schemaVersion": "1.0",
        "sessionType": session_type,
        "parameters": parameters,
        "properties": properties,
    }))
}

/// The preferences as the console saves them: a setting that is off is there, and empty.
fn preferences(config: &Config) -> Value {
    json!({
        "schemaVersion": "1.0",
        "description": "Document to hold regional settings for Session Manager",
        "sessionType": "Standard_Stream",
        "inputs": {
            "s3BucketName": if config.session_logging { LOG_BUCKET } else { "" },
            "s3KeyPrefix": "",
            "s3EncryptionEnabled": true,
            "cloudWatchLogGroupName": "",
            "cloudWatchEncryptionEnabled": true,
            "cloudWatchStreamingEnabled": true,
            "kmsKeyId": if config.kms { KMS_KEY } else { "" },
            "runAsEnabled": false,
            "runAsDefaultUser": "",
            "shellProfile": {"windows": "", "linux": ""},
        },
    })
}
