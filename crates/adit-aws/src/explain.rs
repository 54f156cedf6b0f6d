//! AWS's errors, turned into a cause and a next step.

use adit_core::{Error, ErrorKind, chain, text};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

type Failure<E> = SdkError<E, HttpResponse>;

/// Explains a failed call. `action` is its IAM action, such as `ssm:StartSession`.
///
/// The error records no effect: only the caller knows whether a repeat does
/// harm, and asks [`never_sent`].
pub fn explain<E>(action: &str, failure: &Failure<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    if let Some(own) = own_cause(failure) {
        return own.clone();
    }
    let Some(refusal) = failure.as_service_error() else {
        return match failure {
            SdkError::ConstructionFailure(_) => {
                Error::caused(format!("cannot call {action}"), failure)
            }
            _ => Error::new(
                ErrorKind::Unreachable,
                format!("AWS did not answer {action}: {}", chain(failure)),
            )
            .hint("Check the network, and try again."),
        };
    };
    let status = failure
        .raw_response()
        .map_or(0, |response| response.status().as_u16());
    let code = refusal
        .code()
        .map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let message = text::printable(refusal.message().unwrap_or_default());
    let error = match code.as_str() {
        _ if is_expired(failure) => {
            Error::new(ErrorKind::Credentials, "the AWS credentials have expired")
                .hint("Renew them (with SSO: `aws sso login`), and try again.")
        }
        "UnrecognizedClientException"
        | "InvalidClientTokenId"
        | "InvalidSignatureException"
        | "SignatureDoesNotMatch"
        | "IncompleteSignature" => Error::new(
            ErrorKind::Credentials,
            "AWS does not accept the credentials",
        )
        .hint("Check the keys and the session token, the region, and this computer's clock."),
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => {
            Error::new(ErrorKind::Denied, format!("AWS denied {action}"))
                .hint(format!("Allow {action} in the caller's IAM policy."))
        }
        _ if is_throttling(failure) => Error::new(
            ErrorKind::Unreachable,
            format!("AWS is throttling {action}"),
        )
        .hint("Do less at once, or ask AWS for a higher quota."),
        _ if status >= 500 => Error::new(
            ErrorKind::Unreachable,
            format!("AWS failed to serve {action} ({code})"),
        ),
        _ => Error::failed(format!("AWS refused {action} ({code})")),
    };
    error.detail(message)
}

/// Whether the call failed before any byte of the request left this computer. It speaks of the
/// last attempt, so it proves something only for a client without retries.
pub fn never_sent<E: std::error::Error + 'static>(failure: &Failure<E>) -> bool {
    matches!(failure, SdkError::ConstructionFailure(_)) || own_cause(failure).is_some()
}

pub fn is_throttling<E: ProvideErrorMetadata>(failure: &Failure<E>) -> bool {
    matches!(
        failure.code(),
        Some(
            "Throttling"
                | "ThrottlingException"
                | "TooManyRequestsException"
                | "RequestLimitExceeded"
        )
    )
}

pub fn is_expired<E: ProvideErrorMetadata>(failure: &Failure<E>) -> bool {
    matches!(
        failure.code(),
        Some("ExpiredToken" | "ExpiredTokenException")
    )
}

/// The SDK wraps the errors of this crate's credentials and network, which both precede sending.
fn own_cause<'a>(failure: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
    std::iter::successors(Some(failure), |error| error.source())
        .find_map(|error| error.downcast_ref())
}
