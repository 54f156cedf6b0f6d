//! The real [`Backend`].

mod cache;
mod rds;
mod secrets;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use adit_aws::{Aws, explain, is_throttling, never_sent};
use adit_core::{Error, ErrorKind, Result, SecretString};
use aws_sdk_secretsmanager::error::{ProvideErrorMetadata, SdkError};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::secrets::Secrets;
use crate::backend::{Backend, Change, Reset, Secret, Sent, Server, Version};
use crate::login::Prober;
use crate::{Target, Verification};

pub(crate) struct AwsBackend {
    aws: Aws,
    secrets: Secrets,
    prober: Option<Prober>,
    start: Instant,
    /// Whether RDS may have a password that is not the secret's current one.
    pub has_sent_to_rds: AtomicBool,
    /// After this nothing more is sent, since there may be no time to finish.
    pub interrupted: CancellationToken,
}

impl AwsBackend {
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

    pub async fn read_current(&self, named: Option<&str>) -> Result<SecretString> {
        let mut version = self.secrets.read(named).await?;
        for _ in 0..10 {
            if version.is_none() && named.is_some() {
                self.sleep(Duration::from_millis(500)).await;
                version = self.secrets.read(named).await?;
            }
        }
        version
            .map(|version| version.text)
            .ok_or_else(|| self.secrets.missing().detail("Or it has no value yet."))
    }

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

    async fn send(&self, target: &Target, change: Change<'_>, limit: Duration) -> Sent {
        let (Change::Introduce { new: password, .. } | Change::Retire { keep: password }) = change;
        if self.interrupted.is_cancelled() {
            return Sent::Refused(Error::new(
                ErrorKind::Interrupted,
                "the rotation was interrupted",
            ));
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
        let sent = tokio::time::timeout(limit, sending)
            .await
            .unwrap_or_else(|_| Sent::Unknown(Error::failed("AWS did not answer in time")));
        if matches!(sent, Sent::Busy(_) | Sent::Refused(_)) {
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

/// What the reply to a change proves.
fn judge<T, E>(action: &str, reply: Result<T, SdkError<E>>) -> Sent
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Err(failure) = reply else {
        return Sent::Accepted;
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
        Sent::Busy(error)
    } else if is_refusal {
        Sent::Refused(error)
    } else {
        Sent::Unknown(error)
    }
}

/// The one thing that a describe call was asked for.
fn only<T, E>(aws: &Aws, action: &str, reply: Result<Option<Vec<T>>, SdkError<E>>) -> Result<T>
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

/// States that do not pass by themselves are errors.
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
