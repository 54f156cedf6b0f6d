//! What a user can say about how to reach AWS.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use adit_core::{Cause, Error, ExposeSecret, Result, SecretString};
use aws_credential_types::Credentials;
use serde::{Deserialize, Serialize};

use crate::handover::exposed;

/// The user's choices of region, credentials and endpoints. Whatever is left out comes from the
/// environment and the profiles, as it does for the tool that [`dialect`](Self::dialect) names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Whose rules apply to the environment and the shared files.
    pub dialect: Dialect,
    /// The region, which wins over `AWS_REGION` and the profile.
    pub region: Option<String>,
    /// The profile to use. One that is named here wins over keys in the environment, as it does for
    /// the aws CLI.
    pub profile: Option<String>,
    /// Keys to use in place of any from the environment or a profile.
    pub keys: Option<Keys>,
    /// Files to read in place of `~/.aws/config`.
    pub shared_config_files: Vec<PathBuf>,
    /// Files to read in place of `~/.aws/credentials`.
    pub shared_credentials_files: Vec<PathBuf>,
    /// The accounts that the credentials may belong to. An empty list allows any.
    pub allowed_account_ids: Vec<String>,
    /// The accounts that the credentials must not belong to.
    pub forbidden_account_ids: Vec<String>,
    /// The proxy in place of `HTTPS_PROXY`, or empty text for none. It may hold a password.
    #[serde(with = "exposed::optional")]
    pub https_proxy: Option<SecretString>,
    /// The hosts to reach without the proxy, in place of `NO_PROXY`.
    pub no_proxy: Option<String>,
    /// The PEM file of the authorities to trust, in place of `AWS_CA_BUNDLE` and the profile's.
    pub ca_bundle: Option<PathBuf>,
    /// Whether to call FIPS endpoints, whatever the environment and the profile say.
    pub use_fips: bool,
    /// A role to assume with a token, which wins over [`keys`](Self::keys).
    pub web_identity: Option<WebIdentity>,
    /// Roles to assume in order, each with the credentials of the one before.
    pub assume_roles: Vec<AssumeRole>,
    /// URLs to call in place of AWS's public endpoints.
    pub endpoints: BTreeMap<Service, String>,
    /// Whether to go on without credentials, for a session that another program has started. Its
    /// websocket is then not signed, and calls fail when they are made.
    pub credentials_optional: bool,
    /// The way to ask for an MFA code. Without one, a role that needs a code is an error.
    #[serde(skip)]
    pub mfa_prompt: Option<MfaPrompt>,
}

impl Options {
    /// Checks what can be checked without reading a file or calling AWS.
    pub fn validate(&self) -> Result<()> {
        if let Some(region) = &self.region {
            check_region(region)?;
        }
        for (service, url) in &self.endpoints {
            let parsed = url.parse::<http::Uri>().unwrap_or_default();
            let is_valid = match parsed.scheme_str() {
                Some("http" | "https") => true,
                Some("ws" | "wss") => *service == Service::SsmMessages,
                _ => false,
            };
            if !is_valid {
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

/// The tool whose reading of the environment and the shared files is followed.
///
/// The two disagree in places, and adit must sign as whichever one runs beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// The aws CLI.
    #[default]
    Cli,
    /// hashicorp/aws.
    Terraform,
}

/// Refuses text that cannot be the name of a region.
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

/// An access key, as a user gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keys {
    /// The access key id.
    pub access_key: String,
    /// The secret access key.
    #[serde(with = "exposed")]
    pub secret_key: SecretString,
    /// The session token, which temporary keys have.
    #[serde(with = "exposed::optional")]
    pub token: Option<SecretString>,
}

impl Keys {
    /// Returns the keys as the SDK's type.
    pub(crate) fn to_credentials(&self, expiry: Option<SystemTime>) -> Credentials {
        let token = self
            .token
            .as_ref()
            .map(|token| token.expose_secret().to_owned());
        let secret = self.secret_key.expose_secret();
        Credentials::new(&self.access_key, secret, token, expiry, "adit")
    }
}

/// A role to assume, with the parameters of STS's AssumeRole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AssumeRole {
    /// The ARN of the role.
    pub role_arn: String,
    /// The role session's name. The default is one name for the whole run.
    pub session_name: Option<String>,
    /// How long each set of credentials lasts.
    pub duration: Option<Duration>,
    /// The external id that the role's trust policy asks for.
    pub external_id: Option<String>,
    /// A JSON policy that narrows the role's permissions.
    pub policy: Option<String>,
    /// Managed policies that narrow the role's permissions.
    pub policy_arns: Vec<String>,
    /// The identity that CloudTrail records for this and any later role.
    pub source_identity: Option<String>,
    /// The role session's tags.
    pub tags: BTreeMap<String, String>,
    /// The tags that pass on to later roles in a chain.
    pub transitive_tag_keys: Vec<String>,
    /// The MFA device whose code the user is asked for.
    pub mfa_serial: Option<String>,
}

/// A role to assume with an OpenID Connect token, such as a CI job has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WebIdentity {
    /// The role to assume. The default is `AWS_ROLE_ARN`.
    pub role_arn: Option<String>,
    /// The role session's name. The default is `AWS_ROLE_SESSION_NAME`, or else one name for the run.
    pub session_name: Option<String>,
    /// How long each set of credentials lasts.
    pub duration: Option<Duration>,
    /// A JSON policy that narrows the role's permissions.
    pub policy: Option<String>,
    /// Managed policies that narrow the role's permissions.
    pub policy_arns: Vec<String>,
    /// The token itself, which wins over a file.
    #[serde(with = "exposed::optional")]
    pub token: Option<SecretString>,
    /// A file that is read at each renewal. The default is `AWS_WEB_IDENTITY_TOKEN_FILE`.
    pub token_file: Option<PathBuf>,
}

/// A function that is given an MFA device's serial number, and asks the user for its code. It may
/// block.
#[derive(Clone)]
pub struct MfaPrompt(pub Arc<PromptFn>);

type PromptFn = dyn Fn(&str) -> Result<String> + Send + Sync;

impl fmt::Debug for MfaPrompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MfaPrompt")
    }
}

/// The services that adit calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Service {
    Ec2,
    Ecs,
    Eks,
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
    /// Returns the service's name in the provider's `endpoints` block, and in signatures.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Ecs => "ecs",
            Self::Eks => "eks",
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
