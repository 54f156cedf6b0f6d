//! AWS's errors, turned into a cause and a next step.

use adit_core::{Cause, Error, ErrorKind, chain, text};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

/// How Session Manager's refusal of dead or expired credentials begins. It is plain text, with no
/// error code.
const AUTHENTICATION_FAILED: &str = "Server authentication failed";

/// Turns a failed call into an error for the user. `action` is the call's IAM action, such as
/// `ssm:StartSession`.
///
/// The error records no effect: only the caller knows whether a repeat does harm, and it asks
/// [`never_sent`].
pub fn explain<E>(action: &str, failure: &SdkError<E, HttpResponse>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    if let Some(own) = own_cause(failure) {
        return own.clone();
    }
    if is_authentication_failure(failure) {
        return Error::new(
            ErrorKind::Credentials,
            "AWS does not accept the credentials",
        )
        .detail(format!(
            "It answered {action} with HTTP 403, \"{AUTHENTICATION_FAILED}\". That means keys \
             that have expired, were deleted or are wrong."
        ))
        .hint(
            "Renew them (with SSO: `aws sso login`), and check them with \
             `aws sts get-caller-identity`.",
        );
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
        | "AuthFailure"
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

/// Returns whether the call failed before any byte of the request left this computer.
///
/// The answer is about the last attempt, so it proves something only for a client without retries.
pub fn never_sent<E: std::error::Error + 'static>(failure: &SdkError<E, HttpResponse>) -> bool {
    matches!(failure, SdkError::ConstructionFailure(_)) || own_cause(failure).is_some()
}

/// Returns whether AWS refused the call because of a rate limit. Such a call was not carried out.
pub fn is_throttling<E: ProvideErrorMetadata>(failure: &SdkError<E, HttpResponse>) -> bool {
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

/// Returns whether AWS refused the call because its credentials have expired, or may have:
/// StartSession and ResumeSession answer expired and wrong keys alike.
///
/// Such a call was not carried out. Call [`Aws::forget_credentials`](crate::Aws::forget_credentials)
/// and send it once more.
pub fn is_expired<E: ProvideErrorMetadata>(failure: &SdkError<E, HttpResponse>) -> bool {
    let has_code = matches!(
        failure.code(),
        Some("ExpiredToken" | "ExpiredTokenException" | "RequestExpired")
    );
    has_code || is_authentication_failure(failure)
}

/// Returns whether this is Session Manager's plain-text refusal. The status alone would also match
/// the block page of a proxy or firewall.
fn is_authentication_failure<E>(failure: &SdkError<E, HttpResponse>) -> bool {
    let Some(response) = failure.raw_response() else {
        return false;
    };
    let body = response.body().bytes().unwrap_or_default();
    response.status().as_u16() == 403
        && body
            .trim_ascii_start()
            .starts_with(AUTHENTICATION_FAILED.as_bytes())
}

/// Returns whether the failure lies between this computer and AWS, and so is not about the credentials.
pub fn is_about_network(error: &Error) -> bool {
    error.kind() == ErrorKind::Unreachable || error.cause() == Some(Cause::NetworkSettings)
}

/// Finds an error of this crate's credentials or network inside the SDK's. Both precede sending.
pub(crate) fn own_cause<'a>(failure: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
    std::iter::successors(Some(failure), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

#[cfg(test)]
mod tests {
    use aws_sdk_sts::operation::get_caller_identity::GetCallerIdentityError;

    use super::*;

    #[test]
    fn only_session_managers_own_403_is_about_credentials() {
        for (status, body, kind) in [
            (
                403,
                "Server authentication failed: <UnauthorizedRequest>",
                ErrorKind::Credentials,
            ),
            (403, "<html>Blocked by policy</html>", ErrorKind::Failed),
            (502, "Server authentication failed", ErrorKind::Unreachable),
        ] {
            let response = HttpResponse::new(status.try_into().unwrap(), body.into());
            let unparsed = GetCallerIdentityError::unhandled("not JSON");
            let failure = SdkError::service_error(unparsed, response);
            assert_eq!(explain("ssm:StartSession", &failure).kind(), kind, "{body}");
            assert_eq!(is_expired(&failure), kind == ErrorKind::Credentials);
        }
    }
}
