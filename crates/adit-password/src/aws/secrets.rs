//! Secrets Manager.

use std::sync::Arc;
use std::time::SystemTime;

use adit_aws::{Aws, Service, explain};
use adit_core::{Error, ErrorKind, ExposeSecret, Result, SecretString};
use aws_sdk_secretsmanager::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_secretsmanager::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_secretsmanager::error::ProvideErrorMetadata;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use parking_lot::Mutex;

use crate::backend::{CURRENT, PENDING, Secret, Version};

/// The label of a version that is not pending yet. Without any label it would become current.
const STAGED: &str = "ADITSTAGED";

/// The calls on one secret.
pub(super) struct Secrets {
    client: aws_sdk_secretsmanager::Client,
    id: String,
    region: String,
    pub created: SystemTime,
}

impl Secrets {
    /// Checks the secret's name, and creates a client.
    pub fn new(aws: &Aws, id: &str) -> Result<Self> {
        if !(1..=2048).contains(&id.len())
            || !id
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "/_+=.@-:!".contains(c))
        {
            return Err(Error::usage("that is not the name or ARN of a secret"));
        }
        let client = aws_sdk_secretsmanager::Client::new(&aws.config(Service::SecretsManager));
        Ok(Self {
            client,
            id: id.to_owned(),
            region: aws.region().to_owned(),
            created: SystemTime::now(),
        })
    }

    /// Returns the secret's labels, and refuses a secret that adit may not change.
    pub async fn describe(&self) -> Result<Secret> {
        let date = ResponseDate::default();
        let found = match self
            .client
            .describe_secret()
            .secret_id(&self.id)
            .customize()
            .interceptor(date.clone())
            .send()
            .await
        {
            Err(failure) if failure.code() == Some("ResourceNotFoundException") => {
                return Err(self.missing());
            }
            other => other.map_err(|failure| explain("secretsmanager:DescribeSecret", &failure))?,
        };
        if found.deleted_date.is_some() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("the secret {} is scheduled for deletion", self.id),
            )
            .hint("Restore it first."));
        }
        if let Some(service) = found.owning_service().filter(|service| !service.is_empty()) {
            return Err(
                Error::failed(format!("the secret {} is managed by {service}", self.id))
                    .hint("Change it through that service."),
            );
        }
        let versions = found.version_ids_to_stages.unwrap_or_default();
        let holder = |label: &str| {
            versions
                .iter()
                .find(|(_, labels)| labels.iter().any(|held| held == label))
                .map(|(id, _)| id.clone())
        };
        let now = date
            .0
            .lock()
            .ok_or_else(|| Error::failed("AWS's reply has no date, by which leases are judged"))?;
        Ok(Secret {
            current: holder(CURRENT),
            pending: holder(PENDING),
            now,
        })
    }

    /// Reads a version, or the current one if none is named. Returns `None` if it is not found.
    pub async fn read(&self, version: Option<&str>) -> Result<Option<Version>> {
        let found = match self
            .client
            .get_secret_value()
            .secret_id(&self.id)
            .set_version_id(version.map(str::to_owned))
            .send()
            .await
        {
            Err(failure) if failure.code() == Some("ResourceNotFoundException") => return Ok(None),
            other => other.map_err(|failure| explain("secretsmanager:GetSecretValue", &failure))?,
        };
        let created = found
            .created_date
            .and_then(|date| date.try_into().ok())
            .ok_or_else(|| Error::failed("the secret's version has no date"))?;
        Ok(Some(Version {
            text: found.secret_string.unwrap_or_default().into(),
            created,
        }))
    }

    /// Returns when the current version was made, without reading its value.
    pub async fn current_created(&self) -> Result<Option<SystemTime>> {
        let pages = self
            .client
            .list_secret_version_ids()
            .secret_id(&self.id)
            .into_paginator()
            .send()
            .try_collect()
            .await;
        let pages =
            pages.map_err(|failure| explain("secretsmanager:ListSecretVersionIds", &failure))?;
        let current = pages
            .iter()
            .flat_map(|page| page.versions())
            .find(|version| {
                version
                    .version_stages()
                    .iter()
                    .any(|label| label == CURRENT)
            });
        Ok(current.and_then(|version| version.created_date?.try_into().ok()))
    }

    /// Adds a version with this id.
    pub async fn put(&self, version: &str, text: &SecretString) -> Result<()> {
        let call = self
            .client
            .put_secret_value()
            .secret_id(&self.id)
            .client_request_token(version)
            .version_stages(STAGED);
        call.secret_string(text.expose_secret())
            .send()
            .await
            .map(drop)
            .map_err(|failure| explain("secretsmanager:PutSecretValue", &failure))
    }

    /// Moves a label, and returns `false` if it was not on `from`.
    pub async fn move_label(
        &self,
        label: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<bool> {
        let call = self
            .client
            .update_secret_version_stage()
            .secret_id(&self.id)
            .version_stage(label);
        match call
            .set_remove_from_version_id(from.map(str::to_owned))
            .set_move_to_version_id(to.map(str::to_owned))
            .send()
            .await
        {
            Ok(_) => Ok(true),
            Err(failure)
                if matches!(
                    failure.code(),
                    Some("InvalidParameterException" | "ResourceNotFoundException")
                ) =>
            {
                tracing::info!(
                    "{label} was not moved: {}",
                    failure.message().unwrap_or_default()
                );
                Ok(false)
            }
            Err(failure) => Err(explain("secretsmanager:UpdateSecretVersionStage", &failure)),
        }
    }

    /// Returns the error for a secret that does not exist.
    pub fn missing(&self) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no secret {} in {}", self.id, self.region),
        )
        .hint("Check the name, the region and the account.")
    }
}

/// Takes AWS's time from a reply, since this computer's clock may be wrong by more than a lease.
#[derive(Clone, Debug, Default)]
struct ResponseDate(Arc<Mutex<Option<SystemTime>>>);

impl Intercept for ResponseDate {
    fn name(&self) -> &'static str {
        "ResponseDate"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        // Some servers send the header twice.
        let date = context
            .response()
            .headers()
            .get("date")
            .and_then(|date| DateTime::from_str(date.get(..29)?, Format::HttpDate).ok());
        *self.0.lock() = date.and_then(|date| date.try_into().ok());
        Ok(())
    }
}
