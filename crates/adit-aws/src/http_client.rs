//! The SDK's requests, carried over [`Network`].

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use adit_core::{Cause, Error};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use crate::call_log::CallLog;
use crate::explain::own_cause;
use crate::{Network, Stream};

const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_IDLE_CONNECTIONS: usize = 8;

/// Whether a client keeps a connection open for its next request.
#[derive(Clone, Copy)]
pub(crate) enum Pooling {
    On,
    Off,
}

/// Creates an HTTP client for the SDK that connects through `network` and logs each request.
pub(crate) fn new(network: &Network, pooling: Pooling) -> SharedHttpClient {
    let client = hyper_client(network, pooling);
    http_client_fn(move |settings, _| {
        // The metadata service's client sets these, so that a laptop does not wait long for one.
        let timeouts = settings.connect_timeout().zip(settings.read_timeout());
        SharedHttpConnector::new(Sender {
            client: client.clone(),
            timeout: timeouts.map(|(connect, read)| connect + read),
        })
    })
}

/// Creates the same for the calls that are made without the SDK. It has no time limit.
pub(crate) fn connector(network: &Network) -> SharedHttpConnector {
    SharedHttpConnector::new(Sender {
        client: hyper_client(network, Pooling::On),
        timeout: None,
    })
}

fn hyper_client(network: &Network, pooling: Pooling) -> Client<Dialer, SdkBody> {
    let max_idle = match pooling {
        Pooling::On => MAX_IDLE_CONNECTIONS,
        Pooling::Off => 0,
    };
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .pool_max_idle_per_host(max_idle)
        .build(Dialer(network.clone()))
}

/// Sends the requests of one of the SDK's clients.
#[derive(Clone, Debug)]
struct Sender {
    client: Client<Dialer, SdkBody>,
    /// The time until the response's head must have come.
    timeout: Option<Duration>,
}

impl Sender {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request
            .try_into_http1x()
            .map_err(|error| ConnectorError::user(error.into()))?;
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let response = tokio::time::timeout(timeout, self.client.request(request))
            .await
            .map_err(|error| ConnectorError::timeout(error.into()))?
            .map_err(|error| match own_cause(&error).and_then(Error::cause) {
                // The SDK retries an error of I/O, and no other.
                Some(Cause::NetworkSettings) => ConnectorError::other(error.into(), None),
                _ => ConnectorError::io(error.into()),
            })?;
        HttpResponse::try_from(response.map(SdkBody::from_body_1_x))
            .map_err(|error| ConnectorError::other(error.into(), None))
    }
}

impl HttpConnector for Sender {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sender = self.clone();
        HttpConnectorFuture::new(async move {
            let log = CallLog::start(&request);
            let outcome = sender.send(request).await;
            log.finish(&outcome);
            outcome
        })
    }
}

/// Opens hyper's connections through a [`Network`].
#[derive(Clone, Debug)]
struct Dialer(Network);

impl tower_service::Service<Uri> for Dialer {
    type Response = HyperStream;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HyperStream, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let network = self.0.clone();
        Box::pin(async move { Ok(HyperStream(TokioIo::new(network.connect(&url).await?))) })
    }
}

/// A [`Stream`] with the traits that hyper asks for.
struct HyperStream(TokioIo<Box<dyn Stream>>);

impl Connection for HyperStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for HyperStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Write for HyperStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
