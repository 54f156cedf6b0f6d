//! EC2's calls, as signed forms. Its SDK crate is larger than all the rest of adit.

use std::time::Duration;

use adit_core::{Backoff, Error, ErrorKind, Result};
use aws_smithy_runtime_api::client::http::{HttpConnector, SharedHttpConnector};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use aws_smithy_types::error::ErrorMetadata;
use http::header::CONTENT_TYPE;
use tokio::time::{Instant, sleep, timeout};

use crate::{ATTEMPT_TIMEOUT, Aws, CALL_TIMEOUT, Service, explain, http_client, is_expired};

const VERSION: &str = "2016-11-15";
const MAX_ATTEMPTS: u32 = 4;
/// The log of API calls reads the service's name from this.
const USER_AGENT: &str = concat!("api/ec2 app/adit-", env!("CARGO_PKG_VERSION"));

type Failure = SdkError<ErrorMetadata, HttpResponse>;

impl Aws {
    /// Calls EC2, and returns the XML of its reply. The action must be safe to repeat, since it is
    /// sent again after throttling, a server's error or silence.
    pub async fn call_ec2(&self, action: &str, parameters: &[(String, String)]) -> Result<String> {
        let url = self.endpoint(Service::Ec2).await? + "/";
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", VERSION)])
            .extend_pairs(parameters)
            .finish();
        let connector = http_client::connector(&self.network);
        let began = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut attempt = 1;
        loop {
            let request = self.signed_form(&url, &form, attempt).await?;
            let outcome = timeout(ATTEMPT_TIMEOUT, Box::pin(send(&connector, request))).await;
            let failure = match outcome {
                Ok(Ok(xml)) => return Ok(xml),
                Ok(Err(failure)) => *failure,
                Err(late) => SdkError::timeout_error(late),
            };
            let error = explain(&format!("ec2:{action}"), &failure);
            let has_time = began.elapsed() + ATTEMPT_TIMEOUT < CALL_TIMEOUT;
            if attempt == 1 && is_expired(&failure) {
                self.forget_credentials().await;
            } else if error.kind() == ErrorKind::Unreachable && attempt < MAX_ATTEMPTS && has_time {
                sleep(backoff.next_delay()).await;
            } else {
                return Err(error);
            }
            attempt += 1;
        }
    }

    async fn signed_form(&self, url: &str, form: &str, attempt: u32) -> Result<HttpRequest> {
        let failed = |error: &dyn std::error::Error| {
            Error::caused(format!("cannot call EC2 at {url}"), error)
        };
        let mut request = http::Request::post(url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header("x-amz-user-agent", USER_AGENT)
            .header("amz-sdk-request", format!("attempt={attempt}"))
            .body(SdkBody::from(form))
            .map_err(|error| failed(&error))?;
        self.sign_with_body(Service::Ec2, &mut request, form.as_bytes())
            .await?;
        request.try_into().map_err(|error| failed(&error))
    }
}

async fn send(
    connector: &SharedHttpConnector,
    request: HttpRequest,
) -> Result<String, Box<Failure>> {
    let response = connector.call(request).await;
    let mut response = response.map_err(SdkError::dispatch_failure)?;
    let body = match ByteStream::new(response.take_body()).collect().await {
        Ok(body) => String::from_utf8_lossy(&body.to_vec()).into_owned(),
        Err(error) => return Err(SdkError::response_error(error, response).into()),
    };
    if response.status().is_success() {
        return Ok(body);
    }
    Err(SdkError::service_error(refusal(&body), response).into())
}

/// Reads `Response/Errors/Error`. A proxy's page has neither code nor message.
fn refusal(xml: &str) -> ErrorMetadata {
    let mut metadata = ErrorMetadata::builder();
    let Ok(document) = roxmltree::Document::parse(xml) else {
        return metadata.build();
    };
    let text = |name: &str| {
        let mut nodes = document.descendants();
        nodes.find(|node| node.tag_name().name() == name)?.text()
    };
    if let Some(code) = text("Code") {
        metadata = metadata.code(code);
    }
    if let Some(message) = text("Message") {
        metadata = metadata.message(message);
    }
    metadata.build()
}
