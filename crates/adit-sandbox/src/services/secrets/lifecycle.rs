//! Creating, listing, tagging and deleting secrets, which a module does and adit does not.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{Secret, arn, missing, name_of};
use crate::Request;
use crate::api::{Refusal, epoch_seconds};

const DEFAULT_RECOVERY_DAYS: u64 = 30;

/// What a secret has beside its versions.
#[derive(Default)]
pub(super) struct Details {
    description: Option<String>,
    kms_key: Option<String>,
    /// It is kept, and not evaluated.
    policy: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// When its recovery window ends. Until then its name is taken.
    deleted_at: Option<SystemTime>,
}

impl Details {
    /// Adds them to a secret's description.
    pub fn describe(&self, reply: &mut Value) {
        let tags = self
            .tags
            .iter()
            .map(|(key, value)| json!({"Key": key, "Value": value}));
        reply["Tags"] = tags.collect();
        reply["Description"] = self.description.clone().into();
        reply["KmsKeyId"] = self.kms_key.clone().into();
        reply["DeletedDate"] = self.deleted_at.map(epoch_seconds).into();
    }

    /// Takes those that the request gives.
    fn update(&mut self, request: &Request) {
        for (field, name) in [
            (&mut self.description, "Description"),
            (&mut self.kms_key, "KmsKeyId"),
            (&mut self.policy, "ResourcePolicy"),
        ] {
            *field = request.text(name).map(str::to_owned).or(field.take());
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for tag in list(request, "Tags") {
            self.tags.insert(text(&tag["Key"]), text(&tag["Value"]));
        }
        for key in list(request, "TagKeys") {
            self.tags.remove(&text(key));
        }
    }
}

/// Answers a request about a secret as a whole. It gives `None` for one about its versions.
pub(super) fn call(
    secrets: &mut BTreeMap<String, Secret>,
    request: &Request,
    now: SystemTime,
) -> Result<Option<Value>, Refusal> {
    secrets.retain(|_, secret| secret.details.deleted_at.is_none_or(|at| at > now));
    let operation = request.split_action().1;
    let name = match operation {
        "ListSecrets" => return list_secrets(secrets, request).map(Some),
        "CreateSecret" => return create(secrets, request, now).map(Some),
        _ => name_of(
            request
                .text("SecretId")
                .ok_or_else(|| Refusal::unknown(request))?,
        ),
    };
    let secret = secrets.get_mut(name).ok_or_else(missing)?;
    let is_forced = request.parameters["ForceDeleteWithoutRecovery"] == true;
    if secret.details.deleted_at.is_some()
        && !matches!(operation, "DescribeSecret" | "RestoreSecret")
        && !is_forced
    {
        return Err(marked_for_deletion());
    }
    let mut reply = json!({});
    match operation {
        "UpdateSecret" | "TagResource" | "UntagResource" | "PutResourcePolicy" => {
            reply = secret.update(request, now)?
        }
        "GetResourcePolicy" => reply["ResourcePolicy"] = secret.details.policy.clone().into(),
        "DeleteResourcePolicy" => secret.details.policy = None,
        "RestoreSecret" => secret.details.deleted_at = None,
        "DeleteSecret" => {
            let days = match request.parameters["RecoveryWindowInDays"].as_u64() {
                None if is_forced => 0,
                None => DEFAULT_RECOVERY_DAYS,
                Some(days @ 7..=30) if !is_forced => days,
                Some(_) => {
                    let message = "RecoveryWindowInDays must be 7 to 30, and excludes ForceDeleteWithoutRecovery";
                    return Err(Refusal::new("InvalidParameterException", message));
                }
            };
            let deleted_at = now + Duration::from_hours(24 * days);
            secret.details.deleted_at = Some(deleted_at);
            reply["DeletionDate"] = epoch_seconds(deleted_at).into();
        }
        _ => return Ok(None),
    }
    Ok(Some(named(reply, name)))
}

impl Secret {
    /// Takes the details that the request gives, and its value as a new version.
    fn update(&mut self, request: &Request, now: SystemTime) -> Result<Value, Refusal> {
        if request.text("SecretBinary").is_some() {
            return Err(Refusal::invalid("The sandbox keeps no binary secrets"));
        }
        let reply = match request.text("SecretString") {
            Some(_) => self.put(request, now)?,
            None => json!({}),
        };
        self.details.update(request);
        Ok(reply)
    }
}

fn create(
    secrets: &mut BTreeMap<String, Secret>,
    request: &Request,
    now: SystemTime,
) -> Result<Value, Refusal> {
    let name = request.required("Name")?;
    if name.len() > 512
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/_+=.@-".contains(c))
    {
        return Err(Refusal::invalid("The name is not valid"));
    }
    match secrets.get(name) {
        Some(secret) if secret.details.deleted_at.is_some() => return Err(marked_for_deletion()),
        Some(_) => {
            return Err(Refusal::new(
                "ResourceExistsException",
                format!("The secret {name} already exists"),
            ));
        }
        None => {}
    }
    let mut secret = Secret::default();
    let reply = secret.update(request, now)?;
    secrets.insert(name.to_owned(), secret);
    Ok(named(reply, name))
}

fn list_secrets(secrets: &BTreeMap<String, Secret>, request: &Request) -> Result<Value, Refusal> {
    if list(request, "Filters").next().is_some() {
        return Err(Refusal::invalid("The sandbox cannot filter secrets"));
    }
    let includes_deleted = request.parameters["IncludePlannedDeletion"] == true;
    let listed = secrets
        .iter()
        .filter(|(_, secret)| includes_deleted || secret.details.deleted_at.is_none());
    let row = |(name, secret): (&String, &Secret)| {
        let mut row = named(json!({}), name);
        secret.details.describe(&mut row);
        row
    };
    Ok(json!({"SecretList": listed.map(row).collect::<Vec<_>>()}))
}

fn named(mut reply: Value, name: &str) -> Value {
    reply["Name"] = name.into();
    reply["ARN"] = arn(name).into();
    reply
}

fn list<'a>(request: &'a Request, name: &str) -> impl Iterator<Item = &'a Value> {
    request.parameters[name].as_array().into_iter().flatten()
}

/// hashicorp/aws looks for these words.
fn marked_for_deletion() -> Refusal {
    Refusal::new(
        "InvalidRequestException",
        "The secret cannot be used because it was marked for deletion",
    )
}
