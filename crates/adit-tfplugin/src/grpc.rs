//! From a gRPC path to a method of the [`Server`].

use std::future::ready;

use futures_util::{Stream, StreamExt, stream};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::codec::{Codec, EncodeBody, SingleMessageCompressionOverride, Streaming};
use tonic_prost::ProstCodec;

use crate::messages::Empty;
use crate::{Provider, Server};

/// The largest request that is accepted, as in Terraform's own SDK.
const MAX_MESSAGE_SIZE: usize = 256 << 20;

/// Answers one gRPC call, and cancels `done` when Terraform has asked the provider to exit.
pub(crate) async fn route<P: Provider>(
    server: &Server<P>,
    request: http::Request<Incoming>,
    done: &CancellationToken,
) -> http::Response<Body> {
    let path = request.uri().path().to_owned();
    match path.strip_prefix("/tfplugin6.Provider/").unwrap_or(&path) {
        "GetProviderSchema" => unary(request, |Empty {}| ready(server.schemas())).await,
        "ValidateProviderConfig" => {
            unary(request, |message| {
                ready(Server::<P>::validate_provider(&message))
            })
            .await
        }
        "ConfigureProvider" => unary(request, |message| ready(server.configure(&message))).await,
        "ValidateResourceConfig" => {
            unary(request, |message| ready(server.validate_resource(&message))).await
        }
        "ValidateDataResourceConfig" => {
            unary(request, |message| {
                ready(server.validate_data_source(&message))
            })
            .await
        }
        "ValidateEphemeralResourceConfig" => {
            unary(request, |message| {
                ready(server.validate_ephemeral(&message))
            })
            .await
        }
        "UpgradeResourceState" => unary(request, |message| ready(server.upgrade(message))).await,
        "ReadResource" => unary(request, |message| server.refresh(message)).await,
        "PlanResourceChange" => unary(request, |message| server.plan(message)).await,
        "ApplyResourceChange" => unary(request, |message| server.apply(message)).await,
        "ImportResourceState" => unary(request, |message| server.import(message)).await,
        "MoveResourceState" => unary(request, |message| ready(server.move_state(message))).await,
        "ValidateActionConfig" => {
            unary(request, |message| ready(server.validate_action(&message))).await
        }
        "PlanAction" => unary(request, |message| ready(server.plan_action(&message))).await,
        "InvokeAction" => match receive(request).await {
            Ok(message) => respond(server.invoke_action(message)),
            Err(status) => status.into_http(),
        },
        "ReadDataSource" => unary(request, |message| server.read_data_source(message)).await,
        "OpenEphemeralResource" => unary(request, |message| server.open(message)).await,
        "CloseEphemeralResource" => unary(request, |message| server.close(message)).await,
        "StopProvider" => {
            server.provider.stop();
            unary(request, ready::<Empty>).await
        }
        // Before the reply, because two seconds after it the provider is killed.
        "/plugin.GRPCController/Shutdown" => {
            server.shutdown().await;
            done.cancel();
            unary(request, ready::<Empty>).await
        }
        // Stays open and empty for as long as the provider runs. With no call in flight, Terraform
        // closes the connection after 30 minutes, and a long apply would lose its provider.
        "/plugin.GRPCStdio/StreamStdio" => {
            respond(stream::pending::<Empty>().take_until(done.clone().cancelled_owned()))
        }
        _ => Status::unimplemented(path).into_http(),
    }
}

/// Decodes a call's one request, and encodes the response that `handle` gives.
async fn unary<Q, R, F>(
    request: http::Request<Incoming>,
    handle: impl FnOnce(Q) -> F,
) -> http::Response<Body>
where
    Q: prost::Message + Default + 'static,
    R: prost::Message + 'static,
    F: Future<Output = R>,
{
    match receive(request).await {
        Ok(message) => respond(stream::iter([handle(message).await])),
        Err(status) => status.into_http(),
    }
}

/// Decodes a call's one request.
async fn receive<Q>(request: http::Request<Incoming>) -> Result<Q, Status>
where
    Q: prost::Message + Default + 'static,
{
    let mut messages = Streaming::new_request(
        ProstCodec::<Empty, Q>::new().decoder(),
        request.into_body(),
        None,
        Some(MAX_MESSAGE_SIZE),
    );
    Ok(messages.message().await?.unwrap_or_default())
}

/// Builds a response that carries `replies` and ends when they do.
fn respond<R>(replies: impl Stream<Item = R> + Send + 'static) -> http::Response<Body>
where
    R: prost::Message + 'static,
{
    let body = EncodeBody::new_server(
        ProstCodec::<R, Empty>::new().encoder(),
        replies.map(Ok),
        None,
        SingleMessageCompressionOverride::Inherit,
        None,
    );
    let mut response = http::Response::new(Body::new(body));
    response.headers_mut().insert(
        http::header::CONTENT_TYPE,
        http::HeaderValue::from_static("application/grpc"),
    );
    response
}
