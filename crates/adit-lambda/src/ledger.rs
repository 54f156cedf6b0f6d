//! A record in Parameter Store, written before the call, that stops a later run from repeating it.
//!
//! Format 1: the parameter is `PATH/FUNCTION/KEY`, where KEY is the first 32 hex digits of the SHA-256
//! of the JSON array `[account or null, function, qualifier, triggers]`. Its value is a [`Record`].

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use adit_aws::{Aws, Service, explain};
use adit_core::{Effect, Error, ErrorKind, Reporter, Result};
use aws_lc_rs::digest::{SHA256, digest};
use aws_sdk_ssm::types::ParameterType;
use serde::{Deserialize, Serialize};

use crate::{Function, Reply};

const FORMAT: u32 = 1;

#[derive(Clone, Debug)]
pub struct Ledger {
    path: String,
    triggers: BTreeMap<String, String>,
}

impl Ledger {
    /// The payload is no part of the key, since a hash of a secret can be attacked.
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

    /// Calls with the same one share a record.
    pub fn key(&self, function: &Function) -> String {
        self.parameter(function, function.account())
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

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Started,
    Succeeded,
    Failed,
}

/// One invocation's place in the ledger.
pub(crate) struct Book {
    ssm: aws_sdk_ssm::Client,
    /// A repeated delete could remove the next run's record.
    ssm_once: aws_sdk_ssm::Client,
    parameter: String,
    function: Function,
    own: Record,
}

impl Book {
    pub async fn open(aws: &Aws, ledger: &Ledger, function: &Function) -> Result<Self> {
        // A function has one key, whether it is given by name or by ARN.
        let other_account = match function.account() {
            Some(account) if account != aws.identity().await?.account => Some(account),
            _ => None,
        };
        let own = Record {
            format: FORMAT,
            state: State::Started,
            nonce: uuid::Uuid::new_v4().to_string(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            request_id: None,
            executed_version: None,
        };
        Ok(Self {
            ssm: aws_sdk_ssm::Client::new(&aws.config(Service::Ssm)),
            ssm_once: aws_sdk_ssm::Client::new(&aws.config_without_retries(Service::Ssm)),
            parameter: ledger.parameter(function, other_account),
            function: function.clone(),
            own,
        })
    }

    /// An error for any other record.
    pub async fn earlier_success(&self, reporter: &dyn Reporter) -> Result<Option<Reply>> {
        self.read()
            .await?
            .map_or(Ok(None), |text| self.judge(&text, reporter))
    }

    /// Writes this run's record if there is none, and otherwise is like [`Self::earlier_success`].
    pub async fn claim(&self, reporter: &dyn Reporter) -> Result<Option<Reply>> {
        let Err(failure) = self.put(&self.own).send().await else {
            return Ok(None);
        };
        let exists = failure
            .as_service_error()
            .is_some_and(|error| error.is_parameter_already_exists());
        let error = explain("ssm:PutParameter", &failure)
            .context(format!("cannot write the ledger {}", self.parameter));
        // Reads are eventually consistent.
        for _ in 0..if exists || error.kind() == ErrorKind::Unreachable {
            10
        } else {
            0
        } {
            if let Some(text) = self.read().await? {
                return self.judge(&text, reporter);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Err(crate::not_started(error))
    }

    pub async fn record(&self, state: State, reply: &Reply) -> Result<()> {
        let record = Record {
            state,
            request_id: reply.request_id.clone(),
            executed_version: reply.executed_version.clone(),
            ..self.own.clone()
        };
        self.put(&record)
            .overwrite(true)
            .send()
            .await
            .map(drop)
            .map_err(|failure| explain("ssm:PutParameter", &failure))
    }

    /// Only after a proven non-start.
    pub async fn release(&self) -> Result<()> {
        let deleted = tokio::time::timeout(
            Duration::from_secs(30),
            self.ssm_once
                .delete_parameter()
                .name(&self.parameter)
                .send(),
        )
        .await;
        let deleted = deleted.map_err(|_| Error::failed("AWS did not answer ssm:DeleteParameter"));
        deleted
            .and_then(|reply| {
                reply
                    .map(drop)
                    .map_err(|failure| explain("ssm:DeleteParameter", &failure))
            })
            .map_err(|error| error.hint(self.how_to_allow()))
    }

    fn put(
        &self,
        record: &Record,
    ) -> aws_sdk_ssm::operation::put_parameter::builders::PutParameterFluentBuilder {
        self.ssm
            .put_parameter()
            .name(&self.parameter)
            .r#type(ParameterType::String)
            .value(serde_json::json!(record).to_string())
    }

    async fn read(&self) -> Result<Option<String>> {
        match self.ssm.get_parameter().name(&self.parameter).send().await {
            Ok(reply) => Ok(reply.parameter.and_then(|parameter| parameter.value)),
            Err(failure)
                if failure
                    .as_service_error()
                    .is_some_and(|error| error.is_parameter_not_found()) =>
            {
                Ok(None)
            }
            Err(failure) => Err(crate::not_started(
                explain("ssm:GetParameter", &failure)
                    .context(format!("cannot read the ledger {}", self.parameter)),
            )),
        }
    }

    fn judge(&self, text: &str, reporter: &dyn Reporter) -> Result<Option<Reply>> {
        let Self {
            function,
            parameter,
            ..
        } = self;
        let (effect, what) = match serde_json::from_str::<Record>(text)
            .ok()
            .filter(|record| record.format == FORMAT)
        {
            Some(record) if record.nonce == self.own.nonce => return Ok(None),
            Some(Record {
                state: State::Succeeded,
                started,
                request_id,
                executed_version,
                ..
            }) => {
                let note = Error::failed(format!(
                    "{function} was not called: the ledger shows a successful call at {started}"
                ));
                reporter.warn(&note.hint(self.how_to_allow()));
                return Ok(Some(Reply {
                    result: None,
                    executed_version,
                    request_id,
                }));
            }
            Some(Record {
                state: State::Failed,
                started,
                ..
            }) => (Effect::None, format!("a call at {started} that failed")),
            Some(Record { started, .. }) => (
                Effect::Unknown,
                format!("a call at {started} whose outcome is unknown"),
            ),
            None => (
                Effect::None,
                format!("a record in {parameter} that this version of adit cannot read"),
            ),
        };
        Err(Error::failed(format!(
            "{function} was not called: the ledger shows {what}"
        ))
        .with_effect(effect)
        .hint(function.log_hint())
        .hint(self.how_to_allow()))
    }

    fn how_to_allow(&self) -> String {
        format!(
            "To allow another call, change the triggers, or run: aws ssm delete-parameter --name {}",
            self.parameter
        )
    }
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
