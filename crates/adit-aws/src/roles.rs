//! Assuming roles through STS.

use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, ExposeSecret, Result, text};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_sts::types::{self, PolicyDescriptorType, Tag};
use aws_types::SdkConfig;

use crate::files::{self, path_from_env};
use crate::{AssumeRole, MfaPrompt, WebIdentity, explain, is_about_network};

/// Assumes `role` with `credentials`, after asking for an MFA code if the role needs one.
pub(crate) async fn assume(
    sts: &SdkConfig,
    credentials: Credentials,
    role: &AssumeRole,
    default_session_name: &str,
    prompt: Option<&MfaPrompt>,
) -> Result<Credentials> {
    let code = match &role.mfa_serial {
        Some(serial) => Some(mfa_code(serial, prompt).await?),
        None => None,
    };
    let tags = role
        .tags
        .iter()
        .filter_map(|(key, value)| Tag::builder().key(key).value(value).build().ok());
    let config = sts
        .to_builder()
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build();
    let reply = aws_sdk_sts::Client::new(&config)
        .assume_role()
        .role_arn(&role.role_arn)
        .role_session_name(role.session_name.as_deref().unwrap_or(default_session_name))
        .set_duration_seconds(role.duration.map(seconds))
        .set_external_id(role.external_id.clone())
        .set_policy(role.policy.clone())
        .set_policy_arns(policies(&role.policy_arns))
        .set_source_identity(role.source_identity.clone())
        .set_tags(non_empty(tags.collect()))
        .set_transitive_tag_keys(non_empty(role.transitive_tag_keys.clone()))
        .set_serial_number(role.mfa_serial.clone())
        .set_token_code(code)
        .send()
        .await;
    let issued = reply.map_err(|error| explain("sts:AssumeRole", &error));
    issued_credentials(&role.role_arn, issued.map(|reply| reply.credentials))
}

/// Exchanges a web identity token for the credentials of its role.
pub(crate) async fn assume_with_web_identity(
    sts: &SdkConfig,
    identity: &WebIdentity,
    default_session_name: &str,
) -> Result<Credentials> {
    let role_arn = identity.role_arn.as_deref().ok_or_else(|| {
        Error::usage("the web identity has no role").hint("Set role_arn or AWS_ROLE_ARN.")
    })?;
    let session_name = identity.session_name.as_deref();
    let reply = aws_sdk_sts::Client::new(sts)
        .assume_role_with_web_identity()
        .role_arn(role_arn)
        .role_session_name(session_name.unwrap_or(default_session_name))
        .web_identity_token(web_identity_token(identity)?.trim())
        .set_duration_seconds(identity.duration.map(seconds))
        .set_policy(identity.policy.clone())
        .set_policy_arns(policies(&identity.policy_arns))
        .send()
        .await;
    let issued = reply.map_err(|error| explain("sts:AssumeRoleWithWebIdentity", &error));
    issued_credentials(role_arn, issued.map(|reply| reply.credentials))
}

fn web_identity_token(identity: &WebIdentity) -> Result<String> {
    if let Some(token) = &identity.token {
        return Ok(token.expose_secret().to_owned());
    }
    let from_env = path_from_env("AWS_WEB_IDENTITY_TOKEN_FILE");
    let Some(path) = identity.token_file.clone().or(from_env) else {
        return Err(Error::usage("the web identity has no token").hint(
            "Set web_identity_token, web_identity_token_file or AWS_WEB_IDENTITY_TOKEN_FILE.",
        ));
    };
    let bytes = files::read(&files::expand(&path)).map_err(|error| {
        Error::caused("cannot read the web identity token", &error)
            .with_kind(ErrorKind::Credentials)
    })?;
    Ok(text::decode(&bytes, &path.display().to_string())?.into_owned())
}

async fn mfa_code(serial: &str, prompt: Option<&MfaPrompt>) -> Result<String> {
    let Some(MfaPrompt(prompt)) = prompt.cloned() else {
        return Err(Error::new(
            ErrorKind::Credentials,
            format!("the role needs an MFA code from {serial}, and there is no terminal to ask on"),
        )
        .hint(
            "Get credentials first: eval \"$(aws configure export-credentials --format env)\".",
        ));
    };
    let serial = serial.to_owned();
    tokio::task::spawn_blocking(move || prompt(&serial))
        .await
        .map_err(|error| Error::caused("the MFA prompt failed", &error))?
}

/// Turns STS's answer into credentials, or into an error that names the role.
fn issued_credentials(
    role_arn: &str,
    issued: Result<Option<types::Credentials>>,
) -> Result<Credentials> {
    let issued = issued
        .and_then(|issued| issued.ok_or_else(|| Error::failed("STS returned no credentials")))
        .map_err(|error| {
            let error = error.context(format!("cannot assume role {role_arn}"));
            match error.kind() {
                _ if is_about_network(&error) => error,
                ErrorKind::Denied => error
                    .with_kind(ErrorKind::Credentials)
                    .hint("The role's trust policy must allow the caller too."),
                _ => error.with_kind(ErrorKind::Credentials),
            }
        })?;
    Ok(Credentials::new(
        issued.access_key_id,
        issued.secret_access_key,
        Some(issued.session_token),
        SystemTime::try_from(issued.expiration).ok(),
        "sts",
    ))
}

fn seconds(duration: Duration) -> i32 {
    i32::try_from(duration.as_secs()).unwrap_or(i32::MAX)
}

fn policies(arns: &[String]) -> Option<Vec<PolicyDescriptorType>> {
    let describe = |arn| PolicyDescriptorType::builder().arn(arn).build();
    non_empty(arns.iter().map(describe).collect())
}

/// Returns `None` for an empty list, which STS would read as a list with a blank member.
fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    if list.is_empty() { None } else { Some(list) }
}
