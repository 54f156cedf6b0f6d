//! HTTP's CONNECT, and the plain requests that clients send a proxy for `http://` URLs.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};

use adit_core::{Cause, Error, ErrorKind, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::uri::{PathAndQuery, Scheme};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Gateway, Opened, REQUEST_TIMEOUT, bad_login, misspoken, unfinished};

const MAX_HEAD: usize = 64 << 10;
/// The headers that are about one connection, and are not passed on.
const HOP_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Reply = Response<Either<Full<Bytes>, Incoming>>;

/// Answers requests until the client leaves or a CONNECT succeeds.
pub(super) async fn serve<G: Gateway>(
    gateway: &G,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin,
) -> Result<Option<Opened<G::Pipe>>> {
    let client = Client {
        gateway,
        pipe: Mutex::new(None),
        has_asked: AtomicBool::new(false),
    };
    let served = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| client.answer(request)),
        )
        .without_shutdown()
        .await;
    let has_asked = client.has_asked.load(Ordering::Relaxed);
    match served {
        Ok(parts) => {
            let early = parts.read_buf.to_vec();
            Ok(client.pipe.lock().take().map(|pipe| Opened { pipe, early }))
        }
        // The client kept its connection for another request, and made none.
        Err(error) if error.is_timeout() && has_asked => Ok(None),
        Err(error) if error.is_timeout() => Err(unfinished()),
        // hyper has answered it.
        Err(error) if error.is_parse() => {
            let warning = misspoken("its request is neither SOCKS5 nor HTTP/1");
            gateway.warn(&warning.detail(error.to_string()));
            Ok(None)
        }
        Err(error) => Err(Error::caused("a request to the proxy broke off", &error)),
    }
}

struct Client<'a, G: Gateway> {
    gateway: &'a G,
    /// The connection that a CONNECT has made.
    pipe: Mutex<Option<G::Pipe>>,
    has_asked: AtomicBool,
}

impl<G: Gateway> Client<'_, G> {
    async fn answer(&self, request: Request<Incoming>) -> Result<Reply, Infallible> {
        self.has_asked.store(true, Ordering::Relaxed);
        if self.gateway.needs_login() && !self.is_logged_in(request.headers()) {
            let mut reply = self.refuse(StatusCode::PROXY_AUTHENTICATION_REQUIRED, &bad_login());
            let challenge = HeaderValue::from_static("Basic realm=\"adit\"");
            reply
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, challenge);
            return Ok(reply);
        }
        let outcome = self.carry_out(request).await;
        Ok(outcome.unwrap_or_else(|error| self.refuse(status(&error), &error)))
    }

    fn is_logged_in(&self, headers: &HeaderMap) -> bool {
        basic_login(headers)
            .as_deref()
            .and_then(|login| login.split_once(':'))
            .is_some_and(|(username, password)| self.gateway.accepts(username, password))
    }

    async fn carry_out(&self, request: Request<Incoming>) -> Result<Reply> {
        let uri = request.uri();
        let is_connect = request.method() == Method::CONNECT;
        let port = match uri.scheme() {
            None if is_connect => uri.port_u16(),
            Some(scheme) if !is_connect && *scheme == Scheme::HTTP => uri.port_u16().or(Some(80)),
            _ => None,
        };
        let Some((host, port)) = uri.host().zip(port) else {
            return Err(misspoken(
                "its request is neither CONNECT HOST:PORT nor for an http:// URL",
            ));
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        let pipe = self.gateway.open(&host, port).await?;
        if is_connect {
            *self.pipe.lock() = Some(pipe);
            return Ok(Response::new(Either::Left(Full::default())));
        }
        pass_on(request, pipe)
            .await
            .map_err(|error| Error::caused(format!("{host}:{port} gave no HTTP reply"), &error))
    }

    /// Gives the cause to the user, and to the client as the reply's text.
    fn refuse(&self, status: StatusCode, error: &Error) -> Reply {
        self.gateway.warn(error);
        let text = format!("adit: {}\n", error.one_line());
        let mut reply = Response::new(Either::Left(Full::from(text)));
        *reply.status_mut() = status;
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        reply.headers_mut().insert(header::CONTENT_TYPE, plain);
        reply
    }
}

/// Returns the `USER:PASSWORD` of a Basic login.
fn basic_login(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(header::PROXY_AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = value.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()
}

/// Sends a plain request to its server, on a connection of its own.
async fn pass_on(
    mut request: Request<Incoming>,
    pipe: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> hyper::Result<Reply> {
    let uri = request.uri().clone();
    let path = uri.path_and_query().cloned();
    *request.uri_mut() = path.unwrap_or(PathAndQuery::from_static("/")).into();
    let headers = request.headers_mut();
    remove_hop_headers(headers);
    let host = uri.authority().map(|authority| authority.as_str().parse());
    if let Some(Ok(host)) = host {
        headers.entry(header::HOST).or_insert(host);
    }
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(pipe))
        .await?;
    // It ends when the reply has been read or dropped.
    tokio::spawn(connection);
    let mut reply = sender.send_request(request).await?;
    remove_hop_headers(reply.headers_mut());
    Ok(reply.map(Either::Right))
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_HEADERS {
        headers.remove(name);
    }
}

fn status(error: &Error) -> StatusCode {
    match (error.cause(), error.kind()) {
        (Some(Cause::Filtered), _) => StatusCode::GATEWAY_TIMEOUT,
        (_, ErrorKind::Usage) => StatusCode::BAD_REQUEST,
        (_, ErrorKind::Denied) => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_GATEWAY,
    }
}
