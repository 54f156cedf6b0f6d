//! Getting credentials from the source that the options, the environment or the profiles choose.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, Result, chain, duration};
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::login::LoginCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_types::SdkConfig;

use crate::files::variable;
use crate::profiles::{Choice, Profiles};
use crate::sources::{Machine, Plan, Source, check_keys};
use crate::{Options, roles};

/// The time for one of the SDK's own providers, which have no limit on a reply's body.
const PROVIDER_TIMEOUT: Duration = Duration::from_mins(1);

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
    /// The configuration for calls to SSO, without credentials.
    pub base: SdkConfig,
    /// The same for calls to STS, whose endpoint the options may replace.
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
    /// Gets the first credentials, and assumes each role with those of the one before.
    pub(crate) async fn resolve(&self) -> Result<Resolved> {
        // The files are read anew each time, since another tool may have renewed the keys in them.
        let profiles = Profiles::load(&self.options)?;
        let plan = self.plan(&profiles)?;
        let mut credentials = Box::pin(self.fetch(&plan, &profiles)).await?;
        check_keys(&credentials)?;
        let prompt = self.options.mfa_prompt.as_ref();
        let mut sources = vec![plan.origin];
        for role in plan.roles.iter().chain(&self.options.assume_roles) {
            credentials =
                roles::assume(&self.sts, credentials, role, &self.session_name, prompt).await?;
            sources.push(role.role_arn.clone());
        }
        Ok(Resolved {
            credentials,
            source: sources.join(", then "),
        })
    }

    fn plan(&self, profiles: &Profiles) -> Result<Plan> {
        if let Some(identity) = &self.options.web_identity {
            let mut identity = identity.clone();
            identity.role_arn = identity.role_arn.or_else(|| variable("AWS_ROLE_ARN"));
            identity.session_name = identity
                .session_name
                .or_else(|| variable("AWS_ROLE_SESSION_NAME"));
            return Ok(Plan::new(Source::WebIdentity(identity), "a web identity"));
        }
        if let Some(keys) = &self.options.keys {
            let source = Source::Keys(keys.to_credentials(None));
            return Ok(Plan::new(source, "the keys that were given"));
        }
        Plan::find(profiles, self.options.dialect)
    }

    async fn fetch(&self, plan: &Plan, profiles: &Profiles) -> Result<Credentials> {
        let failed = |error: &CredentialsError| {
            let summary = format!("cannot get AWS credentials from {}", plan.origin);
            Error::new(ErrorKind::Credentials, summary).detail(chain(error))
        };
        match &plan.source {
            Source::Keys(keys) => Ok(keys.clone()),
            Source::WebIdentity(identity) => {
                roles::assume_with_web_identity(&self.sts, identity, &self.session_name).await
            }
            Source::Sso(sso) => sso.credentials(&self.base).await,
            Source::Process(process) => process.credentials().await,
            Source::Login(session) => {
                let login = LoginCredentialsProvider::builder(session);
                let login = login.configure(&self.provider_config()).build();
                let outcome = ask(&login).await;
                outcome.map_err(|error| failed(&error).hint("Run `aws login` for that profile."))
            }
            Source::Machine(machine) => match self.ask_machine(*machine).await {
                Ok(credentials) => Ok(credentials),
                Err(CredentialsError::CredentialsNotLoaded(_)) if plan.roles.is_empty() => {
                    Err(nothing_found(profiles))
                }
                Err(error) => Err(failed(&error).hint(
                    "Check that this container or instance has a role, or choose another profile.",
                )),
            },
        }
    }

    async fn ask_machine(&self, machine: Machine) -> Result<Credentials, CredentialsError> {
        let config = self.provider_config();
        let container = EcsCredentialsProvider::builder().configure(&config).build();
        let instance = ImdsCredentialsProvider::builder()
            .configure(&config)
            .build();
        match machine {
            Machine::Container => ask(&container).await,
            Machine::Instance => ask(&instance).await,
            Machine::Either => {
                let either = CredentialsProviderChain::first_try("EcsContainer", container)
                    .or_else("Ec2InstanceMetadata", instance);
                ask(&either).await
            }
        }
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

/// Asks one of the SDK's providers, within a time limit.
async fn ask(provider: &impl ProvideCredentials) -> Result<Credentials, CredentialsError> {
    let outcome = tokio::time::timeout(PROVIDER_TIMEOUT, provider.provide_credentials()).await;
    outcome.unwrap_or_else(|_| {
        let limit = duration::format(PROVIDER_TIMEOUT);
        Err(CredentialsError::provider_error(format!(
            "no answer in {limit}"
        )))
    })
}

fn nothing_found(profiles: &Profiles) -> Error {
    let profile = profiles.selected().name;
    let error = Error::new(ErrorKind::Credentials, "no AWS credentials were found");
    let error = if profiles.chosen_by == Choice::Option {
        error
            .detail(format!(
                "Looked in profile {profile:?}, and for a container's or instance's role. Naming \
                 a profile sets the environment's keys aside."
            ))
            .hint("Give that profile credentials, or choose it with AWS_PROFILE instead.")
    } else {
        error
            .detail(format!(
                "Looked in the environment, in profile {profile:?}, and for a container's or \
                 instance's role."
            ))
            .hint(
                "Choose a profile with AWS_PROFILE, or set AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY.",
            )
    };
    error.detail(profiles.near_misses(&profile))
}
