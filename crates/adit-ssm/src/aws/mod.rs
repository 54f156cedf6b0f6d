//! The calls to AWS, made with its SDK.

mod ec2;
mod ecs;
mod execute_command;
mod inventory;
mod jump;
mod session;
mod socket;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use adit_aws::{Aws, Service, explain, is_expired};
use adit_core::{Error, ErrorKind, Result};
use adit_remote::InstanceId;
use aws_sdk_ssm::config::retry::RetryConfig;
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::types::DocumentFormat;
use parking_lot::Mutex;

use crate::Container;

/// The SDK's clients for one account and region.
pub(crate) struct Client {
    pub aws: Aws,
    pub ssm: aws_sdk_ssm::Client,
    /// The client for calls that must not be repeated.
    pub ssm_once: aws_sdk_ssm::Client,
    /// The containers that were last seen ready, so that each session need not ask again.
    containers: Mutex<HashMap<InstanceId, Container>>,
    /// The instances that this run has started, which its other tunnels wait for too.
    started: Mutex<HashSet<InstanceId>>,
}

impl Client {
    pub fn new(aws: Aws) -> Self {
        let config = aws.config(Service::Ssm);
        // A fleet's worth of calls meets throttling, and the default gives up after three.
        let attempts = config.retry_config().map_or(0, RetryConfig::max_attempts);
        let retries = RetryConfig::standard()
            .with_max_attempts(attempts.max(6))
            .with_initial_backoff(Duration::from_millis(200));
        let config = config.into_builder().retry_config(retries);
        Self {
            ssm: aws_sdk_ssm::Client::new(&config.build()),
            ssm_once: aws_sdk_ssm::Client::new(&aws.config_without_retries(Service::Ssm)),
            containers: Mutex::default(),
            started: Mutex::default(),
            aws,
        }
    }

    /// Makes a call. If AWS refuses the credentials as dead, it reloads them and makes the call once
    /// more, because another tool may have renewed the file that they came from.
    pub async fn send<T, E, F>(&self, call: impl Fn() -> F) -> Result<T, SdkError<E>>
    where
        E: ProvideErrorMetadata,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        match Box::pin(call()).await {
            Err(failure) if is_expired(&failure) => {}
            outcome => return outcome,
        }
        tracing::info!("AWS refused the credentials, so they are loaded again");
        self.aws.forget_credentials().await;
        Box::pin(call()).await
    }

    /// Returns the content of a document.
    pub async fn document(&self, name: &str) -> Result<serde_json::Value> {
        let call = self
            .ssm
            .get_document()
            .name(name)
            .document_format(DocumentFormat::Json);
        let reply = self.send(|| call.clone().send()).await.map_err(|failure| {
            let error = explain("ssm:GetDocument", &failure);
            match failure.code() {
                Some("InvalidDocument") => error.with_kind(ErrorKind::NotFound),
                _ => error,
            }
        })?;
        serde_json::from_str(reply.content().unwrap_or_default())
            .map_err(|error| Error::caused(format!("the document {name} is not JSON"), &error))
    }
}
