//! Which source of credentials the environment and the profiles choose.
//!
//! [`cli`] and [`terraform`] each search in their own tool's order, and return a [`Plan`]. They call
//! nothing and run nothing, so no source is tried and then passed over: one that is set up and
//! fails is an error, and never a reason to sign as someone else.

mod cli;
mod date;
pub(crate) mod process;
pub(crate) mod sso;
mod terraform;

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result};
use aws_credential_types::Credentials;

use self::process::Process;
use self::sso::Sso;
use crate::profiles::{MAX_CHAIN, Profile, Profiles, Setting};
use crate::{AssumeRole, Dialect, WebIdentity};

/// A source of credentials, and the roles to assume with them.
pub(crate) struct Plan {
    pub source: Source,
    /// Words for the log and for errors, such as `profile "work"`.
    pub origin: String,
    /// In the order in which they are assumed.
    pub roles: Vec<AssumeRole>,
}

/// Where the first credentials come from.
pub(crate) enum Source {
    Keys(Credentials),
    WebIdentity(WebIdentity),
    Sso(Sso),
    /// The session of `aws login`.
    Login(String),
    Process(Process),
    Machine(Machine),
}

/// Which of this computer's own roles is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Machine {
    Container,
    Instance,
    Either,
}

impl Plan {
    /// Finds what the dialect's own tool would use.
    pub fn find(profiles: &Profiles, dialect: Dialect) -> Result<Self> {
        match dialect {
            Dialect::Cli => cli::plan(profiles),
            Dialect::Terraform => terraform::plan(profiles),
        }
    }

    /// Creates a plan with no roles.
    pub fn new(source: Source, origin: impl Into<String>) -> Self {
        Self {
            source,
            origin: origin.into(),
            roles: Vec::new(),
        }
    }

    fn of_profile(source: Source, profile: &Profile<'_>) -> Self {
        Self::new(source, format!("profile {:?}", profile.name))
    }

    fn of_machine(machine: Machine) -> Self {
        let origin = "the container's or instance's role";
        Self::new(Source::Machine(machine), origin)
    }

    /// Adds the profile's role, if it has one.
    fn then_assume(mut self, profile: &Profile<'_>) -> Self {
        let value = |name| profile.value(name).map(str::to_owned);
        let seconds = value("duration_seconds").and_then(|text| text.parse().ok());
        self.roles
            .extend(value("role_arn").map(|role_arn| AssumeRole {
                role_arn,
                session_name: value("role_session_name"),
                external_id: value("external_id"),
                mfa_serial: value("mfa_serial"),
                duration: seconds.map(Duration::from_secs),
                ..AssumeRole::default()
            }));
        self
    }
}

/// Refuses keys that were pasted badly, for which AWS would only answer that the signature is wrong.
pub(crate) fn check_keys(credentials: &Credentials) -> Result<()> {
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

fn keys(id: &str, secret: &str, token: Option<&str>) -> Credentials {
    Credentials::new(id, secret, token.map(str::to_owned), None, "adit")
}

/// Returns the keys in what one file says of a profile, if it has a key id. The first of
/// `token_names` that is there gives the session token.
fn keys_of(profile: &Profile<'_>, token_names: &[&str]) -> Result<Option<Source>> {
    let Some(id) = profile.setting("aws_access_key_id") else {
        return Ok(None);
    };
    let Some(secret) = profile.setting("aws_secret_access_key") else {
        let error = id.refuse("this key id has no aws_secret_access_key in the same section");
        return Err(error.without_hints().hint("Add the secret key below it."));
    };
    let token = token_names.iter().find_map(|name| profile.value(name));
    let keys = keys(id.value(), secret.value(), token);
    check_keys(&keys).map_err(|error| error.detail(format!("The keys are at {}.", id.place())))?;
    Ok(Some(Source::Keys(keys)))
}

/// Returns the plan for a `credential_source`, given the keys that the environment has.
fn named_source(
    setting: Setting<'_>,
    environment: impl FnOnce() -> Result<Option<Plan>>,
) -> Result<Plan> {
    match setting.value().to_ascii_lowercase().as_str() {
        "environment" => environment()?.ok_or_else(|| {
            let error = setting.refuse("it asks for the environment's keys, and there are none");
            let hint = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.";
            error.without_hints().hint(hint)
        }),
        "ecscontainer" => Ok(Plan::of_machine(Machine::Container)),
        "ec2instancemetadata" => Ok(Plan::of_machine(Machine::Instance)),
        _ => Err(setting
            .refuse("credential_source must be Environment, EcsContainer or Ec2InstanceMetadata")),
    }
}

/// The names of the profiles that `source_profile` has led through.
struct Trail(Vec<String>);

impl Trail {
    fn has(&self, profile: &Profile<'_>) -> bool {
        self.0.contains(&profile.name)
    }

    /// Notes the profile that `link` leads to, unless the chain has grown too long.
    fn add(&mut self, link: Setting<'_>, profile: &Profile<'_>) -> Result<()> {
        self.0.push(profile.name.clone());
        if self.0.len() > MAX_CHAIN {
            let why = format!("the chain of source_profile passes the limit of {MAX_CHAIN}");
            return Err(link.refuse(&why));
        }
        Ok(())
    }

    /// Returns the error for a link that leads back to an earlier profile.
    fn refuse_loop(&self, link: Setting<'_>) -> Error {
        let names = self.0.join(" -> ");
        let why = format!("the AWS profiles form a loop: {names} -> {}", link.value());
        refuse_link(link, &why)
    }
}

/// Returns the error for a link to a profile that has nothing to sign with.
fn refuse_empty_source(link: Setting<'_>) -> Error {
    refuse_link(
        link,
        &format!("profile {:?} has no credentials", link.value()),
    )
}

fn refuse_link(link: Setting<'_>, why: &str) -> Error {
    let hint = "Point source_profile at a profile that has credentials of its own.";
    link.refuse(why).without_hints().hint(hint)
}

/// Returns the plan that exchanges a token for a role, or an error if there is no role.
fn web_identity(
    token_file: String,
    role_arn: Option<String>,
    session_name: Option<String>,
) -> Result<Plan> {
    if role_arn.is_none() {
        let summary = format!("the web identity token {token_file} has no role");
        return Err(Error::new(ErrorKind::Credentials, summary)
            .hint("Set AWS_ROLE_ARN, or role_arn in the profile."));
    }
    let identity = WebIdentity {
        role_arn,
        session_name,
        token_file: Some(token_file.into()),
        ..WebIdentity::default()
    };
    Ok(Plan::new(Source::WebIdentity(identity), "a web identity"))
}
