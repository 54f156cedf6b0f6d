//! Secrets Manager.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use adit_aws::{Aws, Service, explain};
use adit_core::{Error, ErrorKind, ExposeSecret, Result, SecretString};
use aws_sdk_secretsmanager::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_secretsmanager::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_secretsmanager::error::ProvideErrorMetadata;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Target;
use crate::document::Document;
use crate::store::{CURRENT, Clock, PENDING, PREVIOUS, STAGED, Secret, SecretStore, Version};

/// How often a version that was just made is asked for, since reads are eventually consistent.
const MAX_READ_ATTEMPTS: usize = 11;
const READ_RETRY_DELAY: Duration = Duration::from_millis(500);

/// The calls on one secret.
pub(crate) struct Secrets {
    client: aws_sdk_secretsmanager::Client,
    id: String,
    region: String,
    started: Instant,
    started_by_wall_clock: SystemTime,
}

/// All that adit uses of a secret's metadata.
pub(crate) struct Metadata {
    pub labels: Secret,
    /// The service that manages the secret, if one does.
    owner: Option<String>,
    /// The database that RDS manages this secret for.
    pub database: Option<Target>,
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
            started: Instant::now(),
            started_by_wall_clock: SystemTime::now(),
        })
    }

    /// Describes the secret, whoever manages it.
    pub async fn metadata(&self) -> Result<Metadata> {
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
        let tag = |name: &str| {
            let is_it = |key: &str| key.eq_ignore_ascii_case(name);
            let tag = found
                .tags()
                .iter()
                .find(|tag| tag.key().is_some_and(is_it))?;
            Some(tag.value()?.to_owned())
        };
        let database = tag("aws:rds:primaryDBClusterArn")
            .map(Target::RdsCluster)
            .or_else(|| tag("aws:rds:primaryDBInstanceArn").map(Target::RdsInstance));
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
        Ok(Metadata {
            labels: Secret {
                current: holder(CURRENT),
                pending: holder(PENDING),
                previous: holder(PREVIOUS),
                now,
            },
            owner: found.owning_service.filter(|service| !service.is_empty()),
            database,
        })
    }

    /// Returns the JSON of the named version, or else of the current one.
    pub async fn document(&self, version: Option<&str>) -> Result<Document> {
        let attempts = version.map_or(1, |_| MAX_READ_ATTEMPTS);
        for attempt in 0..attempts {
            if attempt > 0 {
                self.sleep(READ_RETRY_DELAY).await;
            }
            if let Some(found) = Box::pin(self.fetch(version)).await? {
                return Document::parse(&found.text);
            }
        }
        Err(self.missing().detail("Or it has no value yet."))
    }

    /// Reads a version, or the current one if none is named. Returns `None` if it is not found.
    async fn fetch(&self, version: Option<&str>) -> Result<Option<Version>> {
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

    /// Returns the error for a secret that does not exist.
    fn missing(&self) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no secret {} in {}", self.id, self.region),
        )
        .hint("Check the name, the region and the account.")
    }
}

impl Clock for Secrets {
    /// Counts time spent suspended, as AWS's view of the lease does.
    fn clock(&self) -> Duration {
        let by_wall_clock = self.started_by_wall_clock.elapsed().unwrap_or_default();
        self.started.elapsed().max(by_wall_clock)
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn random(&self, bytes: &mut [u8]) {
        crate::rules::system_random(bytes);
    }
}

impl SecretStore for Secrets {
    /// Also refuses a secret that adit may not change.
    async fn describe_secret(&self) -> Result<Secret> {
        let metadata = Box::pin(self.metadata()).await?;
        if let Some(service) = metadata.owner {
            return Err(
                Error::failed(format!("the secret {} is managed by {service}", self.id))
                    .hint("Change it through that service."),
            );
        }
        Ok(metadata.labels)
    }

    async fn read(&self, version: &str) -> Result<Option<Version>> {
        Box::pin(self.fetch(Some(version))).await
    }

    async fn put(&self, version: &str, text: &SecretString) -> Result<()> {
        let call = self
            .client
            .put_secret_value()
            .secret_id(&self.id)
            .client_request_token(version)
            .version_stages(STAGED);
        Box::pin(call.secret_string(text.expose_secret()).send())
            .await
            .map(drop)
            .map_err(|failure| explain("secretsmanager:PutSecretValue", &failure))
    }

    async fn move_label(&self, label: &str, from: Option<&str>, to: Option<&str>) -> Result<bool> {
        let call = self
            .client
            .update_secret_version_stage()
            .secret_id(&self.id)
            .version_stage(label)
            .set_remove_from_version_id(from.map(str::to_owned))
            .set_move_to_version_id(to.map(str::to_owned));
        match Box::pin(call.send()).await {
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
