//! The call itself, and what each kind of failure proves.

use std::time::Duration;

use adit_aws::{Aws, Service, explain, never_sent};
use adit_core::{Error, ErrorKind, ExposeSecret, Reporter, duration};
use aws_sdk_lambda::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_lambda::operation::invoke::InvokeError;
use aws_sdk_lambda::types::LogType;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::retry::{Retry, SHORT_TIMEOUT};
use crate::{Invocation, Reply, interruption, reply, unless_interrupted};

/// A call that gave no result, by whether the function ran.
pub(crate) enum CallError {
    /// It is proved not to have started.
    NotStarted(Error),
    /// It ran, perhaps in part.
    Failed(Error, Box<Reply>),
    /// It may have run.
    Unknown(Error),
}

/// What a failed request proves, and so whether it may be sent again.
#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// The function did not start, for a reason that passes.
    Retry,
    /// The function did not start, for a reason that may be for good.
    RetryBriefly,
    /// The function did not start, and would not next time.
    Refused,
    /// The function may have started.
    Unknown,
}

/// Sends the request, and sends it again for up to `start_timeout` while AWS's answer proves that
/// the function did not start. Each attempt waits `reply_timeout` for its answer.
pub(crate) async fn invoke(
    aws: &Aws,
    invocation: &Invocation,
    start_timeout: Duration,
    reply_timeout: Duration,
    reporter: &dyn Reporter,
    interrupted: &CancellationToken,
) -> Result<Reply, CallError> {
    let Invocation {
        function, payload, ..
    } = invocation;
    let client = aws_sdk_lambda::Client::new(&aws.config_without_retries(Service::Lambda));
    let mut retry = Retry::new(format!("call {function}"), reporter);
    let mut log_type = Some(LogType::Tail);
    while !interrupted.is_cancelled() {
        reporter.progress(&format!("waiting for {function} to answer"));
        tracing::info!(?reply_timeout, "sending the request");
        let request = client
            .invoke()
            .function_name(&function.reference)
            .set_qualifier(function.qualifier.clone())
            .set_log_type(log_type.clone())
            .payload(payload.text().expose_secret().as_bytes().to_vec().into());
        let sending = timeout(reply_timeout, request.send());
        let failure = match interrupted.run_until_cancelled(sending).await {
            Some(Ok(Ok(output))) => return reply::read(invocation, &output),
            Some(Ok(Err(failure))) => failure,
            Some(Err(_)) => {
                let summary = format!("no answer came in {}", duration::format(reply_timeout));
                return Err(CallError::Unknown(Error::new(ErrorKind::TimedOut, summary)));
            }
            None => return Err(CallError::Unknown(interruption())),
        };

        let header = |name: &str| failure.raw_response()?.headers().get(name);
        let request_id = header("x-amzn-requestid");
        let error = match failure.code() {
            Some("ResourceNotFoundException") => function.missing(aws),
            _ => explain("lambda:InvokeFunction", &failure),
        };
        let verdict = verdict(&failure, &error);
        tracing::info!(
            code = failure.code(),
            request_id,
            ?verdict,
            "the request failed"
        );
        let retry_timeout = match verdict {
            Verdict::Retry => start_timeout,
            Verdict::RetryBriefly => start_timeout.min(SHORT_TIMEOUT),
            Verdict::Refused if log_type.is_some() && is_log_refused(&failure) => {
                log_type = None;
                continue;
            }
            Verdict::Refused => return Err(CallError::NotStarted(error)),
            Verdict::Unknown => {
                // The usual advice is to try again, which could run the function twice.
                let mut error = error.without_hints();
                if let Some(id) = request_id {
                    error = error.detail(format!("Request id: {id}"));
                }
                return Err(CallError::Unknown(error));
            }
        };
        let suggested_delay = header("retry-after")
            .and_then(|seconds| seconds.parse().ok())
            .map_or(Duration::ZERO, Duration::from_secs);
        let pause = retry.pause_at_least(suggested_delay, error, retry_timeout);
        unless_interrupted(interrupted, pause)
            .await
            .map_err(CallError::NotStarted)?;
    }
    Err(CallError::NotStarted(interruption()))
}

/// Returns whether AWS refused the call for asking for the log, which a function on Managed
/// Instances cannot give. Only AWS's message tells this from other invalid parameters.
fn is_log_refused(failure: &SdkError<InvokeError>) -> bool {
    failure
        .message()
        .is_some_and(|message| message.contains("Tail logs"))
}

fn verdict(failure: &SdkError<InvokeError>, explained: &Error) -> Verdict {
    if never_sent(failure) {
        return if explained.kind() == ErrorKind::Unreachable {
            Verdict::RetryBriefly
        } else {
            Verdict::Refused
        };
    }
    let status = failure
        .raw_response()
        .map_or(0, |response| response.status().as_u16());
    verdict_by_name(
        failure.code().unwrap_or_default(),
        status,
        failure.message().unwrap_or_default(),
    )
}

/// Judges an error by its name, since one status covers errors from before and after the start.
fn verdict_by_name(code: &str, status: u16, message: &str) -> Verdict {
    const REFUSED_GATEWAY: [&str; 8] = [
        "KMS",
        "InvalidSubnetID",
        "InvalidSecurityGroupID",
        "SubnetIPAddress",
        "InvalidRuntime",
        "InvalidZipFile",
        "ENILimit",
        "EC2AccessDenied",
    ];
    match code.trim_end_matches("Exception") {
        "TooManyRequests"
        | "ResourceConflict"
        | "SnapStartNotReady"
        | "CodeArtifactUserPending"
        | "ResourceNotReady"
        | "ENINotReady"
        | "EC2Throttled" => Verdict::Retry,
        "AccessDenied" if message.contains("cannot be assumed") => Verdict::RetryBriefly,
        "" => Verdict::Unknown,
        _ if matches!(status, 400 | 403 | 404 | 413 | 415) => Verdict::Refused,
        name if REFUSED_GATEWAY.iter().any(|start| name.starts_with(start)) => Verdict::Refused,
        _ => Verdict::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_proven_non_start_is_retried() {
        for (code, status, message, expected) in [
            ("TooManyRequestsException", 429, "", Verdict::Retry),
            ("ResourceNotReadyException", 502, "", Verdict::Retry),
            (
                "AccessDeniedException",
                403,
                "The role cannot be assumed by Lambda.",
                Verdict::RetryBriefly,
            ),
            ("AccessDeniedException", 403, "", Verdict::Refused),
            ("KMSDisabledException", 502, "", Verdict::Refused),
            ("ServiceException", 500, "", Verdict::Unknown),
            ("EFSIOException", 410, "", Verdict::Unknown),
            ("BrandNewException", 502, "", Verdict::Unknown),
            ("", 429, "", Verdict::Unknown),
            ("", 403, "", Verdict::Unknown),
        ] {
            assert_eq!(
                verdict_by_name(code, status, message),
                expected,
                "{code} {status}"
            );
        }
    }
}
