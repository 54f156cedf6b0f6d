//! The one way out to AWS, shared by API calls and the websocket so that the two cannot differ.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Result, chain, duration};
use aws_smithy_runtime_api::box_error::BoxError;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::Authority;
use http::{Request, StatusCode, Uri};
use hyper::client::conn::http1;
use hyper::upgrade;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls_pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::proxy::{Proxies, Proxy};
use crate::{files, roots};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time between TCP keepalive probes. A NAT gateway drops a connection that is idle for 350 s, as
/// a long Lambda call's is.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// The statuses with which a proxy asks for a login. tinyproxy answers a wrong one with 401.
const LOGIN_STATUSES: [StatusCode; 2] = [
    StatusCode::PROXY_AUTHENTICATION_REQUIRED,
    StatusCode::UNAUTHORIZED,
];

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The proxy and TLS settings with which connections to AWS are made. Clones share them.
#[derive(Clone, Debug)]
pub struct Network(Arc<Settings>);

#[derive(Debug)]
struct Settings {
    proxies: Proxies,
    ca_bundle: Option<PathBuf>,
    /// The TLS configuration. Reading the system's roots takes longer than the rest of start-up, so it
    /// is made on first use.
    tls: OnceLock<Result<Arc<rustls::ClientConfig>>>,
}

impl Network {
    /// Creates a network. The CA bundle is not read until it is needed.
    pub(crate) fn new(proxies: Proxies, ca_bundle: Option<&Path>) -> Self {
        Self(Arc::new(Settings {
            proxies,
            ca_bundle: ca_bundle.map(files::expand),
            tls: OnceLock::new(),
        }))
    }

    /// Connects to the host of an `http`, `https`, `ws` or `wss` URL. An error proves that no
    /// request was sent.
    ///
    /// Only TLS goes through `HTTPS_PROXY`. The plain endpoints are local ones, such as an
    /// instance's metadata service, whose credentials a proxy must not see.
    pub async fn connect(&self, url: &Uri) -> Result<Box<dyn Stream>> {
        let secure = matches!(url.scheme_str(), Some("https" | "wss"));
        let host = url.host().unwrap_or_default();
        let default_port = if secure { 443 } else { 80 };
        let port = url.port_u16().unwrap_or(default_port);
        let address = format!("{host}:{port}");
        let destination: Uri = format!("https://{address}")
            .parse()
            .map_err(|error| Error::caused(format!("{address} is not an address"), &error))?;
        let proxy = if secure {
            self.0.proxies.choose(url)?
        } else {
            None
        };
        let route = match &proxy {
            Some(proxy) => format!("{address} through the proxy {}", proxy.uri),
            None => address,
        };
        let hint = if proxy.is_some() {
            "Check HTTPS_PROXY and NO_PROXY, and that the proxy allows this host."
        } else {
            "Check the network and the region. Behind a proxy, set HTTPS_PROXY."
        };
        let unreachable = |cause: String| {
            Error::new(
                ErrorKind::Unreachable,
                format!("cannot connect to {route}: {cause}"),
            )
            .hint(hint)
        };

        let connecting = async {
            let stream = dial(destination, proxy.as_ref()).await.map_err(|error| {
                match error.downcast_ref() {
                    Some(refusal @ Refusal(status)) if LOGIN_STATUSES.contains(status) => {
                        let has_login = proxy.as_ref().is_some_and(|proxy| proxy.login.is_some());
                        refused_login(&route, refusal, has_login)
                    }
                    _ => unreachable(chain(&*error)),
                }
            })?;
            if !secure {
                return Ok(stream);
            }
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
                .map_err(|error| unreachable(error.to_string()))?;
            match TlsConnector::from(self.tls()?).connect(name, stream).await {
                Ok(stream) => Ok(Box::new(stream) as Box<dyn Stream>),
                Err(error) if is_about_certificate(&error) => Err(Error::caused(
                    format!("the certificate of {route} is not trusted"),
                    &error,
                )
                .with_cause(Cause::NetworkSettings)
                .hint("If your network inspects TLS, set AWS_CA_BUNDLE to its CA's PEM file.")),
                Err(error) => Err(unreachable(chain(&error))),
            }
        };
        let timed_out = || {
            unreachable(format!(
                "no answer in {}",
                duration::format(CONNECT_TIMEOUT)
            ))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|_| timed_out())?
    }

    fn tls(&self) -> Result<Arc<rustls::ClientConfig>> {
        let load = || {
            roots::certificates(self.0.ca_bundle.as_deref())
                .and_then(roots::client_config)
                .map(Arc::new)
        };
        self.0.tls.get_or_init(load).clone()
    }
}

/// Opens a TCP connection, directly or by a CONNECT to the proxy.
async fn dial(destination: Uri, proxy: Option<&Proxy>) -> Result<Box<dyn Stream>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE_INTERVAL));
    connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    let Some(proxy) = proxy else {
        return Ok(Box::new(connector.call(destination).await?.into_inner()));
    };
    let stream = connector.call(proxy.uri.clone()).await?;

    // hyper-util's `Tunnel` would do this, but does not tell with which status a proxy refused.
    let address = destination.authority().map_or("", Authority::as_str);
    let mut request = Request::connect(address).header(HOST, address);
    if let Some(login) = &proxy.login {
        request = request.header(PROXY_AUTHORIZATION, login);
    }
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(stream)
        .await?;
    tokio::spawn(connection.with_upgrades());
    let response = match sender.send_request(request.body(String::new())?).await {
        Err(error) if error.is_parse() => return Err("the proxy's answer is not HTTP".into()),
        outcome => outcome?,
    };
    if response.status() != StatusCode::OK {
        return Err(Refusal(response.status()).into());
    }
    Ok(Box::new(TokioIo::new(upgrade::on(response).await?)))
}

/// A proxy's answer to a CONNECT that it did not carry out.
#[derive(Debug)]
struct Refusal(StatusCode);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy answered {}", self.0)
    }
}

impl std::error::Error for Refusal {}

/// Returns an error that nothing retries, because a wrong password that is repeated can lock an account.
fn refused_login(route: &str, refusal: &Refusal, has_login: bool) -> Error {
    let hint = if has_login {
        "Check the user name and password in the proxy's URL."
    } else {
        "Add your login to the proxy's URL, as in http://USER:PASSWORD@HOST:PORT."
    };
    Error::failed(format!("cannot connect to {route}: {refusal}"))
        .with_cause(Cause::NetworkSettings)
        .hint(hint)
        .hint("adit supports only Basic authentication. For NTLM or Kerberos, use a local relay such as px.")
}

fn is_about_certificate(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
