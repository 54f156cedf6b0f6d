//! Whose password is changed.

use std::fmt;
use std::str::FromStr;

use adit_core::{Error, Result};

/// Whose password a secret holds, and so how it is changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A master user's or a cache's, which AWS's API changes. With `None`, the secret names the
    /// database.
    Managed(Option<Target>),
    /// That of the database user whom the secret names, which SQL changes.
    User {
        /// Whether the user stays the same.
        strategy: Strategy,
        /// The secret of a user who may change the passwords of others, in place of `masterarn`.
        admin_secret_id: Option<String>,
    },
}

/// How a database user's password is rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// The user gets a new password.
    SingleUser,
    /// Two users take turns, and the one that is not in use gets the new password.
    AlternatingUsers,
}

/// The database or cache whose password is changed, by its identifier.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The master user of an RDS instance.
    RdsInstance(String),
    /// The master user of an Aurora or Multi-AZ cluster.
    RdsCluster(String),
    /// The AUTH token of a replication group.
    CacheGroup(String),
    /// An ElastiCache user.
    CacheUser(String),
}

impl Target {
    /// Returns the target of the first identifier that is given. They come in the order of the
    /// variants, and the caller allows one at most.
    pub fn first_of(ids: [Option<&str>; 4]) -> Result<Option<Self>> {
        let kinds = [
            Self::RdsInstance,
            Self::RdsCluster,
            Self::CacheGroup,
            Self::CacheUser,
        ];
        match ids
            .into_iter()
            .zip(kinds)
            .find_map(|(id, kind)| Some((id?, kind)))
        {
            // Given none, AWS would describe them all, and the first would be taken for the target.
            Some((id, _)) if id.trim().is_empty() => Err(Error::usage(
                "the database's or cache's identifier is empty",
            )),
            found => Ok(found.map(|(id, kind)| kind(id.to_owned()))),
        }
    }

    /// Returns the identifier as the user gave it.
    pub(crate) fn id(&self) -> &str {
        let (Self::RdsInstance(id)
        | Self::RdsCluster(id)
        | Self::CacheGroup(id)
        | Self::CacheUser(id)) = self;
        id
    }

    /// Returns whether it is ElastiCache's.
    pub(crate) fn is_cache(&self) -> bool {
        matches!(self, Self::CacheGroup(_) | Self::CacheUser(_))
    }
}

impl Strategy {
    /// Returns the word that flags and arguments use.
    pub fn name(self) -> &'static str {
        match self {
            Self::SingleUser => "single-user",
            Self::AlternatingUsers => "alternating-users",
        }
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::SingleUser, Self::AlternatingUsers]
            .into_iter()
            .find(|strategy| strategy.name() == text)
            .ok_or_else(|| Error::usage("the strategy must be single-user or alternating-users"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RdsInstance(id) => write!(f, "RDS instance {id}"),
            Self::RdsCluster(id) => write!(f, "RDS cluster {id}"),
            Self::CacheGroup(id) => write!(f, "ElastiCache group {id}"),
            Self::CacheUser(id) => write!(f, "ElastiCache user {id}"),
        }
    }
}
