//! What a session document asks of the agent, once its parameters are filled in.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::Request;
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::services::documents::{self, PREFERENCES};
use crate::services::kms::KMS_KEY;

/// The document that a session was started with.
///
/// Logging and Run As come from this document alone, never from the account's preferences.
pub(crate) struct Document {
    pub work: Work,
    /// The key that encrypts the session. Port sessions never have one.
    pub kms_key: Option<String>,
    /// The user to run as, in place of `ssm-user`.
    pub run_as: Option<String>,
    /// The S3 bucket and the CloudWatch log group that receive the session's output.
    pub log_destinations: Vec<String>,
}

/// What the agent does in a session.
pub(crate) enum Work {
    /// One connection, to this port.
    Ssh(u16),
    PortForwarding {
        host: Option<String>,
        port: u16,
        local_port: String,
    },
    /// A command, or else a shell, on a terminal.
    Terminal(Option<String>),
    /// A command with no shell, terminal or stdin.
    Command { line: String, separate_output: bool },
}

impl Document {
    /// Reads the document that a StartSession request names.
    pub fn read(cloud: &Cloud, request: &Request) -> Result<Self, Refusal> {
        let name = request.text("DocumentName").unwrap_or(PREFERENCES);
        let content = documents::content(cloud, name)?;
        let arguments =
            Arguments::check(&content["parameters"], &request.parameters["Parameters"])?;
        let work = Work::read(&content, &arguments)?;

        let input = |name: &str| arguments.fill(&content["inputs"][name]);
        let is_true = |value: Option<String>| value.as_deref() == Some("true");
        let run_as = if is_true(arguments.fill(&content["properties"]["linux"]["runAsElevated"])) {
            Some("root".to_owned())
        } else if is_true(input("runAsEnabled")) {
            Some(input("runAsDefaultUser").unwrap_or_default())
        } else {
            None
        };
        // AWS may or may not add the account's key to other documents. A client must cope if it does.
        let account_key = cloud.config.kms.then(|| KMS_KEY.to_owned());
        let kms_key = input("kmsKeyId").or(account_key);
        Ok(Self {
            kms_key: kms_key.filter(|_| !work.is_port()),
            run_as,
            log_destinations: ["s3BucketName", "cloudWatchLogGroupName"]
                .into_iter()
                .filter_map(input)
                .collect(),
            work,
        })
    }
}

impl Work {
    fn read(content: &Value, arguments: &Arguments) -> Result<Self, Refusal> {
        let properties = &content["properties"];
        let property = |name: &str| arguments.fill(&properties[name]);
        let linux = |name: &str| arguments.fill(&properties["linux"][name]);
        match content["sessionType"].as_str().unwrap_or_default() {
            "Standard_Stream" => Ok(Self::Terminal(None)),
            "InteractiveCommands" => Ok(Self::Terminal(linux("commands"))),
            "NonInteractiveCommands" => Ok(Self::Command {
                line: linux("commands").unwrap_or_default(),
                separate_output: linux("separateOutputStream").as_deref() == Some("true"),
            }),
            "Port" => {
                let port = property("portNumber").and_then(|port| port.parse().ok());
                let port = port.ok_or_else(|| invalid_parameter("portNumber"))?;
                if property("type").as_deref() != Some("LocalPortForwarding") {
                    return Ok(Self::Ssh(port));
                }
                Ok(Self::PortForwarding {
                    host: property("host"),
                    port,
                    local_port: property("localPortNumber").unwrap_or("0".into()),
                })
            }
            other => Err(Refusal::new(
                "InvalidDocument",
                format!("{other:?} is not a sessionType"),
            )),
        }
    }

    /// Whether the session carries TCP connections, rather than a process's input and output.
    pub fn is_port(&self) -> bool {
        matches!(self, Self::Ssh(_) | Self::PortForwarding { .. })
    }
}

/// The value of each of a document's parameters.
struct Arguments(BTreeMap<String, String>);

impl Arguments {
    /// Holds what a request has `given` against what the document has `declared`.
    fn check(declared: &Value, given: &Value) -> Result<Self, Refusal> {
        let mut given_names = given.as_object().into_iter().flat_map(|given| given.keys());
        if let Some(unknown) = given_names.find(|name| declared.get(name).is_none()) {
            return Err(invalid_parameter(unknown));
        }
        let mut values = BTreeMap::new();
        for (name, rules) in declared.as_object().into_iter().flatten() {
            let value = scalar(&given[name][0]).or_else(|| scalar(&rules["default"]));
            let value = value.filter(|value| is_allowed(value, rules));
            values.insert(name.clone(), value.ok_or_else(|| invalid_parameter(name))?);
        }
        Ok(Self(values))
    }

    /// A field's text with each `{{ name }}` replaced, or `None` if that is missing or empty.
    fn fill(&self, field: &Value) -> Option<String> {
        static PLACEHOLDER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{\{ *(\w+) *\}\}").expect("the pattern is valid"));
        let template = scalar(field)?;
        let text = PLACEHOLDER.replace_all(&template, |found: &Captures| {
            let value = self.0.get(&found[1]).map(String::as_str);
            value.unwrap_or(&found[0]).to_owned()
        });
        (!text.is_empty()).then(|| text.into_owned())
    }
}

/// Whether a value passes its parameter's `allowedValues` and `allowedPattern`.
fn is_allowed(value: &str, rules: &Value) -> bool {
    let is_listed = rules["allowedValues"]
        .as_array()
        .is_none_or(|allowed| allowed.contains(&value.into()));
    let fits_pattern = rules["allowedPattern"].as_str().is_none_or(|pattern| {
        Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|pattern| pattern.is_match(value))
    });
    is_listed && fits_pattern
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

fn invalid_parameter(name: &str) -> Refusal {
    let message = format!("The parameter {name} is missing, unknown or not valid");
    Refusal::new("InvalidParameters", message)
}
