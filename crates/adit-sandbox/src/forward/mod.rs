//! Passing what the sandbox lacks to another emulator on this computer, such as moto.

mod instances;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub(crate) use self::instances::{Adopted, adopt_instances};
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Request, services};

/// The time that the other emulator has for one call, which is a Lambda function's longest run.
const MAX_CALL_TIME: Duration = Duration::from_mins(15);

/// The codes with which the sandbox says that it has no such operation or object.
const LACKING: [&str; 5] = [
    "UnknownOperationException",
    "ResourceNotFoundException",
    "NotFoundException",
    "ClusterNotFoundException",
    "InvalidDocument",
];

/// Answers a request from the sandbox's own services if they have what it asks for, and otherwise
/// from `endpoint`.
pub(crate) async fn call(
    cloud: &Arc<Cloud>,
    endpoint: SocketAddr,
    head: Parts,
    request: &Request,
) -> Result<Response<Bytes>, Refusal> {
    if may_be_own(cloud, request) {
        match services::call(cloud, request).await {
            Err(refusal) if LACKING.contains(&refusal.code()) => {}
            answer => return answer,
        }
    }
    // A status below 500, which no SDK retries for minutes.
    let failed = |error: io::Error| Refusal::new("SandboxForwardingFailed", error.to_string());
    let forwarded = http::Request::from_parts(head, request.body.clone());
    let response = send(endpoint, forwarded).await.map_err(failed)?;
    if may_change_instances(request) {
        adopt_instances(cloud, endpoint).await.map_err(failed)?;
    }
    if request.action == "ec2:RebootInstances" && response.status().is_success() {
        let named = cloud.adopted.all().into_iter();
        for instance in named.filter(|instance| values(request).any(|value| value == instance.id)) {
            instance.reboot();
        }
    }
    Ok(response)
}

/// Returns whether the sandbox's own services are asked first.
///
/// They are not where they hold only a part of a service, and a module's objects would be spread
/// over both emulators.
fn may_be_own(cloud: &Cloud, request: &Request) -> bool {
    let mut values = values(request);
    match request.split_action() {
        ("ec2", _) => values.any(|value| cloud.instances.iter().any(|own| own.id == value)),
        ("rds" | "elasticache", _) => values.any(|value| services::databases::exists(cloud, value)),
        ("ecs", _) => services::ecs::has_tasks(cloud),
        ("eks", _) => services::eks::has_clusters(cloud),
        ("ssm", operation) => !operation.contains("Parameter"),
        _ => true,
    }
}

/// Returns the values in a request's form.
fn values(request: &Request) -> impl Iterator<Item = &str> {
    let parameters = request.parameters.as_object().into_iter().flatten();
    parameters.filter_map(|(_, value)| value.as_str())
}

fn may_change_instances(request: &Request) -> bool {
    let (service, operation) = request.split_action();
    let is_read = operation.starts_with("Describe") || operation.starts_with("Get");
    let names_them = ["Instance", "Tags", "Fleet"]
        .iter()
        .any(|word| operation.contains(word));
    !is_read && (service == "autoscaling" || service == "ec2" && names_them)
}

/// Sends one request over a connection of its own, and reads the whole response.
async fn send(
    endpoint: SocketAddr,
    mut request: http::Request<Bytes>,
) -> io::Result<Response<Bytes>> {
    let host = endpoint.to_string().parse().map_err(io::Error::other)?;
    request.headers_mut().insert(header::HOST, host);
    request.headers_mut().remove(header::EXPECT);
    request.headers_mut().remove(header::TRANSFER_ENCODING);
    let exchange = async {
        let stream = TokioIo::new(TcpStream::connect(endpoint).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (mut head, body) = sender
            .send_request(request.map(Full::new))
            .await?
            .into_parts();
        let body = body.collect().await?.to_bytes();
        head.version = http::Version::HTTP_11;
        head.headers.remove(header::CONNECTION);
        head.headers.remove(header::TRANSFER_ENCODING);
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Response::from_parts(head, body))
    };
    let outcome = tokio::time::timeout(MAX_CALL_TIME, exchange).await;
    outcome
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .map_err(|error| io::Error::other(format!("cannot forward to http://{endpoint}: {error}")))
}
