//! Finding credentials, and keeping them until they are about to expire.

use std::env;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, ExposeSecret, Result, chain, duration};
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider};
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_types::SdkConfig;
use tokio::sync::Mutex;

use crate::profiles::Profiles;
use crate::{AssumeRole, Options, WebIdentity, roles};

const REFRESH_MARGIN: Duration = Duration::from_mins(2);
/// Long enough for a `credential_process` that sends its user to a browser.
const SEARCH_TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Clone, Debug)]
pub(crate) struct CachedCredentials(Arc<Source>);

#[derive(Debug)]
struct Source {
    options: Options,
    sts: SdkConfig,
    cached: Mutex<Option<Credentials>>,
}

impl CachedCredentials {
    pub(crate) fn new(options: Options, sts: SdkConfig, known: Option<Credentials>) -> Self {
        let cached = Mutex::new(known);
        Self(Arc::new(Source {
            options,
            sts,
            cached,
        }))
    }

    pub(crate) async fn current(&self) -> Result<Credentials> {
        let last = |credentials: &Credentials, margin: Duration| {
            let until = SystemTime::now() + margin;
            credentials.expiry().is_none_or(|expiry| expiry > until)
        };
        let mut cached = self.0.cached.lock().await;
        if let Some(credentials) = cached.as_ref().filter(|held| last(held, REFRESH_MARGIN)) {
            return Ok(credentials.clone());
        }
        match Box::pin(self.0.resolve()).await {
            Ok(credentials) => Ok(cached.insert(credentials).clone()),
            Err(error) => cached
                .clone()
                .filter(|held| last(held, Duration::ZERO))
                .ok_or(error),
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(crate) async fn forget(&self) {
        *self.0.cached.lock().await = None;
    }
}

impl ProvideCredentials for CachedCredentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.current()
                .await
                .map_err(CredentialsError::provider_error)
        })
    }
}

impl Source {
    async fn resolve(&self) -> Result<Credentials> {
        let options = &self.options;
        let mut credentials = if let Some(identity) = &options.web_identity {
            roles::assume_with_web_identity(&self.sts, identity).await?
        } else if let Some(keys) = &options.keys {
            let token = keys
                .token
                .as_ref()
                .map(|token| token.expose_secret().to_owned());
            let secret = keys.secret_key.expose_secret();
            Credentials::new(&keys.access_key, secret, token, None, "arguments")
        } else {
            self.standard_chain().await?
        };
        check_keys(&credentials)?;
        for role in &options.assume_roles {
            credentials = self.assume(credentials, role).await?;
        }
        Ok(credentials)
    }

    async fn standard_chain(&self) -> Result<Credentials> {
        // The files are read anew each time, since another tool may have renewed the keys in them.
        let profiles = Profiles::load(&self.options).await?;
        let is_set = |variable| env::var_os(variable).is_some_and(|value| !value.is_empty());
        let profile_decides = self.options.profile.is_some() || !is_set("AWS_ACCESS_KEY_ID");
        if profile_decides {
            let has_token = self.options.profile.is_none()
                && is_set("AWS_WEB_IDENTITY_TOKEN_FILE")
                && is_set("AWS_ROLE_ARN");
            match profiles.named(profiles.selected()) {
                Err(error) if is_set("AWS_PROFILE") => return Err(error),
                // As for the aws CLI, only a profile's own role comes before a CI job's token.
                found
                    if has_token
                        && !found
                            .as_ref()
                            .is_ok_and(|profile| profile.get("role_arn").is_some()) =>
                {
                    return roles::assume_with_web_identity(&self.sts, &WebIdentity::default())
                        .await;
                }
                Ok(profile) if has_credentials(profile) => {
                    return self.profile_chain(&profiles, profile).await;
                }
                _ => {}
            }
        }
        let chain = DefaultCredentialsChain::builder()
            .configure(self.provider_config())
            .region(self.sts.region().cloned())
            .build()
            .await;
        search(&chain, &profiles, profiles.selected()).await
    }

    /// Follows `source_profile` here, because the SDK's own walk ignores `mfa_serial`.
    async fn profile_chain(&self, profiles: &Profiles, first: &Profile) -> Result<Credentials> {
        let mut visited = vec![first.name()];
        let mut roles = Vec::new();
        let mut profile = first;
        let mut credentials = loop {
            // The keys of a source profile are used as they are, even if it names a role too.
            if let Some(keys) = keys_of(profile).filter(|_| !roles.is_empty()) {
                break keys;
            }
            let (Some(role), Some(source)) = (role_of(profile), profile.get("source_profile"))
            else {
                let provider = ProfileFileCredentialsProvider::builder()
                    .configure(&self.provider_config())
                    .profile_files(profiles.files())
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
        check_keys(&credentials)?;
        for role in roles.iter().rev() {
            credentials = self.assume(credentials, role).await?;
        }
        Ok(credentials)
    }

    async fn assume(&self, credentials: Credentials, role: &AssumeRole) -> Result<Credentials> {
        roles::assume(
            &self.sts,
            credentials,
            role,
            self.options.mfa_prompt.as_ref(),
        )
        .await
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

/// AWS would only answer that the signature is wrong.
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

async fn search(
    provider: &impl ProvideCredentials,
    profiles: &Profiles,
    profile: &str,
) -> Result<Credentials> {
    let uses_sso = profiles
        .named(profile)
        .is_ok_and(|profile| profile.get("sso_account_id").is_some());
    let refuse = |summary: String| Error::new(ErrorKind::Credentials, summary);
    match tokio::time::timeout(SEARCH_TIMEOUT, provider.provide_credentials()).await {
        Ok(Ok(credentials)) => Ok(credentials),
        Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => {
            Err(refuse("no AWS credentials were found".into())
                .detail(format!(
                    "Looked in the environment, in profile {profile:?}, and for a container's or \
                     instance's role."
                ))
                .hint(
                    "Choose a profile with AWS_PROFILE, or set AWS_ACCESS_KEY_ID and \
                     AWS_SECRET_ACCESS_KEY.",
                ))
        }
        Ok(Err(error)) => {
            let cause = chain(&error);
            Err(if uses_sso {
                refuse(format!(
                    "the AWS SSO login of profile {profile:?} is missing or has expired"
                ))
                .detail(cause)
                .hint(format!("Run `aws sso login --profile {profile}`."))
            } else {
                refuse(format!(
                    "cannot get AWS credentials from profile {profile:?}"
                ))
                .detail(cause)
                .hint(format!(
                    "Try `aws sts get-caller-identity --profile {profile}`."
                ))
            })
        }
        Err(_) => Err(refuse(format!(
            "profile {profile:?} gave no AWS credentials within {}",
            duration::format(SEARCH_TIMEOUT)
        ))
        .hint("If it has a credential_process, check that this is not waiting for input.")),
    }
}
