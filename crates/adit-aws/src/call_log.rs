//! The log's line for each attempt at an API call.
//!
//! The line is made from the HTTP request, because an `SdkConfig` cannot carry an interceptor, and so
//! it covers the clients inside the SDK's credential providers too. It holds no URL, since a container's
//! credentials are at a secret path, and of a body only the name of the action.

use adit_core::chain;
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use tokio::time::Instant;

/// One attempt at a call. It writes its line when it is dropped, so that an attempt that the SDK
/// abandons has one too.
pub(crate) struct CallLog {
    service: String,
    operation: String,
    attempt: u32,
    started: Instant,
    status: Option<u16>,
    request_id: Option<String>,
    error: Option<String>,
}

impl CallLog {
    /// Starts the clock for a request that is about to be sent.
    pub(crate) fn start(request: &HttpRequest) -> Self {
        let service = header_word(request, "x-amz-user-agent", "api/");
        let attempt = header_word(request, "amz-sdk-request", "attempt=");
        Self {
            service: service.unwrap_or("unknown").to_ascii_lowercase(),
            operation: operation(request).to_owned(),
            attempt: attempt.and_then(|text| text.parse().ok()).unwrap_or(1),
            started: Instant::now(),
            status: None,
            request_id: None,
            error: Some("abandoned before an answer came".to_owned()),
        }
    }

    /// Records the response's head, or why there was none, and writes the line.
    pub(crate) fn finish(mut self, outcome: &Result<HttpResponse, ConnectorError>) {
        match outcome {
            Ok(response) => {
                let header = |name| response.headers().get(name).map(str::to_owned);
                self.status = Some(response.status().as_u16());
                self.request_id = header("x-amzn-requestid").or_else(|| header("x-amz-request-id"));
                self.error = header("x-amzn-errortype");
            }
            Err(error) => self.error = Some(chain(error)),
        }
    }
}

impl Drop for CallLog {
    fn drop(&mut self) {
        tracing::debug!(
            service = self.service,
            operation = self.operation,
            attempt = self.attempt,
            status = self.status,
            request_id = self.request_id,
            duration_ms = self.started.elapsed().as_millis(),
            error = self.error,
            "API call"
        );
    }
}

/// Returns the operation's name, or the HTTP method for a REST call that is not known here.
fn operation(request: &HttpRequest) -> &str {
    let headers = request.headers();
    if let Some(target) = headers.get("x-amz-target") {
        return target.rsplit('.').next().unwrap_or(target);
    }
    if headers.get("content-type") == Some("application/x-www-form-urlencoded")
        && let Some(body) = request.body().bytes()
        && let Some(rest) = str::from_utf8(body).unwrap_or("").strip_prefix("Action=")
    {
        return first_word(rest);
    }
    let path = request.uri().split('?').next().unwrap_or_default();
    match path.rsplit('/').next() {
        Some("invocations") => "Invoke",
        Some("configuration") => "GetFunctionConfiguration",
        _ if path.ends_with("/federation/credentials") => "GetRoleCredentials",
        _ => request.method(),
    }
}

/// Returns the word that follows `prefix` in a header.
fn header_word<'a>(request: &'a HttpRequest, name: &str, prefix: &str) -> Option<&'a str> {
    let (_, rest) = request.headers().get(name)?.split_once(prefix)?;
    Some(first_word(rest))
}

fn first_word(text: &str) -> &str {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
    text.split(|c| !is_in_word(c)).next().unwrap_or_default()
}
