//! The real [`Backend`].

mod cache;
mod rds;
mod secrets;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use adit_aws::{Aws, explain, is_throttling, never_sent};
use adit_core::{Error, Result, SecretString};
use aws_sdk_secretsmanager::error::{ProvideErrorMetadata, SdkError};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::secrets::Secrets;
use crate::backend::{Backend, Change, Reset, Secret, SendOutcome, Server, Version};
use crate::login::Prober;
use crate::{Target, Verification};

/// How often a version that was just made is asked for, since reads are eventually consistent.
const MAX_READ_ATTEMPTS: usize = 11;
const READ_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Secrets Manager, RDS and ElastiCache, on the real clock.
pub(crate) struct AwsBackend {
    aws: Aws,
    secrets: Secrets,
    prober: Option<Prober>,
    start: Instant,
    /// Whether RDS may have a password that is not the secret's current one.
    pub has_sent_to_rds: AtomicBool,
    /// Once this is cancelled nothing more is sent, since there may be no time to finish.
    pub interrupted: CancellationToken,
}

impl AwsBackend {
    /// Creates the backend for one secret, without calling AWS.
    pub fn new(aws: &Aws, secret_id: &str, verification: Option<Verification>) -> Result<Self> {
        Ok(Self {
            aws: aws.clone(),
            secrets: Secrets::new(aws, secret_id)?,
            prober: verification.map(Prober::new).transpose()?,
            start: Instant::now(),
            has_sent_to_rds: AtomicBool::new(false),
            interrupted: CancellationToken::new(),
        })
    }

    /// Returns the value of the named version, or else of the current one.
    pub async fn read_current(&self, named: Option<&str>) -> Result<SecretString> {
        let attempts = if named.is_some() {
            MAX_READ_ATTEMPTS
        } else {
            1
        };
        for attempt in 0..attempts {
            if attempt > 0 {
                self.sleep(READ_RETRY_DELAY).await;
            }
            if let Some(version) = self.secrets.read(named).await? {
                return Ok(version.text);
            }
        }
        Err(self.secrets.missing().detail("Or it has no value yet."))
    }

    /// Returns when the current version was made.
    pub async fn current_created(&self) -> Result<Option<SystemTime>> {
        self.secrets.current_created().await
    }
}

impl Backend for AwsBackend {
    /// Counts time spent suspended, as AWS's view of the lease does.
    fn clock(&self) -> Duration {
        self.start
            .elapsed()
            .max(self.secrets.created.elapsed().unwrap_or_default())
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn random(&self, bytes: &mut [u8]) {
        aws_lc_rs::rand::fill(bytes).expect("the system has randomness");
    }

    async fn describe_secret(&self) -> Result<Secret> {
        Box::pin(self.secrets.describe()).await
    }

    async fn read(&self, version: &str) -> Result<Option<Version>> {
        Box::pin(self.secrets.read(Some(version))).await
    }

    async fn put(&self, version: &str, text: &SecretString) -> Result<()> {
        Box::pin(self.secrets.put(version, text)).await
    }

    async fn move_label(&self, label: &str, from: Option<&str>, to: Option<&str>) -> Result<bool> {
        Box::pin(self.secrets.move_label(label, from, to)).await
    }

    async fn describe_server(&self, target: &Target) -> Result<Server> {
        match target {
            Target::RdsInstance(id) => Box::pin(rds::describe_instance(&self.aws, id)).await,
            Target::RdsCluster(id) => Box::pin(rds::describe_cluster(&self.aws, id)).await,
            Target::CacheGroup(id) => Box::pin(cache::describe_group(&self.aws, id)).await,
            Target::CacheUser(id) => {
                Box::pin(cache::describe_user(&self.aws, id, self.can_log_in())).await
            }
        }
        .map_err(|error| error.context(format!("cannot change the password of {target}")))
    }

    async fn send(&self, target: &Target, change: Change<'_>, timeout: Duration) -> SendOutcome {
        let (Change::Introduce { new: password, .. } | Change::Retire { keep: password }) = change;
        if self.interrupted.is_cancelled() {
            return SendOutcome::Refused(crate::interruption());
        }
        self.has_sent_to_rds
            .store(!target.is_cache(), Ordering::Relaxed);
        let sending = async {
            match target {
                Target::RdsInstance(id) => {
                    Box::pin(rds::modify_instance(&self.aws, id, password)).await
                }
                Target::RdsCluster(id) => {
                    Box::pin(rds::modify_cluster(&self.aws, id, password)).await
                }
                Target::CacheGroup(id) => {
                    Box::pin(cache::modify_group(&self.aws, id, change)).await
                }
                Target::CacheUser(id) => Box::pin(cache::modify_user(&self.aws, id, change)).await,
            }
        };
        let sent = tokio::time::timeout(timeout, sending)
            .await
            .unwrap_or_else(|_| SendOutcome::Unknown(Error::failed("AWS did not answer in time")));
        if matches!(sent, SendOutcome::Busy(_) | SendOutcome::Refused(_)) {
            self.has_sent_to_rds.store(false, Ordering::Relaxed);
        }
        sent
    }

    async fn resets(&self, target: &Target, since: SystemTime) -> Result<Vec<Reset>> {
        Box::pin(rds::resets(&self.aws, target, since)).await
    }

    fn can_log_in(&self) -> bool {
        self.prober.is_some()
    }

    async fn log_in(&self, server: &Server, password: &str) -> Result<bool> {
        let prober = self
            .prober
            .as_ref()
            .ok_or_else(|| Error::failed("there is no way to log in"))?;
        Box::pin(prober.log_in(server, password)).await
    }
}

/// Returns what the reply to a change proves.
fn classify_reply<T, E>(action: &str, reply: Result<T, SdkError<E>>) -> SendOutcome
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Err(failure) = reply else {
        return SendOutcome::Accepted;
    };
    let error = explain(action, &failure);
    let is_refusal = failure.code().is_some()
        && failure
            .raw_response()
            .is_some_and(|response| response.status().is_client_error());
    let is_state = failure
        .code()
        .is_some_and(|code| code.starts_with("Invalid") && code.contains("State"));
    if never_sent(&failure) || is_refusal && (is_state || is_throttling(&failure)) {
        SendOutcome::Busy(error)
    } else if is_refusal {
        SendOutcome::Refused(error)
    } else {
        SendOutcome::Unknown(error)
    }
}

/// Returns the one item that a describe call was asked for.
fn single_item<T, E>(
    aws: &Aws,
    action: &str,
    reply: Result<Option<Vec<T>>, SdkError<E>>,
) -> Result<T>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let missing = || {
        Error::failed(format!("it does not exist in {}", aws.region()))
            .hint("Check the identifier, the region and the account.")
    };
    match reply {
        Ok(found) => found.into_iter().flatten().next().ok_or_else(missing),
        Err(failure) if failure.code().is_some_and(|code| code.contains("NotFound")) => {
            Err(missing())
        }
        Err(failure) => Err(explain(action, &failure)),
    }
}

/// Refuses a status that does not pass by itself.
fn check_status(status: &str) -> Result<()> {
    let lasting = [
        "stop",
        "delet",
        "failed",
        "create-failed",
        "inaccessible",
        "incompatible",
        "storage-full",
        "restore-error",
    ];
    if lasting.iter().any(|start| status.starts_with(start)) {
        return Err(Error::failed(format!("it is {status}")).hint("Start or repair it first."));
    }
    Ok(())
}

fn address(host: Option<&str>, port: Option<i32>) -> Option<(String, u16)> {
    Some((host?.to_owned(), port?.try_into().ok()?))
}
