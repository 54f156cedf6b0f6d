//! Secrets Manager, whose reads lag behind its writes.

mod lifecycle;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use self::lifecycle::Details;
use super::STALE_FOR;
use crate::api::{Refusal, epoch_seconds};
use crate::cloud::random_hex;
use crate::{ACCOUNT, REGION, Request, Sandbox};

const CURRENT: &str = "AWSCURRENT";

/// From each label to its version.
type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Secrets(Mutex<BTreeMap<String, Secret>>);

#[derive(Default)]
struct Secret {
    versions: BTreeMap<String, (String, SystemTime)>,
    labels: Labels,
    /// Each change's time, and the labels before it.
    history: Vec<(SystemTime, Labels)>,
    details: Details,
}

impl Sandbox {
    /// Creates the secret if it is not there. With a value, adds a version under that label.
    pub fn put_secret(&self, name: &str, value: Option<(&str, &str)>) {
        let mut secrets = self.cloud.services.secrets.0.lock();
        let secret = secrets.entry(name.to_owned()).or_default();
        if let Some((label, text)) = value {
            let (version, then) = (random_hex(32), self.cloud.now() - Duration::from_secs(1));
            secret
                .versions
                .insert(version.clone(), (text.to_owned(), then));
            secret.label(label, Some(&version), then);
        }
    }

    /// Tags a secret as RDS does the one that it manages for an instance.
    pub fn manage_secret_for(&self, name: &str, instance: &str) {
        let mut secrets = self.cloud.services.secrets.0.lock();
        let tags = &mut secrets.entry(name.to_owned()).or_default().details.tags;
        tags.insert(
            "aws:rds:primaryDBInstanceArn".to_owned(),
            format!("arn:aws:rds:{REGION}:{ACCOUNT}:db:{instance}"),
        );
    }

    pub fn secret(&self, name: &str, label: &str) -> Option<String> {
        let secrets = self.cloud.services.secrets.0.lock();
        Some(
            secrets[name].versions[secrets[name].labels.get(label)?]
                .0
                .clone(),
        )
    }
}

impl Secrets {
    pub fn call(&self, request: &Request, now: SystemTime) -> Result<Value, Refusal> {
        let mut secrets = self.0.lock();
        if let Some(reply) = lifecycle::call(&mut secrets, request, now)? {
            return Ok(reply);
        }
        let name = name_of(request.required("SecretId")?);
        let secret = secrets.get_mut(name).ok_or_else(missing)?;
        let seen = secret
            .history
            .iter()
            .find(|(at, _)| *at + STALE_FOR > now)
            .map_or(&secret.labels, |(_, before)| before);
        let mut stages = BTreeMap::<&String, Vec<&String>>::new();
        for (label, version) in seen {
            stages.entry(version).or_default().push(label);
        }
        let mut reply = match request.split_action().1 {
            "DescribeSecret" => {
                json!({"VersionIdsToStages": stages, "OwningService": name.split_once('!').map(|(service, _)| service)})
            }
            "ListSecretVersionIds" => {
                let row = |(id, labels): (&String, _)| json!({"VersionId": id, "VersionStages": labels, "CreatedDate": epoch_seconds(secret.versions[id].1)});
                json!({"Versions": stages.into_iter().map(row).collect::<Vec<_>>()})
            }
            "GetSecretValue" => {
                let labelled = seen
                    .get(request.text("VersionStage").unwrap_or(CURRENT))
                    .map(String::as_str);
                let version = request.text("VersionId").or(labelled).ok_or_else(missing)?;
                let (text, created) = secret
                    .versions
                    .get(version)
                    .filter(|(_, created)| *created + STALE_FOR <= now)
                    .ok_or_else(missing)?;
                json!({"VersionId": version, "VersionStages": stages.get(&version.to_owned()), "SecretString": text, "CreatedDate": epoch_seconds(*created)})
            }
            "PutSecretValue" => secret.put(request, now)?,
            "UpdateSecretVersionStage" => secret.swap(request, now)?,
            _ => return Err(Refusal::unknown(request)),
        };
        if request.split_action().1 == "DescribeSecret" {
            secret.details.describe(&mut reply);
        }
        reply["Name"] = name.into();
        reply["ARN"] = arn(name).into();
        Ok(reply)
    }
}

impl Secret {
    /// Takes each label from its holder unconditionally, so it is no lock.
    fn put(&mut self, request: &Request, now: SystemTime) -> Result<Value, Refusal> {
        let (version, text) = (
            request.required("ClientRequestToken")?,
            request.required("SecretString")?,
        );
        if !(32..=64).contains(&version.len()) || text.len() > 65_536 {
            return Err(Refusal::invalid(
                "The token or the value has the wrong length",
            ));
        }
        match self.versions.get(version) {
            Some((stored, _)) if stored == text => {}
            Some(_) => {
                return Err(Refusal::new(
                    "ResourceExistsException",
                    "A version cannot be changed",
                ));
            }
            None => {
                let given = request.parameters["VersionStages"].as_array();
                let mut labels: Vec<&str> = given
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .collect();
                labels.extend((labels.is_empty() || self.versions.is_empty()).then_some(CURRENT));
                self.versions
                    .insert(version.to_owned(), (text.to_owned(), now));
                for label in labels {
                    self.label(label, Some(version), now);
                }
            }
        }
        Ok(json!({"VersionId": version}))
    }

    fn swap(&mut self, request: &Request, now: SystemTime) -> Result<Value, Refusal> {
        let (label, from, to) = (
            request.required("VersionStage")?,
            request.text("RemoveFromVersionId"),
            request.text("MoveToVersionId"),
        );
        let holder = self.labels.get(label).map(String::as_str);
        if to.is_some_and(|to| !self.versions.contains_key(to)) {
            return Err(missing());
        }
        if (holder != from && (from.is_some() || holder != to))
            || (label == CURRENT && to.is_none())
        {
            return Err(Refusal::new(
                "InvalidParameterException",
                format!("The label {label} is not on the version that was named"),
            ));
        }
        self.label(label, to, now);
        Ok(json!({}))
    }

    fn label(&mut self, label: &str, version: Option<&str>, now: SystemTime) {
        self.history.push((now, self.labels.clone()));
        let before = self
            .labels
            .remove(label)
            .filter(|before| label == CURRENT && Some(before.as_str()) != version);
        self.labels
            .extend(version.map(|version| (label.to_owned(), version.to_owned())));
        self.labels
            .extend(before.map(|before| ("AWSPREVIOUS".to_owned(), before)));
    }
}

/// A secret's ARN, which ends in six characters that are not part of its name.
pub(crate) fn arn(name: &str) -> String {
    format!("arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:{name}-AbCdEf")
}

/// The name in a secret's name or ARN.
pub(crate) fn name_of(id: &str) -> &str {
    id.split_once(":secret:")
        .and_then(|(_, rest)| rest.strip_suffix("-AbCdEf"))
        .unwrap_or(id)
}

fn missing() -> Refusal {
    Refusal::new(
        "ResourceNotFoundException",
        "There is no such secret or version",
    )
}
