//! Requests and replies in AWS's three styles: JSON, query with XML, and REST.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::time::SystemTime;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use serde_json::{Value, json};

/// One API call or websocket upgrade.
#[derive(Clone, Debug)]
pub struct Request {
    /// As IAM names it: `ssm:StartSession`.
    pub action: String,
    /// The ARN behind the signature. Empty if there was none.
    pub caller: String,
    /// A JSON body as it is; a form or query string as an object of strings.
    pub parameters: Value,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Style {
    Json,
    Query,
    Rest,
}

impl Request {
    /// `service` is the one that the request was signed for.
    pub(crate) fn read(head: &Parts, body: Bytes, service: Option<&str>) -> Self {
        let form = |bytes: &[u8]| json!(form_urlencoded::parse(bytes).collect::<BTreeMap<_, _>>());
        let path = head.uri.path();
        let target = head
            .headers
            .get("x-amz-target")
            .and_then(|target| target.to_str().ok());
        let (style, parameters, action) = if let Some(target) = target {
            let operation = target.rsplit('.').next().unwrap_or_default();
            let parameters = serde_json::from_slice(&body).unwrap_or_default();
            (
                Style::Json,
                parameters,
                format!("{}:{operation}", service.unwrap_or_default()),
            )
        } else if path == "/" {
            let parameters = form(&body);
            let operation = parameters["Action"].as_str().unwrap_or_default();
            let action = format!("{}:{operation}", service.unwrap_or("sts"));
            (Style::Query, parameters, action)
        } else {
            let action = match path.split('/').collect::<Vec<_>>()[1..] {
                ["v1", "data-channel", _] => "ssmmessages:OpenDataChannel",
                ["federation", "credentials"] => "sso:GetRoleCredentials",
                [_, "functions", _, "invocations"] => "lambda:InvokeFunction",
                [_, "functions", _, "configuration"] => "lambda:GetFunctionConfiguration",
                ["clusters"] if head.method == Method::GET => "eks:ListClusters",
                ["clusters", _] if head.method == Method::GET => "eks:DescribeCluster",
                _ => path,
            };
            (
                Style::Rest,
                form(head.uri.query().unwrap_or_default().as_bytes()),
                action.to_owned(),
            )
        };
        Self {
            action,
            caller: String::new(),
            parameters,
            path: path.to_owned(),
            headers: head.headers.clone(),
            body,
            style,
        }
    }

    /// The service's prefix and the operation.
    pub(crate) fn split_action(&self) -> (&str, &str) {
        self.action.split_once(':').unwrap_or_default()
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.parameters[name].as_str()
    }

    pub(crate) fn required(&self, name: &str) -> Result<&str, Refusal> {
        let given = self.text(name).filter(|text| !text.is_empty());
        given.ok_or_else(|| Refusal::invalid(format!("{name} is required")))
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// One page of `items`, under the key `name`, with a `NextToken` if there are more.
    pub(crate) fn page(
        &self,
        name: &str,
        items: Vec<Value>,
        default_size: u64,
    ) -> Result<Value, Refusal> {
        let size = self.parameters["MaxResults"]
            .as_u64()
            .unwrap_or(default_size);
        let start = self.text("NextToken").map_or(Ok(0), str::parse::<usize>);
        let (Ok(start), Ok(size @ 1..=50)) = (start, usize::try_from(size)) else {
            return Err(Refusal::invalid("MaxResults or NextToken is not valid"));
        };
        let next = (start + size < items.len()).then(|| (start + size).to_string());
        let page: Vec<Value> = items.into_iter().skip(start).take(size).collect();
        Ok(json!({name: page, "NextToken": next}))
    }

    pub(crate) fn reply(&self, result: &Value) -> Response<Bytes> {
        let (service, operation) = self.split_action();
        let body = if service == "ec2" {
            xml(&json!({format!("{operation}Response"): result}))
        } else if self.style == Style::Query {
            xml(&json!({format!("{operation}Response"): {format!("{operation}Result"): result}}))
        } else {
            result.to_string()
        };
        self.response(200, body)
    }

    pub(crate) fn refuse(&self, refusal: &Refusal) -> Response<Bytes> {
        let Refusal {
            status,
            code,
            message,
        } = refusal;
        let body = match self.style {
            Style::Query if self.split_action().0 == "ec2" => {
                let code = match *code {
                    "AccessDeniedException" => "UnauthorizedOperation",
                    "ThrottlingException" => "RequestLimitExceeded",
                    "ExpiredTokenException" => "RequestExpired",
                    "UnrecognizedClientException" | "InvalidSignatureException" => "AuthFailure",
                    other => other,
                };
                xml(&json!({"Response": {"Errors": {"Error": {"Code": code, "Message": message}}}}))
            }
            // These services leave the suffix off the errors that all of AWS shares.
            Style::Query => {
                let code = match *code {
                    "UnrecognizedClientException" => "InvalidClientTokenId",
                    "InvalidSignatureException" => "SignatureDoesNotMatch",
                    other => other.trim_end_matches("Exception"),
                };
                xml(&json!({"ErrorResponse": {"Error": {"Code": code, "Message": message}}}))
            }
            Style::Json | Style::Rest => json!({"__type": code, "message": message}).to_string(),
        };
        let mut response = self.response(*status, body);
        if let (Style::Rest, Ok(code)) = (self.style, code.parse()) {
            response.headers_mut().insert("x-amzn-errortype", code);
        }
        response
    }

    pub(crate) fn response(&self, status: u16, body: impl Into<Bytes>) -> Response<Bytes> {
        let content_type = match self.style {
            Style::Json => "application/x-amz-json-1.1",
            Style::Query => "text/xml",
            Style::Rest => "application/json",
        };
        Response::builder()
            .status(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST))
            .header("content-type", content_type)
            .header("x-amzn-requestid", uuid::Uuid::new_v4().to_string())
            .body(body.into())
            .expect("the headers are valid")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    status: u16,
    code: &'static str,
    message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status: 400,
            code,
            message: message.into(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("ValidationException", message)
    }

    pub fn throttled() -> Self {
        Self::new("ThrottlingException", "Rate exceeded")
    }

    pub fn unknown(request: &Request) -> Self {
        Self::new(
            "UnknownOperationException",
            format!("The sandbox does not have {}", request.action),
        )
    }

    pub fn denied(request: &Request) -> Self {
        let Request { caller, action, .. } = request;
        let status = if request.style == Style::Json {
            400
        } else {
            403
        };
        Self::new(
            "AccessDeniedException",
            format!("User: {caller} is not authorized to perform: {action}"),
        )
        .status(status)
    }

    pub fn code(&self) -> &'static str {
        self.code
    }

    /// Adds to the end of the message.
    pub fn with_detail(mut self, detail: &str) -> Self {
        self.message += detail;
        self
    }

    pub fn status(mut self, status: u16) -> Self {
        self.status = status;
        self
    }
}

/// An array repeats its key, and null leaves it out.
fn xml(value: &Value) -> String {
    let Value::Object(members) = value else {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        return text.replace('&', "&amp;").replace('<', "&lt;");
    };
    let mut text = String::new();
    for (name, member) in members {
        let items = member
            .as_array()
            .map_or(std::slice::from_ref(member), Vec::as_slice);
        for item in items.iter().filter(|item| !item.is_null()) {
            let _ = write!(text, "<{name}>{}</{name}>", xml(item));
        }
    }
    text
}

/// A time as the JSON services write it.
pub(crate) fn epoch_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64()
}

/// A time as the XML services write it.
pub(crate) fn iso_time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
