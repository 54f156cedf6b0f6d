//! Real logins over TLS, checked against the server's real name whichever way the bytes travel.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use adit_aws::{Stream, roots};
use adit_core::{Error, ErrorKind, Result, chain};
use aws_smithy_runtime_api::box_error::BoxError;
use futures_util::future::BoxFuture;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_rustls::TlsConnector;

use crate::Verification;
use crate::backend::Server;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const POSTGRES_TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const MYSQL_ACCESS_DENIED: u16 = 1045;

/// A way to reach a server. It keeps to a deadline of its own.
pub trait Dial: Send + Sync {
    /// Opens a TCP connection to the server.
    fn dial<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>>>;
}

/// Tries passwords against PostgreSQL, MySQL and Redis.
pub(crate) struct Prober {
    dial: Box<dyn Dial>,
    roots: Vec<CertificateDer<'static>>,
    tls: TlsConnector,
}

impl Prober {
    /// Reads the trusted certificates, so that a bad bundle is reported before any change.
    pub fn new(Verification { dial, ca_bundle }: Verification) -> Result<Self> {
        let roots = roots::certificates(ca_bundle.as_deref())?;
        Ok(Self {
            dial,
            tls: Arc::new(roots::client_config(roots.clone())?).into(),
            roots,
        })
    }

    /// Tries one login. Returns `false` only where the server says that the password is wrong.
    pub async fn log_in(&self, server: &Server, password: &str) -> Result<bool> {
        let Server {
            engine,
            user,
            address,
            ..
        } = server;
        let speaks = |names: &[&str]| names.iter().any(|name| engine.contains(name));
        let is_postgres = speaks(&["postgres"]);
        let is_cache = speaks(&["redis", "valkey"]);
        if !is_postgres && !is_cache && !speaks(&["mysql", "mariadb", "aurora"]) {
            return Err(Error::usage(format!("adit cannot log in to {engine}"))
                .hint("Leave verify_via out, and RDS's events confirm the change."));
        }
        let (host, port) = address.as_ref().ok_or_else(|| {
            Error::failed("the server's address is not known")
                .hint("Put its host and port in the secret.")
        })?;
        let doing = format!("cannot try a login at {host}:{port}");
        let stream = self
            .dial
            .dial(host, *port)
            .await
            .map_err(|error| error.context(&doing))?;
        let attempt = async {
            match user.as_deref() {
                user if is_cache => self.redis(stream, host, user, password).await,
                user if is_postgres => {
                    self.postgres(stream, host, user.unwrap_or_default(), password)
                        .await
                }
                user => {
                    self.mysql(stream, host, user.unwrap_or_default(), password)
                        .await
                }
            }
        };
        let failure = match timeout(LOGIN_TIMEOUT, Box::pin(attempt)).await {
            Ok(Ok(is_accepted)) => return Ok(is_accepted),
            Ok(Err(failure)) => failure,
            Err(_) => "no answer came".into(),
        };
        let hint = if is_about_certificate(&*failure) {
            "RDS has authorities of its own: give its global-bundle.pem as the CA bundle."
        } else {
            "Check that security groups allow this way to the server, and that it offers TLS."
        };
        let summary = format!("{doing}: {}", chain(&*failure));
        Err(Error::new(ErrorKind::Unreachable, summary).hint(hint))
    }

    async fn postgres(
        &self,
        mut stream: Box<dyn Stream>,
        host: &str,
        user: &str,
        password: &str,
    ) -> Result<bool, BoxError> {
        stream.write_all(&POSTGRES_TLS_REQUEST).await?;
        if stream.read_u8().await? != b'S' {
            return Err("the server does not offer TLS".into());
        }
        let stream = self
            .tls
            .connect(ServerName::try_from(host.to_owned())?, stream)
            .await?;
        let mut config = tokio_postgres::Config::new();
        config
            .user(user)
            .password(password)
            .dbname("postgres")
            .application_name("adit")
            .ssl_mode(SslMode::Disable);
        match config.connect_raw(stream, tokio_postgres::NoTls).await {
            Ok((client, connection)) => {
                drop(client);
                let _ = connection.await;
                Ok(true)
            }
            Err(error) if error.code() == Some(&SqlState::INVALID_PASSWORD) => Ok(false),
            // The database is looked for only after the password has been accepted.
            Err(error) if error.code() == Some(&SqlState::INVALID_CATALOG_NAME) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    /// Logs in to MySQL. The client only dials for itself, so it is given a local port that takes
    /// one connection. Its TLS still ends at the server.
    async fn mysql(
        &self,
        mut stream: Box<dyn Stream>,
        host: &str,
        user: &str,
        password: &str,
    ) -> Result<bool, BoxError> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let tls = mysql_async::SslOpts::default()
            .with_disable_built_in_roots(true)
            .with_root_certs(self.roots.iter().map(|root| root.to_vec().into()).collect())
            .with_danger_tls_hostname_override(Some(host.to_owned()));
        let options = (mysql_async::OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(listener.local_addr()?.port()))
        .user(Some(user))
        .pass(Some(password))
        .prefer_socket(false)
        .ssl_opts(tls);
        let bridge = async {
            let (mut near, _) = listener.accept().await?;
            drop(listener);
            let _ = tokio::io::copy_bidirectional(&mut near, &mut stream).await;
            drop(near);
            std::future::pending().await
        };
        let login = async {
            match mysql_async::Conn::new(options).await {
                Ok(connection) => {
                    let _ = connection.disconnect().await;
                    Ok(true)
                }
                Err(mysql_async::Error::Server(error)) if error.code == MYSQL_ACCESS_DENIED => {
                    Ok(false)
                }
                Err(error) => Err(error.into()),
            }
        };
        tokio::select! {
            verdict = login => verdict,
            failure = bridge => failure,
        }
    }

    async fn redis(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
        user: Option<&str>,
        password: &str,
    ) -> Result<bool, BoxError> {
        let mut stream = self
            .tls
            .connect(ServerName::try_from(host.to_owned())?, stream)
            .await?;
        stream
            .write_all(auth_command(user, password).as_bytes())
            .await?;
        let mut reply = Vec::new();
        while !reply.ends_with(b"\n") && reply.len() < 500 {
            reply.push(stream.read_u8().await?);
        }
        match String::from_utf8_lossy(&reply).trim_end() {
            "+OK" => Ok(true),
            // The last is how a cache that has no token yet answers.
            reply
                if [
                    "WRONGPASS",
                    "invalid password",
                    "without any password",
                    "no password is set",
                ]
                .iter()
                .any(|sign| reply.contains(sign)) =>
            {
                Ok(false)
            }
            reply => Err(format!("the server answered {reply:?}").into()),
        }
    }
}

/// Returns whether the login failed because the server's certificate was not accepted.
fn is_about_certificate(failure: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(failure), |error| error.source()).any(|error| {
        // The `source` of an I/O error skips the error that it wraps.
        let tls_error = match error.downcast_ref::<std::io::Error>() {
            Some(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
            None => error.downcast_ref(),
        };
        matches!(tls_error, Some(rustls::Error::InvalidCertificate(_)))
    })
}

/// Encodes Redis's `AUTH` command. Each word is preceded by its length, so it may hold any text.
fn auth_command(user: Option<&str>, password: &str) -> String {
    let words = ["AUTH"].into_iter().chain(user).chain([password]);
    let words: Vec<String> = words
        .map(|word| format!("${}\r\n{word}\r\n", word.len()))
        .collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}
