//! Reading a secret without changing it.

use std::time::Duration;

use adit_aws::Aws;
use adit_core::{ErrorKind, Result, SecretString};

use crate::aws::Secrets;
use crate::lock::{LockId, Purpose};
use crate::server::Overlap;
use crate::store::{Secret, SecretStore};

/// What a secret's metadata says. Reading it needs no right to the value.
#[derive(Debug)]
pub struct Status {
    /// The current version, if the secret has a value.
    pub version_id: Option<String>,
    /// Whether one of adit's rotations made that version, which therefore holds a real password.
    pub is_rotated: bool,
    /// A rotation of adit's that is under way or was abandoned.
    pub unfinished: Option<Unfinished>,
    /// The age of the current version, if it was asked for.
    pub age: Option<Duration>,
}

/// What an unfinished rotation means for those who read the secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// The current password still works.
    CurrentWorks,
    /// RDS has the current master password or the pending one.
    MasterInDoubt,
    /// A database user has the current password or the pending one.
    UserInDoubt,
}

impl Unfinished {
    /// Judges by the labels alone. They do not tell a cache from RDS, so a cache is in doubt too.
    fn of(secret: &Secret) -> Option<Self> {
        let lock = LockId::parse(secret.pending.as_deref()?)?;
        Some(match lock.sql_overlap {
            _ if lock.purpose != Purpose::Change || secret.pending == secret.current => {
                Self::CurrentWorks
            }
            None => Self::MasterInDoubt,
            Some(Overlap::None) => Self::UserInDoubt,
            Some(Overlap::TwoPasswords | Overlap::TwoUsers) => Self::CurrentWorks,
        })
    }
}

/// Describes a secret, or returns `None` if it is gone or is being deleted. The age is optional
/// because it costs another call and another permission.
pub async fn status(aws: &Aws, secret_id: &str, with_age: bool) -> Result<Option<Status>> {
    let secrets = Secrets::new(aws, secret_id)?;
    let secret = match secrets.describe_secret().await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let created = if with_age {
        secrets.current_created().await?
    } else {
        None
    };
    Ok(Some(Status {
        is_rotated: secret.current.as_deref().and_then(LockId::parse).is_some(),
        unfinished: Unfinished::of(&secret),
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
    let document = Secrets::new(aws, secret_id)?.document(version).await?;
    Ok((
        document.username().map(str::to_owned),
        document.password().map(SecretString::from),
    ))
}
