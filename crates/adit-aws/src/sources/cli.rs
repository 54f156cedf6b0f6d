//! The order in which the aws CLI looks for credentials.

use std::env;
use std::path::{Path, PathBuf};

use adit_core::{Error, ErrorKind, Result};

use super::process::Process;
use super::sso::Sso;
use super::{
    Machine, Plan, Source, Trail, keys, keys_of, named_source, refuse_empty_source, web_identity,
};
use crate::Dialect;
use crate::files::{self, variable};
use crate::profiles::{Choice, File, FileKind, Profile, Profiles, SectionKind};

/// The older name comes first, as it does for the CLI.
const TOKEN_NAMES: [&str; 2] = ["aws_security_token", "aws_session_token"];

/// Whether the environment's web identity variables may complete or replace a profile's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variables {
    Use,
    Ignore,
}

/// Returns the first source that is set up.
pub(super) fn plan(profiles: &Profiles) -> Result<Plan> {
    let variables = match profiles.chosen_by {
        Choice::Option => Variables::Ignore,
        _ => Variables::Use,
    };
    if variables == Variables::Use
        && let Some(plan) = environment()?
    {
        return Ok(plan);
    }
    let profile = profiles.require_selected()?;
    if assumes_role(&profile) {
        return role(profiles, &profile, &mut Trail(vec![profile.name.clone()]));
    }
    if let Some(plan) = own_source(profiles, &profile, variables)? {
        return Ok(plan);
    }
    if let Some(plan) = ec2_tools_file()? {
        return Ok(plan);
    }
    Ok(boto_file()?.unwrap_or_else(|| Plan::of_machine(Machine::Either)))
}

fn environment() -> Result<Option<Plan>> {
    let Some(id) = variable("AWS_ACCESS_KEY_ID") else {
        return Ok(None);
    };
    // The second name is the Rust SDK's, which adit has always taken.
    let secret = variable("AWS_SECRET_ACCESS_KEY").or_else(|| variable("SECRET_ACCESS_KEY"));
    let Some(secret) = secret else {
        let summary = "AWS_ACCESS_KEY_ID is set, and AWS_SECRET_ACCESS_KEY is not";
        return Err(Error::new(ErrorKind::Credentials, summary)
            .hint("Set both, or unset AWS_ACCESS_KEY_ID to use a profile."));
    };
    let token = variable("AWS_SECURITY_TOKEN").or_else(|| variable("AWS_SESSION_TOKEN"));
    let source = Source::Keys(keys(&id, &secret, token.as_deref()));
    Ok(Some(Plan::new(source, "the environment")))
}

fn assumes_role(profile: &Profile<'_>) -> bool {
    profile.has("role_arn") && !profile.has("web_identity_token_file")
}

/// Returns the plan for a profile that assumes a role with other credentials.
fn role(profiles: &Profiles, profile: &Profile<'_>, trail: &mut Trail) -> Result<Plan> {
    if let Some(role_arn) = profile.setting("role_arn")
        && role_arn.value().is_empty()
    {
        return Err(role_arn.refuse("role_arn is empty"));
    }
    let link = match (
        profile.setting("source_profile"),
        profile.setting("credential_source"),
    ) {
        (Some(link), None) => link,
        (None, Some(named)) => return Ok(named_source(named, environment)?.then_assume(profile)),
        (Some(_), Some(named)) => {
            let why = "a profile cannot have both source_profile and credential_source";
            return Err(named.refuse(why));
        }
        (None, None) => {
            let why = "this profile has a role_arn, and nothing to assume the role with";
            let hint = "Add source_profile, credential_source or web_identity_token_file.";
            return Err(profile.refuse(why).hint(hint));
        }
    };
    let source = profiles.follow(link, SectionKind::Profile)?;
    let has_keys = source.has("aws_access_key_id") || source.has("aws_secret_access_key");
    // A profile may name itself, and then assumes its role with its own keys.
    if trail.has(&source) && !(has_keys && source.name == profile.name) {
        return Err(trail.refuse_loop(link));
    }
    trail.add(link, &source)?;
    // The keys of a source profile are used as they are, even if it names a role too.
    let plan = if has_keys || !assumes_role(&source) {
        let plan = own_source(profiles, &source, Variables::Ignore)?;
        plan.ok_or_else(|| refuse_empty_source(link))?
    } else {
        role(profiles, &source, trail)?
    };
    Ok(plan.then_assume(profile))
}

