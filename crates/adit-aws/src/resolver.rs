//! Finding credentials: in the options, the environment, the profiles, or the machine's own role.

use std::env;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, Result, chain, duration};
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider};
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_types::SdkConfig;

use crate::profiles::Profiles;
use crate::{AssumeRole, Options, WebIdentity, roles};

/// Long enough for a `credential_process` that sends its user to a browser.
const SEARCH_TIMEOUT: Duration = Duration::from_mins(3);

/// Returns the role session name of this process, for roles to which the user gave none.
pub(crate) fn default_session_name() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        format!("adit-{}", now.as_secs())
    });
    NAME.clone()
}

/// Finds credentials, from the start each time. It keeps none.
#[derive(Debug)]
pub(crate) struct Resolver {
    pub options: Options,
    /// The configuration for calls to STS, without credentials.
    pub sts: SdkConfig,
    /// The name for every role session to which the user gave none. It must stay the same across
    /// renewals, because IAM tells a role's own Session Manager sessions by it.
    pub session_name: String,
}

/// Credentials, and where they came from.
pub(crate) struct Resolved {
    pub credentials: Credentials,
    /// Words for the log.
    pub source: String,
}

impl Resolver {
    /// Finds the first credentials, and assumes the options' roles with them in order.
    pub(crate) async fn resolve(&self) -> Result<Resolved> {
        let options = &self.options;
        let first = if let Some(identity) = &options.web_identity {
            self.web_identity(identity).await?
        } else if let Some(keys) = &options.keys {
            Resolved {
                credentials: keys.to_credentials(None),
                source: "the keys that were given".to_owned(),
            }
        } else {
            self.standard_chain().await?
        };
        self.assume_roles(first, &options.assume_roles).await
    }

    /// Searches in the aws CLI's order. The SDK's own chain is not used, because it makes up a new
    /// session name each time and falls back on profiles other than the selected one.
    async fn standard_chain(&self) -> Result<Resolved> {
        // The files are read anew each time, since another tool may have renewed the keys in them.
        let profiles = Profiles::load(&self.options).await?;
        let is_profile_named = self.options.profile.is_some();
        let has_token = is_set("AWS_WEB_IDENTITY_TOKEN_FILE") && is_set("AWS_ROLE_ARN");
        let from_environment = EnvironmentVariableCredentialsProvider::new()
            .provide_credentials()
            .await
            .ok()
            .map(|credentials| Resolved {
                credentials,
                source: "the environment".to_owned(),
            });

        if is_profile_named || from_environment.is_none() {
            match profiles.named(profiles.selected()) {
                Ok(profile) => {
                    // Unless the profile was named, only a role of its own comes before a CI job's token.
                    let token_wins =
                        has_token && !is_profile_named && profile.get("role_arn").is_none();
                    if has_credentials(profile) && !token_wins {
                        return self.profile_chain(&profiles, profile).await;
                    }
                }
                Err(error) if is_set("AWS_PROFILE") => return Err(error),
                Err(_) => {}
            }
        }
        if let Some(resolved) = from_environment {
            return Ok(resolved);
        }
        if has_token {
            return self.web_identity(&WebIdentity::default()).await;
        }
        let config = self.provider_config();
        let container = EcsCredentialsProvider::builder().configure(&config).build();
        let instance = ImdsCredentialsProvider::builder()
            .configure(&config)
            .build();
        let machine = CredentialsProviderChain::first_try("EcsContainer", container)
            .or_else("Ec2InstanceMetadata", instance);
        Ok(Resolved {
            credentials: search(&machine, &profiles, profiles.selected()).await?,
            source: "the container's or instance's role".to_owned(),
        })
    }

    /// Gets a profile's credentials. It follows `source_profile` itself, because the SDK's own walk
    /// ignores `mfa_serial`.
    async fn profile_chain(&self, profiles: &Profiles, first: &Profile) -> Result<Resolved> {
        let mut visited = vec![first.name()];
        let mut roles = Vec::new();
        let mut profile = first;
        let credentials = loop {
            // The keys of a source profile are used as they are, even if it names a role too.
            if !roles.is_empty()
                && let Some(keys) = keys_of(profile)
            {
                break keys;
            }
            let Some((role, source)) = role_of(profile).zip(profile.get("source_profile")) else {
                let provider = ProfileFileCredentialsProvider::builder()
                    .configure(&self.provider_config())
                    .profile_files(profiles.files_with_session_name(profile, &self.session_name))
                    .profile_name(profile.name())
                    .build();
                break search(&provider, profiles, profile.name()).await?;
            };
            roles.push(role);
            profile = profiles.named(source)?;
            let is_loop = visited.contains(&source) && keys_of(profile).is_none();
            visited.push(source);
            if is_loop {
                let summary = format!("the AWS profiles form a loop: {}", visited.join(" -> "));
                return Err(Error::new(ErrorKind::Credentials, summary)
                    .hint("Point source_profile at a profile that has credentials of its own."));
            }
        };
        roles.reverse();
        let resolved = Resolved {
            credentials,
            source: format!("profile {}", profile.name()),
        };
        self.assume_roles(resolved, &roles).await
    }

