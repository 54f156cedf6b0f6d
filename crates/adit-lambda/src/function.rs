//! Which function, and whether it is ready to be called.

use std::fmt;
use std::time::Duration;

use adit_aws::{Aws, Service, explain, never_sent};
use adit_core::{Backoff, Error, ErrorKind, Reporter, Result, duration};
use aws_sdk_lambda::types::{LastUpdateStatus, State};
use tokio::time::{Instant, sleep};

use crate::retry::{Retry, SHORT_TIMEOUT};

/// The longest that Lambda lets a call run while its caller waits.
const MAX_RUN_TIME: Duration = Duration::from_mins(15);
/// The time for a cold start and the way there and back, which the function's own timeout leaves
/// out.
const REPLY_MARGIN: Duration = Duration::from_secs(30);

const MIN_POLL_DELAY: Duration = Duration::from_secs(1);
const MAX_POLL_DELAY: Duration = Duration::from_secs(4);

/// A Lambda function, with the version or alias to call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// A name or an ARN, without a qualifier.
    pub(crate) reference: String,
    pub(crate) qualifier: Option<String>,
}

impl Function {
    /// Parses a name or an ARN, which may end in a qualifier. If one is also given apart, the two
    /// must agree.
    pub fn new(reference: &str, qualifier: Option<&str>) -> Result<Self> {
        let is_word = |word: &str| {
            (1..=170).contains(&word.len())
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.$".contains(c))
        };
        let parts: Vec<&str> = reference.split(':').collect();
        let name_at = parts
            .iter()
            .position(|part| *part == "function")
            .filter(|at| *at > 0 && parts.len() > 2)
            .map_or(0, |at| at + 1);
        if !parts.iter().copied().chain(qualifier).all(is_word)
            || !(name_at + 1..=name_at + 2).contains(&parts.len())
        {
            return Err(
                Error::usage("the function's name or qualifier is not valid")
                    .hint("Give a name or an ARN, and a version or an alias."),
            );
        }
        match (parts.get(name_at + 1), qualifier) {
            (Some(first), Some(second)) if *first != second => Err(Error::usage(format!(
                "the function's name ends in :{first}, and the qualifier is {second}"
            ))),
            (first, second) => Ok(Self {
                reference: parts[..=name_at].join(":"),
                qualifier: first.copied().or(second).map(str::to_owned),
            }),
        }
    }

    /// Returns the bare name.
    pub(crate) fn name(&self) -> &str {
        self.reference.rsplit(':').next().unwrap_or_default()
    }

    /// Returns the account, if the function was given by an ARN.
    pub(crate) fn account(&self) -> Option<&str> {
        self.reference.rsplit(':').nth(2)
    }

    /// Returns the region, if the function was given by a whole ARN.
    pub(crate) fn region(&self) -> Option<&str> {
        self.reference.rsplit(':').nth(3)
    }

    /// Returns what an aws command needs at its end to reach the function's region.
    pub(crate) fn region_flag(&self) -> String {
        let flag = self.region().map(|region| format!(" --region {region}"));
        flag.unwrap_or_default()
    }

    /// Returns the advice on where to read the function's log.
    pub(crate) fn log_hint(&self) -> String {
        format!(
            "See the function's log: aws logs tail /aws/lambda/{}{}",
            self.name(),
            self.region_flag()
        )
    }

    /// Waits out a creation or an update, during which the old code would run. Returns how long a
    /// reply can take.
    pub(crate) async fn await_ready(
        &self,
        aws: &Aws,
        timeout: Duration,
        reporter: &dyn Reporter,
    ) -> Result<Duration> {
        let client = aws_sdk_lambda::Client::new(&aws.config(Service::Lambda));
        let start = Instant::now();
        let mut retry = Retry::new(format!("check {self}"), reporter);
        let mut poll_delays = Backoff::new(MIN_POLL_DELAY, MAX_POLL_DELAY);
        loop {
            let call = client
                .get_function_configuration()
                .function_name(&self.reference)
                .set_qualifier(self.qualifier.clone());
            let found = match call.send().await {
                Ok(found) => found,
                Err(failure)
                    if failure
                        .as_service_error()
                        .is_some_and(|error| error.is_resource_not_found_exception()) =>
                {
                    return Err(self.missing(aws));
                }
                Err(failure) => {
                    let error = explain("lambda:GetFunctionConfiguration", &failure);
                    if error.kind() == ErrorKind::Unreachable {
                        let retry_timeout = if never_sent(&failure) {
                            timeout.min(SHORT_TIMEOUT)
                        } else {
                            timeout
                        };
                        retry.pause(error, retry_timeout).await?;
                        continue;
                    }
                    if error.kind() != ErrorKind::Denied {
                        return Err(error);
                    }
                    reporter.warn(
                        &error
                            .context(format!("cannot tell whether {self} is still being updated")),
                    );
                    return Ok(MAX_RUN_TIME + REPLY_MARGIN);
                }
            };
            tracing::debug!(state = ?found.state, update = ?found.last_update_status, "described the function");
            match (&found.state, &found.last_update_status) {
                (Some(State::Pending), _) | (_, Some(LastUpdateStatus::InProgress)) => {}
                (Some(State::Failed), _) | (_, Some(LastUpdateStatus::Failed)) => {
                    return Err(Error::failed(format!(
                        "the last deployment of {self} failed, so old code or none would run"
                    ))
                    .detail(
                        found
                            .state_reason
                            .or(found.last_update_status_reason)
                            .unwrap_or_default(),
                    )
                    .hint("Deploy it again."));
                }
                _ => {
                    let seconds = found.timeout.and_then(|seconds| seconds.try_into().ok());
                    return Ok(seconds
                        .map_or(MAX_RUN_TIME, Duration::from_secs)
                        .min(MAX_RUN_TIME)
                        + REPLY_MARGIN);
                }
            }
            if start.elapsed() >= timeout {
                let summary = format!(
                    "{self} was still being created or updated after {}",
                    duration::format(timeout)
                );
                return Err(Error::new(ErrorKind::TimedOut, summary));
            }
            reporter.progress(&format!("waiting for {self} to be created or updated"));
            sleep(poll_delays.next_delay()).await;
        }
    }

    /// Returns the error for a function that does not exist.
    pub(crate) fn missing(&self, aws: &Aws) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no function {self} in {}", aws.region()),
        )
        .hint("Check the name, the qualifier, the region and the account.")
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.qualifier
            .iter()
            .try_for_each(|qualifier| write!(f, ":{qualifier}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_name_and_qualifier() {
        for (reference, qualifier, account) in [
            ("f", Some("live"), None),
            ("f:live", None, None),
            ("f:live", Some("live"), None),
            ("123456789012:function:f:live", None, Some("123456789012")),
            (
                "arn:aws:lambda:eu-west-1:123456789012:function:f",
                Some("live"),
                Some("123456789012"),
            ),
        ] {
            let function = Function::new(reference, qualifier).unwrap();
            assert_eq!(
                (function.to_string().as_str(), function.account()),
                ("f:live", account)
            );
        }
        for (reference, qualifier) in [
            ("", None),
            ("a/b", None),
            ("f:a:b", None),
            ("f:a", Some("b")),
            ("f", Some("")),
        ] {
            assert!(Function::new(reference, qualifier).is_err(), "{reference}");
        }
    }
}
