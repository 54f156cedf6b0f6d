//! A role through IAM Identity Center, with the token that `aws sso login` has cached.

use std::path::Path;
use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, Result, chain};
use aws_config::Region;
use aws_config::sso::SsoTokenProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::token::ProvideToken;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_types::SdkConfig;
use serde_json::Value;

use super::date;
use crate::profiles::{Profile, Profiles, SectionKind};
use crate::{explain, files, is_about_network};

/// A token with less than this left is handed to the SDK, which refreshes it from then on.
const REFRESH_MARGIN: Duration = Duration::from_mins(5);

/// The SSO settings of a profile.
pub(crate) struct Sso {
    profile: String,
    /// Profiles from before SSO sessions have none, and their token cannot be refreshed.
    session: Option<String>,
    start_url: String,
    region: Region,
    account_id: String,
    role_name: String,
}

impl Sso {
    /// Collects the settings from the profile and its SSO session, which must agree.
    pub(super) fn of(profiles: &Profiles, profile: &Profile<'_>) -> Result<Self> {
        let session = profile.setting("sso_session");
        let session = session.map(|link| profiles.follow(link, SectionKind::SsoSession));
        let session = session.transpose()?;
        let value = |name: &str| {
            let shared = session.as_ref().and_then(|session| session.value(name));
            match (profile.setting(name), shared) {
                (Some(own), Some(shared)) if own.value() != shared => {
                    Err(own.refuse(&format!("the sso-session has another {name}")))
                }
                (Some(own), _) => Ok(own.value().to_owned()),
                (None, Some(shared)) => Ok(shared.to_owned()),
                (None, None) => {
                    let error = profile.refuse(&format!("this SSO profile has no {name}"));
                    let name = &profile.name;
                    Err(error.hint(format!("Run `aws configure sso --profile {name}`.")))
                }
            }
        };
        Ok(Self {
            profile: profile.name.clone(),
            start_url: value("sso_start_url")?,
            region: Region::new(value("sso_region")?),
            account_id: value("sso_account_id")?,
            role_name: value("sso_role_name")?,
            session: session.map(|session| session.name),
        })
    }

    /// Exchanges the cached token for the role's credentials. `base` has no credentials.
    pub async fn credentials(&self, base: &SdkConfig) -> Result<Credentials> {
        let config = base.to_builder().region(self.region.clone()).build();
        let token = self.token(&config).await;
        let reply = aws_sdk_sso::Client::new(&config)
            .get_role_credentials()
            .account_id(&self.account_id)
            .role_name(&self.role_name)
            .access_token(token.map_err(|why| self.logged_out(&why))?)
            .send()
            .await
            .map_err(|failure| {
                let error = explain("sso:GetRoleCredentials", &failure);
                let refusal = failure.as_service_error();
                if refusal.is_some_and(|refusal| refusal.is_unauthorized_exception()) {
                    return self.logged_out(&error);
                }
                let error = error.context(format!("cannot use profile {:?}", self.profile));
                match error.kind() {
                    _ if is_about_network(&error) => error,
                    _ => error.with_kind(ErrorKind::Credentials).hint(format!(
                        "Check that you have the role {} in account {}.",
                        self.role_name, self.account_id
                    )),
                }
            })?;
        let credentials = reply.role_credentials.and_then(|issued| {
            let expiry = Duration::from_millis(issued.expiration.try_into().ok()?);
            Some(Credentials::new(
                issued.access_key_id?,
                issued.secret_access_key?,
                issued.session_token,
                SystemTime::UNIX_EPOCH.checked_add(expiry),
                "sso",
            ))
        });
        credentials.ok_or_else(|| Error::new(ErrorKind::Credentials, "SSO returned no credentials"))
    }

    /// Returns a token that has not expired. The cache is read here, since the SDK refuses dates
    /// that the aws CLI has written.
    async fn token(&self, config: &SdkConfig) -> Result<String> {
        let (token, expiry) = self.cached_token()?;
        let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let mut why = Error::failed("the cached token has expired");
        if let Some(session) = self.session.as_ref().filter(|_| left < REFRESH_MARGIN) {
            let provider = SsoTokenProvider::builder()
                .configure(config)
                .region(self.region.clone())
                .session_name(session)
                .start_url(&self.start_url);
            match provider.build().await.provide_token().await {
                Ok(fresh) => return Ok(fresh.token().to_owned()),
                Err(error) => why = why.detail(chain(&error)),
            }
        }
        if left.is_zero() { Err(why) } else { Ok(token) }
    }

    fn cached_token(&self) -> Result<(String, SystemTime)> {
        let key = self.session.as_ref().unwrap_or(&self.start_url);
        let name = hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()));
        let path = files::expand(Path::new(&format!("~/.aws/sso/cache/{name}.json")));
        let refuse = |why: &str| Error::failed(format!("{} {why}", path.display()));
        let text = files::read_text(&path, "the SSO token")?;
        let text = text.ok_or_else(|| refuse("does not exist"))?;
        let cached: Value = serde_json::from_str(&text).unwrap_or_default();
        let token = cached["accessToken"].as_str().map(str::to_owned);
        let expiry = cached["expiresAt"].as_str().and_then(date::parse);
        token
            .zip(expiry)
            .ok_or_else(|| refuse("does not hold a token and its expiry date"))
    }

    fn logged_out(&self, why: &Error) -> Error {
        let profile = &self.profile;
        let summary = format!("the AWS SSO login of profile {profile:?} is missing or has expired");
        let quoted = shlex::try_quote(profile).unwrap_or_default();
        Error::new(ErrorKind::Credentials, summary)
            .detail(why.one_line())
            .hint(format!("Run `aws sso login --profile {quoted}`."))
    }
}
