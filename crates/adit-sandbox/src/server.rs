//! The HTTP front: who is calling, whether they may, and which fault they meet.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use socket2::{SockRef, Socket};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::signature::Authorization;
use crate::{Break, Fault, Request, forward, iam, services, session};

pub(crate) const CA_FILE: &str = "ca.pem";
const MAX_BODY: usize = 16 << 20;
const UPGRADE: &str = "ssmmessages:OpenDataChannel";
/// Older plugins do not sign the upgrade, and the other two are how a caller gets credentials.
const MAY_BE_UNSIGNED: [&str; 3] = [
    UPGRADE,
    "sts:AssumeRoleWithWebIdentity",
    "sso:GetRoleCredentials",
];
/// The calls that answer dead or expired credentials in plain text, with no error code.
const PLAIN_TEXT_REFUSALS: [&str; 2] = ["ssm:StartSession", "ssm:ResumeSession"];

pub(crate) fn start(
    listener: std::net::TcpListener,
    cloud: Arc<Cloud>,
) -> io::Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let tls = cloud
        .config
        .tls
        .then(|| tls_acceptor(&cloud).map_err(io::Error::other))
        .transpose()?;
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(connection(
                    stream,
                    tls.clone(),
                    Arc::clone(&cloud),
                ))),
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    })
}

fn tls_acceptor(cloud: &Cloud) -> Result<TlsAcceptor, Box<dyn std::error::Error + Send + Sync>> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "adit-sandbox");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    std::fs::write(cloud.folder().join(CA_FILE), authority.pem())?;

    let key = KeyPair::generate()?;
    let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
    let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(vec![certificate.into()], key.into())?;
    Ok(Arc::new(config).into())
}

async fn connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    cloud: Arc<Cloud>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = Arc::new(SockRef::from(&stream).try_clone()?);
    match tls {
        Some(tls) => serve(tls.accept(stream).await?, socket, cloud).await,
        None => serve(stream, socket, cloud).await,
    }
}

async fn serve<S>(stream: S, socket: Arc<Socket>, cloud: Arc<Cloud>) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let service = hyper::service::service_fn(move |request| {
        let (socket, cloud) = (Arc::clone(&socket), Arc::clone(&cloud));
        async move {
            // A task of its own, because AWS finishes a call whose caller has hung up.
            match tokio::spawn(handle(request, Arc::clone(&cloud))).await? {
                Ok(mut response) => {
                    let date = httpdate::fmt_http_date(cloud.now())
                        .parse()
                        .map_err(io::Error::other)?;
                    response.headers_mut().insert(http::header::DATE, date);
                    Ok(response.map(Full::new))
                }
                Err(Break::Hang) => std::future::pending().await,
                Err(Break::Reset) => socket
                    .set_linger(Some(Duration::ZERO))
                    .and(Err(io::Error::other("reset"))),
                Err(_) => Err(io::Error::other("closed")),
            }
        }
    });
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    connection.with_upgrades().await.map_err(io::Error::other)
}

async fn handle(
    mut raw: http::Request<Incoming>,
    cloud: Arc<Cloud>,
) -> Result<Response<Bytes>, Break> {
    let upgrade = hyper::upgrade::on(&mut raw);
    let (head, body) = raw.into_parts();
    let body = Limited::new(body, MAX_BODY)
        .collect()
        .await
        .map_err(|_| Break::Close)?
        .to_bytes();
    let authorization = Authorization::of(&head);
    let mut request = Request::read(
        &head,
        body,
        authorization.as_ref().and_then(Authorization::service),
    );
    let is_signed = authorization.is_some();
    let caller = match authorization {
        Some(authorization) => authorization.check(&cloud, &head, &request.body),
        None if MAY_BE_UNSIGNED.contains(&request.action.as_str()) => Ok(String::new()),
        None => Err(Refusal::new(
            "MissingAuthenticationTokenException",
            "The request is not signed",
        )
        .status(403)),
    };
    request.caller = caller.clone().unwrap_or_default();
    if cloud.config.record {
        cloud.requests.lock().push(request.clone());
    }
    if !cloud.config.round_trip.is_zero() {
        sleep(cloud.config.round_trip).await;
    }
    if let Err(refusal) = caller {
        if is_signed && PLAIN_TEXT_REFUSALS.contains(&request.action.as_str()) {
            return Ok(authentication_failed());
        }
        return Ok(request.refuse(&refusal));
    }
    if cloud.denies(&request.action) {
        return Ok(request.refuse(&Refusal::denied(&request)));
    }
    if let Err(refusal) = iam::authorize(&cloud, &request) {
        return Ok(request.refuse(&refusal));
    }

    let fault = cloud
        .interceptor
        .lock()
        .as_mut()
        .and_then(|decide| decide(&request));
    let injected =
        |status, code| Ok(request.refuse(&Refusal::new(code, "An injected fault").status(status)));
    let broken = |how| match how {
        Break::InternalError => injected(500, "ServiceException"),
        other => Err(other),
    };
    match fault {
        Some(Fault::Refuse(status, code)) => return injected(status, code),
        Some(Fault::Before(how)) => return broken(how),
        Some(Fault::Late(delay)) => sleep(delay).await,
        Some(Fault::After(_)) | None => {}
    }
    let response = match (request.action.as_str(), cloud.config.forward_to) {
        (UPGRADE, _) => session::socket::accept(&cloud, &request, upgrade),
        (_, Some(endpoint)) => forward::call(&cloud, endpoint, head, &request).await,
        (_, None) => services::call(&cloud, &request).await,
    };
    match fault {
        Some(Fault::After(how)) => broken(how),
        _ => Ok(response.unwrap_or_else(|refusal| request.refuse(&refusal))),
    }
}

/// Session Manager's answer to credentials that it does not accept.
fn authentication_failed() -> Response<Bytes> {
    const BODY: &str = "Server authentication failed: \
        <UnauthorizedRequest><message>Forbidden.</message></UnauthorizedRequest>";
    Response::builder()
        .status(403)
        .header("content-type", "text/plain")
        .body(BODY.into())
        .expect("the headers are valid")
}
