//! What a user can say about how to reach AWS.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Cause, Error, Result, SecretString};
use serde::{Deserialize, Serialize};

use crate::handover::exposed;

/// Whatever is left out comes from the standard AWS chain.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub region: Option<String>,
    /// A profile named here wins over keys in the environment, as it does for the aws CLI.
    pub profile: Option<String>,
    pub keys: Option<Keys>,
    pub shared_config_files: Vec<PathBuf>,
    pub shared_credentials_files: Vec<PathBuf>,
    pub allowed_account_ids: Vec<String>,
    pub web_identity: Option<WebIdentity>,
    /// Assumed in order, each with the credentials of the one before.
    pub assume_roles: Vec<AssumeRole>,
    pub endpoints: BTreeMap<Service, String>,
    /// Goes on without credentials, for a session that another program has started. Its websocket is
    /// then not signed, and calls fail when they are made.
    pub credentials_optional: bool,
    #[serde(skip)]
    pub mfa_prompt: Option<MfaPrompt>,
}

impl Options {
    /// Checks what can be checked without reading a file or calling AWS.
    pub fn validate(&self) -> Result<()> {
        self.region.as_deref().map(check_region).transpose()?;
        for (service, url) in &self.endpoints {
            let scheme = url
                .parse::<http::Uri>()
                .ok()
                .and_then(|uri| uri.scheme().cloned());
            let is_websocket = *service == Service::SsmMessages;
            if !scheme.is_some_and(|scheme| {
                matches!(scheme.as_str(), "http" | "https")
                    || is_websocket && matches!(scheme.as_str(), "ws" | "wss")
            }) {
                let name = service.name();
                return Err(
                    Error::usage(format!("the {name} endpoint {url:?} is not a URL"))
                        .hint("Start it with https://."),
                );
            }
        }
        Ok(())
    }
}

pub(crate) fn check_region(region: &str) -> Result<()> {
    if region.is_empty()
        || !region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-')
    {
        return Err(Error::usage(format!("{region:?} is not an AWS region"))
            .with_cause(Cause::Region)
            .hint("A region looks like eu-west-1, with no quotes around it."));
    }
    Ok(())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keys {
    pub access_key: String,
    #[serde(with = "exposed")]
    pub secret_key: SecretString,
    #[serde(with = "exposed::optional")]
    pub token: Option<SecretString>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AssumeRole {
    pub role_arn: String,
    pub session_name: Option<String>,
    pub duration: Option<Duration>,
    pub external_id: Option<String>,
    pub policy: Option<String>,
    pub policy_arns: Vec<String>,
    pub source_identity: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub transitive_tag_keys: Vec<String>,
    pub mfa_serial: Option<String>,
}

/// The role, the session name and the token file fall back on `AWS_ROLE_ARN`,
/// `AWS_ROLE_SESSION_NAME` and `AWS_WEB_IDENTITY_TOKEN_FILE`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WebIdentity {
    pub role_arn: Option<String>,
    pub session_name: Option<String>,
    pub duration: Option<Duration>,
    pub policy: Option<String>,
    pub policy_arns: Vec<String>,
    #[serde(with = "exposed::optional")]
    pub token: Option<SecretString>,
    pub token_file: Option<PathBuf>,
}

/// Asks the user for the code of the MFA device that it is given. It may block.
#[derive(Clone)]
pub struct MfaPrompt(pub Arc<Ask>);

type Ask = dyn Fn(&str) -> Result<String> + Send + Sync;

impl fmt::Debug for MfaPrompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MfaPrompt")
    }
}

/// The services that adit calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Service {
    ElastiCache,
    Kms,
    Lambda,
    Rds,
    SecretsManager,
    Ssm,
    SsmMessages,
    Sts,
}

impl Service {
    /// As in the provider's `endpoints` block.
    pub fn name(self) -> &'static str {
        match self {
            Self::ElastiCache => "elasticache",
            Self::Kms => "kms",
            Self::Lambda => "lambda",
            Self::Rds => "rds",
            Self::SecretsManager => "secretsmanager",
            Self::Ssm => "ssm",
            Self::SsmMessages => "ssmmessages",
            Self::Sts => "sts",
        }
    }
}
