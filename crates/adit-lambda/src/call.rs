//! The call itself, and what each kind of failure proves.

use std::fmt::Write as _;
use std::time::Duration;

use adit_aws::{Aws, Service, explain, never_sent};
use adit_core::{Error, ErrorKind, ExposeSecret, Reporter, duration, text};
use aws_sdk_lambda::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_lambda::operation::RequestId;
use aws_sdk_lambda::operation::invoke::{InvokeError, InvokeOutput};
use aws_sdk_lambda::types::LogType;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Invocation, Reply, interruption};

/// For a network that is down and a role that is still spreading, either of which may be for good.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);
const LOG_TAIL: usize = 4096;
const LONGEST_MESSAGE: usize = 4000;

pub(crate) enum Failure {
    NotStarted(Error),
    /// It ran, perhaps in part.
    Failed(Error, Box<Reply>),
    Unknown(Error),
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Retry,
    RetryBriefly,
    Refused,
    Unknown,
}

pub(crate) async fn invoke(
    aws: &Aws,
    invocation: &Invocation,
    patience: Duration,
    limit: Duration,
    reporter: &dyn Reporter,
    interrupted: &CancellationToken,
) -> Result<Reply, Failure> {
    let Invocation {
        function, payload, ..
    } = invocation;
    let (client, start) = (
        aws_sdk_lambda::Client::new(&aws.config_without_retries(Service::Lambda)),
        Instant::now(),
    );
    let mut log_type = Some(LogType::Tail);
    while !interrupted.is_cancelled() {
        reporter.progress(&format!("waiting for {function} to answer"));
        let call = client
            .invoke()
            .function_name(&function.reference)
            .set_qualifier(function.qualifier.clone());
        let call = call
            .set_log_type(log_type.clone())
            .payload(payload.text().expose_secret().as_bytes().to_vec().into());
        let failure = match interrupted
            .run_until_cancelled(timeout(limit, call.send()))
            .await
        {
            Some(Ok(Ok(output))) => return read_reply(invocation, &output),
            Some(Ok(Err(failure))) => failure,
            Some(Err(_)) => {
                return Err(Failure::Unknown(Error::failed(format!(
                    "no answer came in {}",
                    duration::format(limit)
                ))));
            }
            None => return Err(Failure::Unknown(interruption())),
        };

        let header = |name: &str| {
            failure
                .raw_response()
                .and_then(|response| response.headers().get(name))
        };
        let mut error = match failure.code() {
            Some("ResourceNotFoundException") => function.missing(aws),
            _ => explain("lambda:InvokeFunction", &failure),
        };
        let patience = match verdict(&failure, &error) {
            Verdict::Retry => patience,
            Verdict::RetryBriefly => patience.min(SHORT_PATIENCE),
            // A function on Managed Instances cannot give its log.
            Verdict::Refused
                if error.one_line().contains("Tail logs") && log_type.take().is_some() =>
            {
                continue;
            }
            Verdict::Refused => Duration::ZERO,
            Verdict::Unknown => {
                error = Error::failed(error.summary()).detail(error.details().join("\n"));
                return Err(Failure::Unknown(
                    error.detail(
                        header("x-amzn-requestid")
                            .map(|id| format!("Request id: {id}"))
                            .unwrap_or_default(),
                    ),
                ));
            }
        };
        let suggested = header("retry-after")
            .and_then(|seconds| seconds.parse().ok())
            .map_or(Duration::ZERO, Duration::from_secs);
        let pause = (start.elapsed() / 2)
            .clamp(Duration::from_millis(250), Duration::from_secs(10))
            .mul_f64(0.5 + fastrand::f64())
            .max(suggested);
        if start.elapsed().saturating_add(pause) > patience {
            return Err(Failure::NotStarted(error));
        }
        reporter.progress(&format!("waiting to call {function}: {error}"));
        interrupted.run_until_cancelled(sleep(pause)).await;
    }
    Err(Failure::NotStarted(interruption()))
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
    by_name(
        failure.code().unwrap_or_default(),
        status,
        failure.message().unwrap_or_default(),
    )
}

/// By name, since one status covers errors from before and after the start.
fn by_name(code: &str, status: u16, message: &str) -> Verdict {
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

fn read_reply(invocation: &Invocation, output: &InvokeOutput) -> Result<Reply, Failure> {
    let body = String::from_utf8_lossy(output.payload().map_or(&[], AsRef::as_ref)).into_owned();
    let mut reply = Reply {
        result: None,
        executed_version: output.executed_version.clone(),
        request_id: output.request_id().map(str::to_owned),
    };
    if output.function_error.is_none() {
        reply.result = Some(body);
        return Ok(reply);
    }

    // Masked before it is cut, or a secret could be cut in two.
    let shown = |text: &str| {
        text::printable(&invocation.payload.masker().mask(text))
            .chars()
            .take(LONGEST_MESSAGE)
            .collect::<String>()
    };
    let fields: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
    let mut message = fields["errorType"]
        .as_str()
        .map(|kind| format!("{kind}: "))
        .unwrap_or_default();
    let _ = write!(
        message,
        "{}",
        fields["errorMessage"].as_str().unwrap_or(&body)
    );
    let message = shown(&message);
    let (first_line, rest) = message.split_once('\n').unwrap_or((&message, ""));

    let log = STANDARD
        .decode(output.log_result().unwrap_or_default())
        .unwrap_or_default();
    // AWS's own cut may have gone through a secret, so a full tail loses its first line.
    let start = if log.len() + 4 < LOG_TAIL {
        0
    } else {
        log.iter()
            .position(|&byte| byte == b'\n')
            .unwrap_or(log.len())
    };
    let log = text::printable(
        &invocation
            .payload
            .masker()
            .mask(&String::from_utf8_lossy(&log[start..])),
    );
    let error = Error::failed(format!("{} failed: {first_line}", invocation.function))
        .detail(rest)
        .detail(if log.trim().is_empty() {
            log
        } else {
            format!("The end of its log:\n{}", log.trim())
        })
        .detail(format!(
            "It ran once, as request {}.",
            reply.request_id.as_deref().unwrap_or("unknown")
        ))
        .hint(invocation.function.log_hint());
    Err(Failure::Failed(error, Box::new(reply)))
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
            assert_eq!(by_name(code, status, message), expected, "{code} {status}");
        }
    }
}
