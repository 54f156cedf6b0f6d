//! Lambda functions, whose code is a closure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderValue, Response};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::api::Refusal;
use crate::{Request, Sandbox};

const LOG_TAIL: usize = 4096;

#[derive(Clone)]
pub struct Function {
    /// From the payload to the result, or to an error's message.
    pub code: fn(&str) -> Result<String, String>,
    pub takes: Duration,
    pub timeout: Duration,
    /// Meanwhile calls are refused.
    pub pending_for: Duration,
    /// Meanwhile calls succeed, and run the old code.
    pub updating_for: Duration,
    /// A function on Managed Instances refuses a call that asks for its log.
    pub has_log_tail: bool,
}

/// Returns its payload.
impl Default for Function {
    fn default() -> Self {
        Self {
            code: |payload| Ok(payload.to_owned()),
            takes: Duration::ZERO,
            timeout: Duration::from_secs(3),
            pending_for: Duration::ZERO,
            updating_for: Duration::ZERO,
            has_log_tail: true,
        }
    }
}

struct Deployed {
    function: Function,
    at: Instant,
    payloads: Mutex<Vec<String>>,
}

#[derive(Default)]
pub(super) struct Functions(Mutex<BTreeMap<String, Arc<Deployed>>>);

impl Sandbox {
    pub fn add_function(&self, name: &str, function: Function) {
        let deployed = Deployed {
            function,
            at: Instant::now(),
            payloads: Mutex::default(),
        };
        self.cloud
            .services
            .functions
            .0
            .lock()
            .insert(name.to_owned(), Arc::new(deployed));
    }

    /// The payload of each time that the function started, with [`crate::Config::record`].
    pub fn function_runs(&self, name: &str) -> Vec<String> {
        self.cloud.services.functions.0.lock()[name]
            .payloads
            .lock()
            .clone()
    }
}

impl Functions {
    pub async fn call(&self, request: &Request, record: bool) -> Result<Response<Bytes>, Refusal> {
        let name = function_name(request);
        let deployed = self.0.lock().get(&name).cloned();
        let deployed = deployed.ok_or_else(|| {
            Refusal::new(
                "ResourceNotFoundException",
                format!("Function not found: {name}"),
            )
            .status(404)
        })?;
        let Deployed {
            function,
            at,
            payloads,
        } = &*deployed;
        let (is_pending, is_updating) = (
            at.elapsed() < function.pending_for,
            at.elapsed() < function.updating_for,
        );
        if request.action == "lambda:GetFunctionConfiguration" {
            return Ok(request.reply(&json!({
                "FunctionName": name,
                "Timeout": function.timeout.as_secs(),
                "State": if is_pending { "Pending" } else { "Active" },
                "LastUpdateStatus": if is_updating { "InProgress" } else { "Successful" },
            })));
        }
        if is_pending {
            return Err(
                Refusal::new("ResourceConflictException", "The function is pending").status(409),
            );
        }

        let wants_tail = request.header("x-amz-log-type") == Some("Tail");
        if wants_tail && !function.has_log_tail {
            let message =
                "Tail logs are not supported for functions configured with capacity provider";
            return Err(Refusal::new("InvalidParameterValueException", message));
        }

        let payload = String::from_utf8_lossy(&request.body);
        payloads.lock().extend(record.then(|| payload.to_string()));
        tokio::time::sleep(function.takes.min(function.timeout)).await;
        let outcome = match function.takes > function.timeout {
            _ if is_updating => Ok(r#""the old code ran""#.to_owned()),
            true => Err("Task timed out".to_owned()),
            false => (function.code)(&payload),
        };
        // A careless function logs its event.
        let log = format!(
            "START\nevent: {payload}\n{}END\n",
            outcome
                .clone()
                .err()
                .map(|error| error + "\n")
                .unwrap_or_default()
        );
        let tail = STANDARD.encode(&log.as_bytes()[log.len().saturating_sub(LOG_TAIL)..]);
        let headers = [
            (
                "x-amz-executed-version",
                Some(request.text("Qualifier").unwrap_or("$LATEST")),
            ),
            (
                "x-amz-function-error",
                outcome.is_err().then_some("Unhandled"),
            ),
            ("x-amz-log-result", wants_tail.then_some(tail.as_str())),
        ];
        let mut response = request.response(
            200,
            outcome.unwrap_or_else(|message| {
                json!({"errorType": "Error", "errorMessage": message}).to_string()
            }),
        );
        for (name, value) in headers {
            if let Some(value) = value.and_then(|value| HeaderValue::from_str(value).ok()) {
                response.headers_mut().insert(name, value);
            }
        }
        Ok(response)
    }
}

/// The name of the function that a request's path refers to, by name or by ARN.
pub(crate) fn function_name(request: &Request) -> String {
    let reference = request.path.split('/').nth(3).unwrap_or_default();
    let reference = percent_decode_str(reference).decode_utf8_lossy();
    reference.rsplit(':').next().unwrap_or_default().to_owned()
}