/// Returns the source that a profile has itself, apart from any role that it assumes with it.
fn own_source(
    profiles: &Profiles,
    profile: &Profile<'_>,
    variables: Variables,
) -> Result<Option<Plan>> {
    // Even an empty variable hides the profile's setting.
    let setting = |name, key| {
        let from_env = env::var(name).ok().filter(|_| variables == Variables::Use);
        let value = from_env.or_else(|| profile.value(key).map(str::to_owned));
        value.filter(|value| !value.is_empty())
    };
    if let Some(token_file) = setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file") {
        let role_arn = setting("AWS_ROLE_ARN", "role_arn");
        let session_name = setting("AWS_ROLE_SESSION_NAME", "role_session_name");
        return web_identity(token_file, role_arn, session_name).map(Some);
    }
    let keys_in = |wanted| match profile.by_file().find(|(kind, _)| *kind == wanted) {
        Some((_, alone)) => keys_of(&alone, &TOKEN_NAMES),
        None => Ok(None),
    };
    let source = if profile.has("sso_account_id") || profile.has("sso_role_name") {
        Some(Source::Sso(Sso::of(profiles, profile)?))
    } else if let Some(keys) = keys_in(FileKind::Credentials)? {
        Some(keys)
    } else if let Some(session) = profile.setting("login_session") {
        Some(Source::Login(session.value().to_owned()))
    } else if let Some(line) = profile.setting("credential_process") {
        Some(Source::Process(Process::new(line, Dialect::Cli)))
    } else {
        keys_in(FileKind::Config)?
    };
    Ok(source.map(|source| Plan::of_profile(source, profile)))
}

/// Reads the file of the old EC2 command-line tools, which `AWS_CREDENTIAL_FILE` names.
fn ec2_tools_file() -> Result<Option<Plan>> {
    let Some(path) = files::path_from_env("AWS_CREDENTIAL_FILE") else {
        return Ok(None);
    };
    let refuse = |why: &str| {
        let summary = format!("AWS_CREDENTIAL_FILE names {}, which {why}", path.display());
        Error::new(ErrorKind::Credentials, summary)
            .hint("Unset it. The variable for ~/.aws/credentials is AWS_SHARED_CREDENTIALS_FILE.")
    };
    let text = files::read_text(&files::expand(&path), "AWS_CREDENTIAL_FILE")?;
    let text = text.ok_or_else(|| refuse("does not exist"))?;
    let value = |wanted| {
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = pairs.rfind(|(name, _)| name.trim() == wanted)?;
        Some(value.trim())
    };
    let Some(id) = value("AWSAccessKeyId") else {
        return Ok(None);
    };
    let secret = value("AWSSecretKey").ok_or_else(|| refuse("has no AWSSecretKey"))?;
    let source = Source::Keys(keys(id, secret, None));
    Ok(Some(Plan::new(source, "AWS_CREDENTIAL_FILE")))
}

/// Reads the config file of boto 2, which gsutil also keeps.
fn boto_file() -> Result<Option<Plan>> {
    let paths = match env::var_os("BOTO_CONFIG") {
        Some(path) => vec![PathBuf::from(path)],
        None => vec!["/etc/boto.cfg".into(), "~/.boto".into()],
    };
    let paths = paths.iter().map(|path| files::expand(path));
    for path in paths.filter(|path| is_readable(path)) {
        let file = [File::read(&path, FileKind::Credentials, Dialect::Cli)?];
        let section = Profile::new(&file, SectionKind::Profile, "Credentials");
        section.check()?;
        if let Some(source) = keys_of(&section, &[])? {
            return Ok(Some(Plan::new(source, path.display().to_string())));
        }
    }
    Ok(None)
}

/// A boto file is often another user's, and the CLI passes over one that it may not read.
fn is_readable(path: &Path) -> bool {
    path.is_file() && std::fs::File::open(path).is_ok()
}
