//! Destinations by name: `rds:NAME`, `elasticache:NAME` and `eks:NAME`.

mod cache;
mod eks;
mod rds;
pub mod token;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use adit_aws::{Aws, explain};
use adit_core::{Error, ErrorKind, Result};
use adit_remote::{Route, Target};
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};

use crate::{Account, similar};

const MAX_LENGTH: usize = 255;

/// The name of a database, a cache or a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub kind: Kind,
    /// Its identifier. For RDS it may be an ARN.
    pub name: String,
}

/// The service that a [`Destination`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rds,
    ElastiCache,
    Eks,
}

/// Where a [`Destination`] listens, and what a client must know of it.
#[derive(Clone, Debug)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub details: Details,
    network: Network,
}

/// What is particular to each kind of [`Server`].
#[derive(Clone, Debug)]
pub enum Details {
    Database {
        /// As RDS names it, such as `aurora-postgresql`.
        engine: String,
        master_user: Option<String>,
        /// The database that was created with it.
        database: Option<String>,
        has_iam_login: bool,
    },
    Cache {
        engine: String,
        has_tls: bool,
        is_serverless: bool,
    },
    Kubernetes {
        /// The PEM of the cluster's authority, in base64.
        certificate_authority: Option<String>,
    },
}

/// What leads to a server's VPC. Most take further calls, which a user who names a target is spared.
#[derive(Clone, Debug)]
enum Network {
    Vpc(String),
    DatabaseSubnetGroup(String),
    CacheNode(String),
    Subnet(String),
    Unknown,
}

impl Kind {
    /// Returns the kind that is written with this word before its colon.
    pub fn from_prefix(prefix: &str) -> Option<Self> {
        [Self::Rds, Self::ElastiCache, Self::Eks]
            .into_iter()
            .find(|kind| kind.prefix() == prefix)
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Rds => "rds",
            Self::ElastiCache => "elasticache",
            Self::Eks => "eks",
        }
    }
}

impl Destination {
    /// Asks AWS where it listens.
    pub async fn find(&self, aws: &Aws) -> Result<Server> {
        let name = &self.name;
        let found = match self.kind {
            Kind::Rds => Box::pin(rds::find(aws, name)).await,
            Kind::ElastiCache => Box::pin(cache::find(aws, name)).await,
            Kind::Eks => Box::pin(eks::find(aws, name)).await,
        };
        if let Some(server) =
            found.map_err(|error| error.context(format!("cannot reach {self}")))?
        {
            return Ok(server);
        }
        let (what, known) = match self.kind {
            Kind::Rds => ("RDS instance or cluster", Box::pin(rds::names(aws)).await),
            Kind::ElastiCache => ("ElastiCache cache", Box::pin(cache::names(aws)).await),
            Kind::Eks => ("EKS cluster", Box::pin(eks::names(aws)).await),
        };
        let summary = format!("there is no {what} {name} in {}", aws.region());
        Err(Error::new(ErrorKind::NotFound, summary)
            .detail(similar::sentence(name, &known))
            .hint("Check the name, the region and the account."))
    }

    /// Returns the route to its server: through `via`, or else through an instance in its VPC.
    pub async fn route(
        &self,
        account: &Account,
        server: &Server,
        via: Option<Target>,
        wait: Duration,
    ) -> Result<Route> {
        let target = match via {
            Some(target) => target,
            None => Target::Vpc(Box::pin(server.vpc(account)).await.map_err(|error| {
                error
                    .context(format!("cannot find the VPC of {self}"))
                    .hint("With a named instance to go through, adit does not need it.")
            })?),
        };
        Ok(Route {
            name: Some(self.to_string()),
            ..Route::new(target, Some(server.host.clone()), server.port, wait)
        })
    }
}

impl Server {
    /// Creates a server, or the error for one that has no address. `status` is AWS's word for its state.
    fn new(
        address: (Option<&str>, Option<i32>),
        status: Option<&str>,
        details: Details,
        network: Network,
    ) -> Result<Self> {
        let status = status.unwrap_or("unknown").to_lowercase();
        if status.starts_with("stop") {
            return Err(
                Error::new(ErrorKind::Unreachable, format!("it is {status}")).hint("Start it."),
            );
        }
        let port = address.1.and_then(|port| u16::try_from(port).ok());
        let Some((host, port)) = address.0.zip(port) else {
            let summary = format!("it has no address, and its status is {status}");
            return Err(
                Error::new(ErrorKind::Unreachable, summary).hint("Wait until it is available.")
            );
        };
        Ok(Self {
            host: host.to_owned(),
            port,
            details,
            network,
        })
    }

    /// Refuses a server that is known to take no IAM login.
    pub fn check_iam_login(&self) -> Result<()> {
        match self.details {
            Details::Database { has_iam_login: false, .. } => {
                Err(Error::failed("IAM logins are turned off")
                    .hint("Turn them on. In Terraform, the argument is `iam_database_authentication_enabled`."))
            }
            Details::Cache { has_tls: false, .. } => {
                Err(Error::failed("an IAM login needs in-transit encryption, which is turned off"))
            }
            _ => Ok(()),
        }
    }

    async fn vpc(&self, account: &Account) -> Result<String> {
        let aws = account.aws();
        let vpc = match &self.network {
            Network::Vpc(id) => Some(id.clone()),
            Network::DatabaseSubnetGroup(name) => rds::vpc_of_subnet_group(aws, name).await?,
            Network::CacheNode(id) => cache::vpc_of_node(aws, id).await?,
            Network::Subnet(id) => account.client.vpc_of_subnet(id).await?,
            Network::Unknown => None,
        };
        vpc.ok_or_else(|| Error::failed("AWS names none"))
    }
}

impl Network {
    fn of(kind: fn(String) -> Self, name: Option<&str>) -> Self {
        name.map_or(Self::Unknown, |name| kind(name.to_owned()))
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (prefix, name) = text.split_once(':').unwrap_or_default();
        let kind = Kind::from_prefix(prefix);
        let is_arn = kind == Some(Kind::Rds) && name.starts_with("arn:");
        let is_allowed =
            |c: char| c.is_ascii_alphanumeric() || "-_".contains(c) || is_arn && c == ':';
        match kind {
            Some(kind)
                if (1..=MAX_LENGTH).contains(&name.len()) && name.chars().all(is_allowed) =>
            {
                let name = name.to_owned();
                Ok(Self { kind, name })
            }
            _ => {
                let shown: String = text.chars().take(60).collect();
                Err(Error::usage(format!("{shown:?} is not a destination")).hint(
                    "Write rds:NAME, elasticache:NAME or eks:NAME, with AWS's identifier and not a host name.",
                ))
            }
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind.prefix(), self.name)
    }
}

/// Returns a description, or `None` if AWS says that there is no such thing.
fn described<T, E>(action: &str, reply: Result<T, SdkError<E>>) -> Result<Option<T>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match reply {
        Ok(reply) => Ok(Some(reply)),
        Err(failure) if failure.code().is_some_and(|code| code.contains("NotFound")) => Ok(None),
        Err(failure) => Err(explain(action, &failure)),
    }
}

/// Returns the first server that was found. A failed call counts only if none was, since a policy
/// may allow the one call that this name needs and no other.
fn first_found<const N: usize>(outcomes: [Result<Option<Server>>; N]) -> Result<Option<Server>> {
    let mut errors = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(Some(server)) => return Ok(Some(server)),
            Ok(None) => {}
            Err(error) => errors.push(error),
        }
    }
    let telling = errors
        .into_iter()
        .min_by_key(|error| error.kind() != ErrorKind::Unreachable);
    telling.map_or(Ok(None), Err)
}
