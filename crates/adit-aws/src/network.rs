//! The one way out to AWS, shared by API calls and the websocket so that the two cannot differ.

use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result, chain, duration};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use rustls_pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::proxy::{Proxies, Proxy};
use crate::{files, roots};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time between TCP keepalive probes. A NAT gateway drops a connection that is idle for 350 s, as
/// a long Lambda call's is.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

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
            let stream = dial(destination, proxy.as_ref())
                .await
                .map_err(unreachable)?;
            if !secure {
                return Ok(Box::new(stream) as Box<dyn Stream>);
            }
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
                .map_err(|error| unreachable(error.to_string()))?;
            match TlsConnector::from(self.tls()?).connect(name, stream).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) if is_about_certificate(&error) => Err(Error::caused(
                    format!("the certificate of {route} is not trusted"),
                    &error,
                )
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
async fn dial(destination: Uri, proxy: Option<&Proxy>) -> Result<TcpStream, String> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE_INTERVAL));
    connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    let Some(proxy) = proxy else {
        let stream = connector.call(destination).await;
        return Ok(stream.map_err(|error| chain(&error))?.into_inner());
    };
    let mut tunnel = Tunnel::new(proxy.uri.clone(), connector);
    if let Some(login) = &proxy.login {
        tunnel = tunnel.with_auth(login.clone());
    }
    poll_fn(|context| tunnel.poll_ready(context))
        .await
        .map_err(|error| chain(&error))?;
    let stream = tunnel.call(destination).await;
    Ok(stream.map_err(|error| chain(&error))?.into_inner())
}

fn is_about_certificate(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
