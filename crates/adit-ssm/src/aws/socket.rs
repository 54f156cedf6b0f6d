//! The signed websocket to the service.

use std::time::Duration;

use adit_aws::{Aws, Service};
use adit_core::{Error, ErrorKind, Result, chain};
use http::Uri;
use tokio::time::timeout;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::api::WebSocket;

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE: usize = 2 << 20;

/// Connects to a ticket's address, and upgrades the connection.
pub(super) async fn open(aws: &Aws, url: &str) -> Result<WebSocket> {
    let unusable =
        |error: &dyn std::error::Error| Error::caused("the session's address is not usable", error);
    let url = redirected(url, aws.endpoint_override(Service::SsmMessages))
        .map_err(|error| unusable(&error))?;
    let mut request = (&url)
        .into_client_request()
        .map_err(|error| unusable(&error))?;
    let is_signed = url
        .query()
        .is_some_and(|query| query.contains("X-Amz-Signature="));
    if !is_signed {
        aws.sign(Service::SsmMessages, &mut request).await?;
    }
    let stream = aws.network().connect(&url).await?;
    let config = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .max_frame_size(Some(MAX_MESSAGE))
        .max_message_size(Some(MAX_MESSAGE));
    let upgrade = client_async_with_config(request, stream, Some(config));
    let upgraded = timeout(UPGRADE_TIMEOUT, upgrade)
        .await
        .unwrap_or_else(|late| Err(tungstenite::Error::Io(late.into())));
    let (socket, _) = upgraded.map_err(|error| refusal(&url, &error))?;
    Ok(socket)
}

/// Puts the user's endpoint in a ticket's address. AWS always names its public host, which
/// a private endpoint without private DNS does not serve.
fn redirected(url: &str, endpoint: Option<&str>) -> Result<Uri, http::Error> {
    let url: Uri = url.parse()?;
    let Some(endpoint) = endpoint else {
        return Ok(url);
    };
    let endpoint: Uri = endpoint.parse()?;
    let mut parts = url.into_parts();
    let scheme = if matches!(endpoint.scheme_str(), Some("http" | "ws")) {
        "ws"
    } else {
        "wss"
    };
    parts.scheme = Some(scheme.parse()?);
    parts.authority = endpoint.authority().cloned();
    Ok(Uri::from_parts(parts)?)
}

fn refusal(url: &Uri, error: &tungstenite::Error) -> Error {
    let host = url.host().unwrap_or_default();
    match error {
        tungstenite::Error::Http(response) if matches!(response.status().as_u16(), 401 | 403) => {
            Error::new(ErrorKind::Denied, format!("{host} refused the session's websocket ({})", response.status()))
                .hint("Allow ssmmessages:OpenDataChannel on the caller's own sessions, also in any endpoint policy.")
        }
        _ => Error::new(ErrorKind::Unreachable, format!("cannot open a websocket to {host}: {}", chain(error)))
            .hint("A proxy or firewall must let websockets through to this host."),
    }
}
