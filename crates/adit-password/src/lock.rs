//! The id of a version that adit puts under `AWSPENDING`. It is the lock's only record.
//!
//! A change through AWS's API has `adit1-PURPOSE-BEGAN-LEASE-RANDOM`. BEGAN is in Unix seconds by
//! AWS's clock, and LEASE in seconds from the version's creation. Nothing in it derives from a
//! password.
//!
//! A change by SQL has `adituser1-OVERLAP-PURPOSE-BEGAN-LEASE-RANDOM`. A release that knows only the
//! first form takes that for someone else's rotation, and so never sends its password to RDS.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::server::Overlap;

/// The parts of a pending version's id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LockId {
    /// The overlap of a change by SQL. A run that takes over keeps to it, whatever it would choose.
    pub sql_overlap: Option<Overlap>,
    pub purpose: Purpose,
    /// A time that is later than all that earlier rotations did, and no later than this one's first
    /// send. A run that takes over keeps it.
    pub began: SystemTime,
    pub lease: Duration,
    pub random: String,
}

/// What the holder of the lock is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Sets a new password, and promotes it.
    Change,
    /// Sends the current password again, and promotes nothing.
    Force,
    /// Takes the old password off a server that has two.
    Retire,
}

impl LockId {
    /// Parses a version id, or returns `None` if adit did not make it.
    pub fn parse(version: &str) -> Option<Self> {
        let parts: Vec<&str> = version.split('-').collect();
        let (sql_overlap, rest) = match parts[..] {
            ["adit1", ref rest @ ..] => (None, rest),
            ["adituser1", overlap, ref rest @ ..] => {
                let overlap = [Overlap::None, Overlap::TwoPasswords, Overlap::TwoUsers]
                    .into_iter()
                    .find(|known| overlap_name(*known) == overlap)?;
                (Some(overlap), rest)
            }
            _ => return None,
        };
        let [purpose, began, lease, random] = *rest else {
            return None;
        };
        let seconds = |text: &str| {
            text.parse::<u32>()
                .ok()
                .map(|seconds| Duration::from_secs(seconds.into()))
        };
        Some(Self {
            sql_overlap,
            purpose: [Purpose::Change, Purpose::Force, Purpose::Retire]
                .into_iter()
                .find(|known| known.name() == purpose)?,
            began: SystemTime::UNIX_EPOCH + seconds(began)?,
            lease: seconds(lease)?,
            random: random.to_owned(),
        })
    }
}

impl fmt::Display for LockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let began = self
            .began
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        match self.sql_overlap {
            None => f.write_str("adit1")?,
            Some(overlap) => write!(f, "adituser1-{}", overlap_name(overlap))?,
        }
        write!(
            f,
            "-{}-{began}-{}-{}",
            self.purpose.name(),
            self.lease.as_secs(),
            self.random
        )
    }
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Change => "change",
            Self::Force => "force",
            Self::Retire => "retire",
        }
    }
}

fn overlap_name(overlap: Overlap) -> &'static str {
    match overlap {
        Overlap::None => "one",
        Overlap::TwoPasswords => "dual",
        Overlap::TwoUsers => "pair",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this changes, rotations that released versions left half done become somebody else's.
    #[test]
    fn format_1_is_stable() {
        for purpose in ["change", "force", "retire"] {
            let stored = format!("adit1-{purpose}-1798156800-120-0123456789abcdef01234567");
            let id = LockId::parse(&stored).unwrap();
            assert_eq!((id.to_string(), id.lease.as_secs()), (stored, 120));
        }
        assert_eq!(LockId::parse("5e1b1b1c-0c1d-4c57-8e0e-3f1a2b3c4d5e"), None);
    }

    #[test]
    fn user_format_1_is_stable_and_fits_a_version_id() {
        for (name, overlap) in [
            ("one", Overlap::None),
            ("dual", Overlap::TwoPasswords),
            ("pair", Overlap::TwoUsers),
        ] {
            let stored = format!("adituser1-{name}-change-1798156800-120-0123456789abcdef01234567");
            assert!(stored.len() <= 64);
            let id = LockId::parse(&stored).unwrap();
            assert_eq!((id.to_string(), id.sql_overlap), (stored, Some(overlap)));
        }
    }
}
