//! Secrets Manager as the secret store, and RDS and ElastiCache as servers.

mod cache;
pub(crate) mod ownership;
pub(crate) mod rds;
mod secrets;

use std::time::{Duration, SystemTime};

use adit_aws::{Aws, explain, is_throttling, never_sent};
use adit_core::{Error, Result};
use aws_sdk_secretsmanager::error::{ProvideErrorMetadata, SdkError};

pub(crate) use self::secrets::Secrets;
use crate::document::Document;
use crate::login::{Endpoint, Prober, Protocol};
use crate::server::{Change, Description, Intent, Login, Method, Reset, SendOutcome, Server};
use crate::{Target, rules};

/// How long AWS is given to answer a change. It is well within what is left of the lease.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// A database or cache whose password AWS's API changes.
pub(crate) struct ManagedServer<'a> {
    pub aws: &'a Aws,
    /// The target that the user named. Without one, the secret names it.
    pub target: Option<&'a Target>,
    pub prober: Option<&'a Prober>,
}

impl Server for ManagedServer<'_> {
    type Target = Target;

    async fn locate(&self, document: &Document) -> Result<(Target, Description)> {
        let Some(target) = self.target.cloned().or_else(|| document.target()) else {
            return Err(Error::usage("nothing says whose password this is").hint(
                "Name an RDS instance or cluster, or an ElastiCache group or user; or put \
                 dbInstanceIdentifier in the secret. For a database user of your own, give a strategy.",
            ));
        };
        let mut server = self.describe(&target).await?;
        if let (Target::CacheUser(_), Some(host)) = (&target, document.host()) {
            let port = document.port()?.unwrap_or(Protocol::Redis.default_port());
            server.address = Some((host.to_owned(), port));
        }
        ownership::check(document, &target, &server)?;
        Ok((target, server))
    }

    async fn describe(&self, target: &Target) -> Result<Description> {
        let description = match target {
            Target::RdsInstance(_) | Target::RdsCluster(_) => {
                let found = rds::find(self.aws, target).await;
                found.and_then(rds::Found::into_changeable)
            }
            _ => look_up(self.aws, target, self.can_log_in()).await,
        };
        description
            .map_err(|error| error.context(format!("cannot change the password of {target}")))
    }

    fn check_password(&self, target: &Target, server: &Description, password: &str) -> Result<()> {
        rules::check(target, &server.engine, password)
    }

    async fn prepare(
        &self,
        target: &Target,
        server: &Description,
        intent: Intent<'_>,
    ) -> Result<Method> {
        ownership::check_alias(intent.document, target, server)?;
        if rds::needs_apply_immediately(server) && server.has_queued_changes {
            return Err(Error::failed(format!(
                "{target} has other changes that wait for its maintenance window"
            ))
            .detail("DocumentDB takes a password at once only together with them, and they can restart it.")
            .hint("Apply those changes or take them back, and run this again."));
        }
        Ok(Method::of(server))
    }

    async fn send(
        &self,
        target: &Target,
        server: &Description,
        change: Change<'_>,
        _: &(dyn Fn() -> bool + Sync),
    ) -> SendOutcome {
        let password = match change {
            Change::Introduce { new, .. } => new.password,
            Change::Retire { keep } => keep,
        };
        let aws = self.aws;
        let sending = async {
            match target {
                Target::RdsInstance(id) => Box::pin(rds::modify_instance(aws, id, password)).await,
                Target::RdsCluster(id) => {
                    Box::pin(rds::modify_cluster(aws, id, server, password)).await
                }
                Target::CacheGroup(id) => Box::pin(cache::modify_group(aws, id, change)).await,
                Target::CacheUser(id) => Box::pin(cache::modify_user(aws, id, change)).await,
            }
        };
        tokio::time::timeout(SEND_TIMEOUT, sending)
            .await
            .unwrap_or_else(|_| SendOutcome::Unknown(Error::failed("AWS did not answer in time")))
    }

    async fn resets(&self, target: &Target, since: SystemTime) -> Result<Vec<Reset>> {
        Box::pin(rds::resets(self.aws, target, since)).await
    }

    fn can_log_in(&self) -> bool {
        self.prober.is_some()
    }

    async fn log_in(&self, _: &Target, server: &Description, login: Login<'_>) -> Result<bool> {
        let prober = self
            .prober
            .ok_or_else(|| Error::failed("there is no way to log in"))?;
        let endpoint = Endpoint::of(server).map_err(|error| {
            error.hint("Leave verify_via out, and AWS's own reports confirm the change.")
        })?;
        Box::pin(prober.log_in(&endpoint, login)).await
    }
}

/// Describes a database or a cache, also a database whose password adit could not change.
pub(crate) async fn look_up(
    aws: &Aws,
    target: &Target,
    wants_address: bool,
) -> Result<Description> {
    match target {
        Target::RdsInstance(_) | Target::RdsCluster(_) => {
            Ok(rds::find(aws, target).await?.description)
        }
        Target::CacheGroup(id) => Box::pin(cache::describe_group(aws, id)).await,
        Target::CacheUser(id) => Box::pin(cache::describe_user(aws, id, wants_address)).await,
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
