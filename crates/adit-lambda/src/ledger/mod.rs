//! A record in Parameter Store, written before the call, that stops a later run from repeating it.
//!
//! Format 1: the parameter is `PATH/FUNCTION/KEY`, where KEY is the first 32 hex digits of the SHA-256
//! of the JSON array `[account or null, function, qualifier, triggers]`. Its value is a [`Record`].

mod entry;

use std::collections::BTreeMap;

use adit_core::{Error, Result};
use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

pub(crate) use self::entry::Entry;
use crate::Function;

const FORMAT: u32 = 1;

/// The place in Parameter Store where calls are recorded, and the triggers that tell them apart.
#[derive(Clone, Debug)]
pub struct Ledger {
    path: String,
    triggers: BTreeMap<String, String>,
}

impl Ledger {
    /// Checks the path. The payload is no part of a record's key, since a hash of a secret can be
    /// attacked.
    pub fn new(path: &str, triggers: BTreeMap<String, String>) -> Result<Self> {
        let path = path.trim_matches('/');
        let is_part = |part: &str| {
            !part.is_empty()
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        if !path.split('/').all(is_part) || path.len() > 512 {
            return Err(
                Error::usage("the ledger is not a Parameter Store path").hint(
                    "Write it as /adit/ledger, with letters, digits and _ . - between the slashes.",
                ),
            );
        }
        Ok(Self {
            path: format!("/{path}"),
            triggers,
        })
    }

    /// Returns a key that is equal for calls that would share a record. It makes no call to AWS.
    pub fn key(&self, function: &Function) -> String {
        let region = function.region().unwrap_or_default();
        format!("{region}{}", self.parameter(function, function.account()))
    }

    fn parameter(&self, function: &Function, other_account: Option<&str>) -> String {
        let qualifier = function.qualifier.as_deref().unwrap_or("$LATEST");
        let key = serde_json::json!([other_account, function.name(), qualifier, self.triggers])
            .to_string();
        format!(
            "{}/{}/{}",
            self.path,
            function.name(),
            hex::encode(&digest(&SHA256, key.as_bytes()).as_ref()[..16])
        )
    }
}

/// The value of a ledger's parameter.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    format: u32,
    state: State,
    /// Tells a run that the record is its own, when the reply to its write was lost.
    nonce: String,
    started: String,
    request_id: Option<String>,
    executed_version: Option<String>,
}

/// How far a recorded call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Started,
    Succeeded,
    Failed,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this changes, calls that released versions recorded would be made again.
    #[test]
    fn format_1_is_stable() {
        let ledger =
            Ledger::new("adit/ledger/", [("v".to_owned(), "1".to_owned())].into()).unwrap();
        for function in [
            "f",
            "f:$LATEST",
            "arn:aws:lambda:eu-west-1:123456789012:function:f",
        ] {
            assert_eq!(
                ledger.parameter(&Function::new(function, None).unwrap(), None),
                "/adit/ledger/f/ad892dc1fb954827d5cf080a775aabd4"
            );
        }
        let stored = r#"{"format":1,"state":"succeeded","nonce":"n","started":"2026-12-25T00:00:00Z","request_id":"r","executed_version":null}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Record>(stored).unwrap()).unwrap(),
            stored
        );
    }
}
