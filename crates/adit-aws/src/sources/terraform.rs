//! The order in which hashicorp/aws looks for credentials, which is the Go SDK's.

use adit_core::Result;

use super::process::Process;
use super::sso::Sso;
use super::{
    Machine, Plan, Source, Trail, keys, keys_of, named_source, refuse_empty_source, web_identity,
};
use crate::Dialect;
use crate::files::variable;
use crate::profiles::{Choice, Profile, Profiles, SectionKind};

/// A profile may have only one of these.
const EXCLUSIVE_SETTINGS: [&str; 4] = [
    "source_profile",
    "credential_source",
    "credential_process",
    "web_identity_token_file",
];

/// Returns the first source that is set up.
pub(super) fn plan(profiles: &Profiles) -> Result<Plan> {
    if profiles.chosen_by != Choice::Option {
        if let Some(plan) = environment() {
            return Ok(plan);
        }
        if let Some(token_file) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let session_name = variable("AWS_ROLE_SESSION_NAME");
            return web_identity(token_file, variable("AWS_ROLE_ARN"), session_name);
        }
    }
    let profile = profiles.require_selected()?;
    let plan = from_profile(profiles, &profile, &mut Trail(vec![profile.name.clone()]))?;
    Ok(plan.unwrap_or_else(|| Plan::of_machine(Machine::Either).then_assume(&profile)))
}

/// Half a pair of keys counts as none.
fn environment() -> Option<Plan> {
    let first = |names: &[&str]| names.iter().find_map(|name| variable(name));
    let id = first(&["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"])?;
    let secret = first(&["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"])?;
    let keys = keys(&id, &secret, variable("AWS_SESSION_TOKEN").as_deref());
    Some(Plan::new(Source::Keys(keys), "the environment"))
}

/// Returns a profile's plan, with its role. Unlike the CLI, this assumes the role with whichever
/// source the same profile has.
fn from_profile(
    profiles: &Profiles,
    profile: &Profile<'_>,
    trail: &mut Trail,
) -> Result<Option<Plan>> {
    check(profile)?;
    let is_source = trail.0.len() > 1;
    let link = profile.setting("source_profile");
    let plan = match (link, own_keys(profile)?) {
        (Some(_), Some(keys)) if is_source => keys,
        (None, Some(keys)) => keys,
        (Some(link), _) => {
            let source = profiles.follow(link, SectionKind::Profile)?;
            // A profile that is reached again gives its keys, and not its role a second time.
            if trail.has(&source) {
                own_keys(&source)?.ok_or_else(|| trail.refuse_loop(link))?
            } else {
                trail.add(link, &source)?;
                from_profile(profiles, &source, trail)?.ok_or_else(|| refuse_empty_source(link))?
            }
        }
        (None, None) => {
            let value = |name| profile.value(name).map(str::to_owned);
            if let Some(token_file) = value("web_identity_token_file") {
                let session_name = value("role_session_name");
                return web_identity(token_file, value("role_arn"), session_name).map(Some);
            }
            match other_source(profiles, profile)? {
                Some(plan) => plan,
                None => return Ok(None),
            }
        }
    };
    Ok(Some(plan.then_assume(profile)))
}

fn other_source(profiles: &Profiles, profile: &Profile<'_>) -> Result<Option<Plan>> {
    if let Some(named) = profile.setting("credential_source") {
        return named_source(named, || Ok(environment())).map(Some);
    }
    let sso_settings = [
        "sso_session",
        "sso_start_url",
        "sso_region",
        "sso_account_id",
        "sso_role_name",
    ];
    let source = if sso_settings.iter().any(|name| profile.has(name)) {
        Source::Sso(Sso::of(profiles, profile)?)
    } else if let Some(session) = profile.value("login_session") {
        Source::Login(session.to_owned())
    } else if let Some(line) = profile.setting("credential_process") {
        Source::Process(Process::new(line, Dialect::Terraform))
    } else {
        return Ok(None);
    };
    Ok(Some(Plan::of_profile(source, profile)))
}

/// Returns the keys of the last file that has any for the profile.
fn own_keys(profile: &Profile<'_>) -> Result<Option<Plan>> {
    for (_, alone) in profile.by_file() {
        if let Some(source) = keys_of(&alone, &["aws_session_token"])? {
            return Ok(Some(Plan::of_profile(source, profile)));
        }
    }
    Ok(None)
}

/// Refuses the settings that contradict each other.
fn check(profile: &Profile<'_>) -> Result<()> {
    let mut settings = EXCLUSIVE_SETTINGS
        .into_iter()
        .filter_map(|name| Some((name, profile.setting(name)?)));
    match (settings.next(), settings.next()) {
        (Some((first, _)), Some((second, setting))) => {
            Err(setting.refuse(&format!("a profile cannot have both {first} and {second}")))
        }
        (Some((name, setting)), None)
            if name != "credential_process" && !profile.has("role_arn") =>
        {
            Err(setting.refuse(&format!("{name} needs a role_arn in the same profile")))
        }
        _ => Ok(()),
    }
}