    async fn web_identity(&self, identity: &WebIdentity) -> Result<Resolved> {
        let credentials =
            roles::assume_with_web_identity(&self.sts, identity, &self.session_name).await?;
        Ok(Resolved {
            credentials,
            source: "a web identity".to_owned(),
        })
    }

    /// Checks the keys, then assumes each role with the credentials of the one before.
    async fn assume_roles(&self, first: Resolved, roles: &[AssumeRole]) -> Result<Resolved> {
        check_keys(&first.credentials)?;
        let prompt = self.options.mfa_prompt.as_ref();
        let mut credentials = first.credentials;
        let mut sources = vec![first.source];
        for role in roles {
            credentials =
                roles::assume(&self.sts, credentials, role, &self.session_name, prompt).await?;
            sources.push(role.role_arn.clone());
        }
        Ok(Resolved {
            credentials,
            source: sources.join(", then "),
        })
    }

    fn provider_config(&self) -> ProviderConfig {
        let config = ProviderConfig::without_region()
            .with_behavior_version(self.sts.behavior_version())
            .with_region(self.sts.region().cloned())
            .with_use_fips(self.sts.use_fips())
            .with_use_dual_stack(self.sts.use_dual_stack());
        match self.sts.http_client() {
            Some(client) => config.with_http_client(client),
            None => config,
        }
    }
}

/// Refuses keys that were pasted badly, for which AWS would only answer that the signature is wrong.
fn check_keys(credentials: &Credentials) -> Result<()> {
    let token = credentials
        .session_token()
        .filter(|token| !token.is_empty());
    for (name, value) in [
        ("access key id", Some(credentials.access_key_id())),
        ("secret access key", Some(credentials.secret_access_key())),
        ("session token", token),
    ] {
        let fault = match value {
            Some("") => "is empty",
            Some(value) if value.starts_with(['"', '\'']) => "has quotes around it",
            Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => {
                "holds a space, a line ending or a character that is not ASCII"
            }
            _ => continue,
        };
        return Err(
            Error::new(ErrorKind::Credentials, format!("the AWS {name} {fault}")).hint(
                "Correct it where it is set: the environment, the profile or the provider block.",
            ),
        );
    }
    Ok(())
}

fn has_credentials(profile: &Profile) -> bool {
    [
        "aws_access_key_id",
        "role_arn",
        "credential_process",
        "sso_session",
        "sso_start_url",
        "login_session",
    ]
    .iter()
    .any(|key| profile.get(key).is_some())
}

fn keys_of(profile: &Profile) -> Option<Credentials> {
    Some(Credentials::new(
        profile.get("aws_access_key_id")?,
        profile.get("aws_secret_access_key")?,
        profile.get("aws_session_token").map(str::to_owned),
        None,
        "profile",
    ))
}

fn role_of(profile: &Profile) -> Option<AssumeRole> {
    let setting = |key| profile.get(key).map(str::to_owned);
    let seconds = profile
        .get("duration_seconds")
        .and_then(|text| text.parse().ok());
    Some(AssumeRole {
        role_arn: setting("role_arn")?,
        session_name: setting("role_session_name"),
        external_id: setting("external_id"),
        mfa_serial: setting("mfa_serial"),
        duration: seconds.map(Duration::from_secs),
        ..AssumeRole::default()
    })
}

/// Asks one of the SDK's providers, and explains a failure in terms of `profile`.
async fn search(
    provider: &impl ProvideCredentials,
    profiles: &Profiles,
    profile: &str,
) -> Result<Credentials> {
    let credentials_error = |summary: String| Error::new(ErrorKind::Credentials, summary);
    let Ok(outcome) = tokio::time::timeout(SEARCH_TIMEOUT, provider.provide_credentials()).await
    else {
        return Err(credentials_error(format!(
            "profile {profile:?} gave no AWS credentials within {}",
            duration::format(SEARCH_TIMEOUT)
        ))
        .hint("If it has a credential_process, check that this is not waiting for input."));
    };
    let uses_sso = profiles
        .named(profile)
        .is_ok_and(|profile| profile.get("sso_account_id").is_some());
    outcome.map_err(|error| match error {
        CredentialsError::CredentialsNotLoaded(_) => {
            credentials_error("no AWS credentials were found".into())
                .detail(format!(
                    "Looked in the environment, in profile {profile:?}, and for a container's or \
                     instance's role."
                ))
                .hint(
                    "Choose a profile with AWS_PROFILE, or set AWS_ACCESS_KEY_ID and \
                     AWS_SECRET_ACCESS_KEY.",
                )
        }
        _ if uses_sso => credentials_error(format!(
            "the AWS SSO login of profile {profile:?} is missing or has expired"
        ))
        .detail(chain(&error))
        .hint(format!("Run `aws sso login --profile {profile}`.")),
        _ => credentials_error(format!(
            "cannot get AWS credentials from profile {profile:?}"
        ))
        .detail(chain(&error))
        .hint(format!(
            "Try `aws sts get-caller-identity --profile {profile}`."
        )),
    })
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}
