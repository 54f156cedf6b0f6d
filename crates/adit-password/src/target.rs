//! Whose password is changed.

use std::fmt;

use adit_core::{Error, Result};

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

    /// Returns whether it accepts two passwords for a while, so that the old one has to be retired.
    pub(crate) fn is_cache(&self) -> bool {
        matches!(self, Self::CacheGroup(_) | Self::CacheUser(_))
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
