//! Everything that adit's AWS calls have in common: credentials, region, endpoints, the path through
//! proxies and TLS, and AWS's errors turned into causes.
//!
//! Start at [`Options`] and [`Aws`]. This crate knows nothing of any one feature, and holds no
//! client but STS's. It is internal to adit and offers no stable interface.

mod call_log;
mod credentials;
mod ec2;
mod endpoint;
mod explain;
mod files;
mod handover;
mod http_client;
mod network;
mod options;
mod profiles;
mod proxy;
mod resolver;
mod roles;
pub mod roots;
mod signing;
mod sources;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Result};
use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{AppName, BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
pub use aws_types::SdkConfig;

use crate::credentials::CachedCredentials;
pub use crate::explain::{explain, is_about_network, is_expired, is_throttling, never_sent};
pub use crate::handover::Handover;
use crate::http_client::Pooling;
pub use crate::network::{Network, Stream};
pub use crate::options::{AssumeRole, Dialect, Keys, MfaPrompt, Options, Service, WebIdentity};
use crate::profiles::Profiles;
use crate::proxy::Proxies;
use crate::resolver::Resolver;

/// The time that one attempt of a call from [`Aws::config`] may take.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// The time that such a call may take with all its retries. It outlasts six attempts to connect,
/// because their error names the host and the proxy, and this limit's does not.
const CALL_TIMEOUT: Duration = Duration::from_secs(70);

/// A region, credentials that renew themselves, and the way to reach AWS. Clones share them.
#[derive(Clone, Debug)]
pub struct Aws {
    endpoints: Endpoints,
    credentials: CachedCredentials,
    network: Network,
    region: Region,
}

impl Aws {
    /// Finds the region and the credentials, so that a lack of either is reported before any work.
    pub async fn load(options: Options) -> Result<Self> {
        let session_name = resolver::default_session_name();
        Box::pin(Self::load_with(options, session_name, None)).await
    }

    /// Loads with a role session name and, after a handover, the credentials to start with.
    async fn load_with(
        mut options: Options,
        session_name: String,
        initial: Option<Credentials>,
    ) -> Result<Self> {
        // The SDK has no client for this service, and so does not read its variable.
        if let Some(url) = files::variable("AWS_ENDPOINT_URL_SSMMESSAGES") {
            options.endpoints.entry(Service::SsmMessages).or_insert(url);
        }
        options.validate()?;
        let profiles = Profiles::load(&options)?;
        let ca_bundle = options.ca_bundle.clone().or_else(|| profiles.ca_bundle());
        let network = Network::new(Proxies::new(&options), ca_bundle.as_deref());

        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .no_credentials()
            .identity_cache(IdentityCache::no_cache())
            .http_client(http_client::new(&network, Pooling::On))
            .profile_files(profiles.for_sdk()?)
            .profile_name("default")
            .retry_config(profiles.retries())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .timeout_config(
                TimeoutConfig::builder()
                    .operation_attempt_timeout(ATTEMPT_TIMEOUT)
                    .operation_timeout(CALL_TIMEOUT)
                    .build(),
            );
        if let Ok(name) = AppName::new(concat!("adit-", env!("CARGO_PKG_VERSION"))) {
            loader = loader.app_name(name);
        }
        if let Some(region) = options.region.clone().or_else(|| profiles.region()) {
            loader = loader.region(Region::new(region));
        }
        if options.use_fips {
            loader = loader.use_fips(true);
        }
        let base = Box::pin(loader.load()).await;
        let region = base.region().filter(|region| !region.as_ref().is_empty());
        if region.is_none() && !profiles.selected().exists() {
            // A mistyped profile is the likelier cause.
            profiles.require_selected()?;
        }
        let region = region.cloned().ok_or_else(|| {
            Error::new(ErrorKind::Credentials, "no AWS region is set")
                .with_cause(Cause::Region)
                .hint(
                    "Set AWS_REGION, give --region (or `region` in the provider block), or add a \
                     region to the profile.",
                )
        })?;
        options::check_region(region.as_ref()).map_err(|error| {
            error.with_kind(ErrorKind::Credentials).detail(format!(
                "It comes from AWS_REGION, AWS_DEFAULT_REGION or profile {:?}.",
                profiles.selected().name
            ))
        })?;

        let endpoints = Endpoints {
            base,
            overrides: Arc::new(options.endpoints.clone()),
        };
        let resolver = Resolver {
            options,
            base: endpoints.base.clone(),
            sts: endpoints.config(Service::Sts),
            session_name,
        };
        let aws = Self {
            credentials: CachedCredentials::new(resolver, initial),
            endpoints,
            network,
            region,
        };
        if !aws.options().credentials_optional {
            aws.credentials.current().await?;
        }
        aws.check_account().await?;
        Ok(aws)
    }

    /// Returns the name of the region, such as `eu-west-1`.
    pub fn region(&self) -> &str {
        self.region.as_ref()
    }

    /// Returns the same credentials and endpoints for calls to another region.
    pub fn in_region(&self, region: &str) -> Result<Self> {
        options::check_region(region)?;
        let mut aws = self.clone();
        aws.region = Region::new(region.to_owned());
        let base = aws.endpoints.base.into_builder();
        aws.endpoints.base = base.region(aws.region.clone()).build();
        Ok(aws)
    }

    /// Returns the network that API calls use, so that a websocket can take the same path.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Returns the configuration for a client whose calls are safe to repeat. The SDK retries them,
    /// within a time limit.
    pub fn config(&self, service: Service) -> SdkConfig {
        self.endpoints
            .config(service)
            .into_builder()
            .credentials_provider(SharedCredentialsProvider::new(self.credentials.clone()))
            .build()
    }

    /// Returns the configuration for a client whose calls must not be repeated.
    ///
    /// It has no retries, and no time limit but the one on connecting, so the caller must set its
    /// own. Each call has a fresh connection, since a pooled one that the peer has just closed would
    /// turn a call that never arrived into an unknown one.
    pub fn config_without_retries(&self, service: Service) -> SdkConfig {
        self.config(service)
            .into_builder()
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .http_client(http_client::new(&self.network, Pooling::Off))
            .build()
    }

    /// Returns the endpoint that [`Options::endpoints`] gives for a service.
    pub fn endpoint_override(&self, service: Service) -> Option<&str> {
        self.endpoints.overrides.get(&service).map(String::as_str)
    }

    /// Makes the next call look for credentials again. Call it when [`is_expired`] is true: keys in
    /// a file carry no expiry date, and another tool may have replaced them.
    pub async fn forget_credentials(&self) {
        self.credentials.forget().await;
    }

    /// Asks STS who the caller is.
    pub async fn identity(&self) -> Result<Identity> {
        let reply = aws_sdk_sts::Client::new(&self.config(Service::Sts))
            .get_caller_identity()
            .send()
            .await
            .map_err(|error| explain("sts:GetCallerIdentity", &error))?;
        Ok(Identity {
            account: reply.account.unwrap_or_default(),
            arn: reply.arn.unwrap_or_default(),
        })
    }

    fn options(&self) -> &Options {
        &self.credentials.resolver().options
    }

    async fn check_account(&self) -> Result<()> {
        let allowed = &self.options().allowed_account_ids;
        let forbidden = &self.options().forbidden_account_ids;
        if allowed.is_empty() && forbidden.is_empty() {
            return Ok(());
        }
        let Identity { account, arn } = self.identity().await?;
        let (fault, instead) = if forbidden.contains(&account) {
            ("is in forbidden_account_ids", "another account".to_owned())
        } else if !allowed.is_empty() && !allowed.contains(&account) {
            ("is not in allowed_account_ids", allowed.join(" or "))
        } else {
            return Ok(());
        };
        let summary = format!("AWS account {account} {fault}");
        Err(Error::new(ErrorKind::Credentials, summary)
            .detail(format!("The credentials belong to {arn}."))
            .hint(format!("Use credentials for {instead}.")))
    }
}

/// The caller, as STS reports it.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The twelve digits of the account.
    pub account: String,
    /// The ARN of the user or the role session.
    pub arn: String,
}

/// The SDK's configuration without credentials, and the user's own endpoints for some services.
#[derive(Clone, Debug)]
struct Endpoints {
    base: SdkConfig,
    overrides: Arc<BTreeMap<Service, String>>,
}

impl Endpoints {
    fn config(&self, service: Service) -> SdkConfig {
        let Some(url) = self.overrides.get(&service) else {
            return self.base.clone();
        };
        let mut builder = self.base.to_builder().endpoint_url(url);
        // The SDK lets the environment win unless the endpoint is marked as the program's own, and
        // refuses a named endpoint together with these two switches.
        builder.insert_origin("endpoint_url", aws_types::origin::Origin::shared_config());
        builder.use_fips(false).use_dual_stack(false).build()
    }
}
