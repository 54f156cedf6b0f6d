//! What a function answered: its result, or its error with the end of its log.

use adit_core::{Error, Masker, text};
use aws_sdk_lambda::operation::RequestId;
use aws_sdk_lambda::operation::invoke::InvokeOutput;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::Invocation;
use crate::call::CallError;

/// How many bytes of the log AWS returns at most.
const MAX_LOG_TAIL: usize = 4096;
/// How many characters of a function's error are shown.
const MAX_MESSAGE_LENGTH: usize = 4000;

/// The answer of a function that ran.
#[derive(Debug, Default)]
pub struct Reply {
    /// What it returned, unmasked, or `None` if the ledger shows that an earlier run made the call.
    pub result: Option<String>,
    /// The end of its log, masked and safe to print.
    pub log: String,
    /// The version that ran.
    pub executed_version: Option<String>,
    /// The id under which the call appears in the function's log.
    pub request_id: Option<String>,
}

/// Reads a response with status 200, which a function that failed gives too.
pub(crate) fn read(invocation: &Invocation, output: &InvokeOutput) -> Result<Reply, CallError> {
    let body = String::from_utf8_lossy(output.payload().map_or(&[], AsRef::as_ref)).into_owned();
    let masker = invocation.payload.masker();
    let mut reply = Reply {
        result: None,
        log: log_tail(output, masker),
        executed_version: output.executed_version.clone(),
        request_id: output.request_id().map(str::to_owned),
    };
    let has_failed = output.function_error.is_some();
    tracing::info!(
        request_id = reply.request_id,
        version = reply.executed_version,
        has_failed,
        "the function ran"
    );
    if !has_failed {
        reply.result = Some(body);
        return Ok(reply);
    }

    let message = error_message(&body, masker);
    let (first_line, rest) = message.split_once('\n').unwrap_or((&message, ""));
    let mut error =
        Error::failed(format!("{} failed: {first_line}", invocation.function)).detail(rest);
    let log = reply.log.trim();
    if !log.is_empty() {
        error = error.detail(format!("The end of its log:\n{log}"));
    }
    let request_id = reply.request_id.as_deref().unwrap_or("unknown");
    let error = error
        .detail(format!("It ran once, as request {request_id}."))
        .hint(invocation.function.log_hint());
    Err(CallError::Failed(error, Box::new(reply)))
}

/// Returns the type and message in the body of a function's error, ready to be shown.
fn error_message(body: &str, masker: &Masker) -> String {
    let fields: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let message = fields["errorMessage"].as_str().unwrap_or(body);
    let message = match fields["errorType"].as_str() {
        Some(kind) => format!("{kind}: {message}"),
        None => message.to_owned(),
    };
    // It is masked before it is cut, or a secret could be cut in two.
    let shown = text::printable(&masker.mask(&message));
    shown.chars().take(MAX_MESSAGE_LENGTH).collect()
}

/// Returns the end of the function's log, ready to be shown.
fn log_tail(output: &InvokeOutput, masker: &Masker) -> String {
    let mut log = STANDARD
        .decode(output.log_result().unwrap_or_default())
        .unwrap_or_default();
    // AWS's own cut may have gone through a secret, so a full tail loses its first line.
    if log.len() + 4 >= MAX_LOG_TAIL {
        let first_line_end = log.iter().position(|&byte| byte == b'\n');
        log.drain(..first_line_end.unwrap_or(log.len()));
    }
    text::printable(&masker.mask(&String::from_utf8_lossy(&log)))
}
