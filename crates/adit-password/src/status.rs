//! Reading a secret without changing it.

use std::time::Duration;

use adit_aws::Aws;
use adit_core::{ErrorKind, Result, SecretString};

use crate::aws::AwsBackend;
use crate::backend::Backend;
use crate::document::Document;
use crate::lock::LockId;

/// What a secret's metadata says. Reading it needs no right to the value.
#[derive(Debug)]
pub struct Status {
    /// The current version, if the secret has a value.
    pub version_id: Option<String>,
    /// Whether a rotation of adit's is under way or was abandoned.
    pub is_unfinished: bool,
    /// The age of the current version, if it was asked for.
    pub age: Option<Duration>,
}

/// Describes a secret, or returns `None` if it is gone or is being deleted. The age is optional
/// because it costs another call and another permission.
pub async fn status(aws: &Aws, secret_id: &str, with_age: bool) -> Result<Option<Status>> {
    let backend = AwsBackend::new(aws, secret_id, None)?;
    let secret = match backend.describe_secret().await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let created = if with_age {
        backend.current_created().await?
    } else {
        None
    };
    Ok(Some(Status {
        is_unfinished: secret.pending.as_deref().and_then(LockId::parse).is_some(),
        age: created.map(|created| secret.now.duration_since(created).unwrap_or_default()),
        version_id: secret.current,
    }))
}

/// Returns the `username` and password of the secret's current version.
///
/// A caller that has just made a version current names it, since a read by label may still give the
/// one before.
pub async fn current_login(
    aws: &Aws,
    secret_id: &str,
    version: Option<&str>,
) -> Result<(Option<String>, Option<SecretString>)> {
    let document = Document::parse(
        &AwsBackend::new(aws, secret_id, None)?
            .read_current(version)
            .await?,
    )?;
    Ok((
        document.text("username").map(str::to_owned),
        document.password().map(SecretString::from),
    ))
}
