//! Real logins over TLS, checked against the server's real name whichever way the bytes travel.

pub(crate) mod mysql;
pub(crate) mod postgres;
mod redis;

use std::sync::Arc;
use std::time::Duration;

use adit_aws::{Stream, roots};
use adit_core::{Error, ErrorKind, Result, chain};
use aws_smithy_runtime_api::box_error::BoxError;
use futures_util::future::BoxFuture;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Verification;
use crate::server::{Description, Login};

/// How long a server is given to answer a login or a statement.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// A way to reach a server. It keeps to a deadline of its own.
pub trait Dial: Send + Sync {
    /// Opens a TCP connection to the server.
    fn dial<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>>>;
}

/// The wire protocols that adit can log in with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Postgres,
    /// MySQL and MariaDB.
    Mysql,
    /// Redis and Valkey.
    Redis,
}

/// Where to log in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub protocol: Protocol,
    pub host: String,
    pub port: u16,
    /// The database that a PostgreSQL session is in. The default is `postgres`.
    pub database: Option<String>,
}

/// A session with a database.
pub(crate) enum Connection {
    Postgres(postgres::Connection),
    Mysql(mysql::Connection),
}

/// Why a statement failed.
pub(crate) enum StatementError {
    /// The server said no, and did nothing.
    Rejected(Error),
    /// The server did not say what it did.
    Unanswered(Error),
}

/// What a server said to a login.
enum Answer<T> {
    Accepted(T),
    /// The password is right, and the user is kept out for this other reason.
    KeptOut(String),
    Refused,
}

/// Logs in to PostgreSQL, MySQL and Redis.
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
    pub async fn log_in(&self, endpoint: &Endpoint, login: Login<'_>) -> Result<bool> {
        match self.attempt(endpoint, login).await? {
            Answer::Accepted(Some(connection)) => connection.close().await,
            Answer::Accepted(None) | Answer::KeptOut(_) => {}
            Answer::Refused => return Ok(false),
        }
        Ok(true)
    }

    /// Opens a session with a database, or returns `None` if it says that the password is wrong.
    pub async fn connect(
        &self,
        endpoint: &Endpoint,
        login: Login<'_>,
    ) -> Result<Option<Connection>> {
        match self.attempt(endpoint, login).await? {
            Answer::Accepted(connection) => Ok(connection),
            Answer::KeptOut(why) => {
                let user = login.user.unwrap_or_default();
                Err(Error::failed(format!("{user:?} cannot open a session: {why}"))
                    .hint("Set \"dbname\" in that user's secret to a database that it may connect to."))
            }
            Answer::Refused => Ok(None),
        }
    }

    /// Dials and logs in. A cache gives no session.
    async fn attempt(
        &self,
        endpoint: &Endpoint,
        login: Login<'_>,
    ) -> Result<Answer<Option<Connection>>> {
        let Endpoint { host, port, .. } = endpoint;
        let doing = format!("cannot try a login at {host}:{port}");
        let mut stream = self
            .dial
            .dial(host, *port)
            .await
            .map_err(|error| error.context(&doing))?;
        let attempt = async {
            Ok::<_, BoxError>(match endpoint.protocol {
                Protocol::Postgres => {
                    postgres::ask_for_tls(&mut stream).await?;
                    let stream = self.start_tls(stream, host).await?;
                    postgres::connect(stream, endpoint.database.as_deref(), login)
                        .await?
                        .map(|connection| Some(Connection::Postgres(connection)))
                }
                Protocol::Mysql => mysql::connect(stream, host, &self.roots, login)
                    .await?
                    .map(|connection| Some(Connection::Mysql(connection))),
                Protocol::Redis => {
                    if redis::log_in(self.start_tls(stream, host).await?, login).await? {
                        Answer::Accepted(None)
                    } else {
                        Answer::Refused
                    }
                }
            })
        };
        let failure = match timeout(REPLY_TIMEOUT, Box::pin(attempt)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(failure)) => failure,
            Err(_) => "no answer came".into(),
        };
        let summary = format!("{doing}: {}", chain(&*failure));
        if failure.is::<Objection>() {
            return Err(Error::failed(summary));
        }
        let hint = if is_about_certificate(&*failure) {
            "RDS has authorities of its own: give its global-bundle.pem as the CA bundle."
        } else {
            "Check that security groups allow this way to the server, and that it offers TLS."
        };
        Err(Error::new(ErrorKind::Unreachable, summary).hint(hint))
    }

    async fn start_tls(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
    ) -> Result<TlsStream<Box<dyn Stream>>, BoxError> {
        let name = ServerName::try_from(host.to_owned())?;
        Ok(self.tls.connect(name, stream).await?)
    }
}

impl Protocol {
    /// Returns the protocol of an engine, as RDS, ElastiCache or a secret names it.
    pub fn of(engine: &str) -> Option<Self> {
        let engine = engine.to_lowercase();
        let is_any = |names: &[&str]| names.iter().any(|name| engine.contains(name));
        if is_any(&["postgres"]) {
            Some(Self::Postgres)
        } else if is_any(&["mysql", "mariadb", "aurora"]) {
            Some(Self::Mysql)
        } else {
            is_any(&["redis", "valkey"]).then_some(Self::Redis)
        }
    }

    /// Returns the port that its servers usually listen on.
    pub fn default_port(self) -> u16 {
        match self {
            Self::Postgres => 5432,
            Self::Mysql => 3306,
            Self::Redis => 6379,
        }
    }
}

impl Endpoint {
    /// Returns where to log in to a server that AWS has described.
    pub fn of(server: &Description) -> Result<Self> {
        let protocol = Protocol::of(&server.engine)
            .ok_or_else(|| Error::usage(format!("adit cannot log in to {}", server.engine)))?;
        let (host, port) = server.address.clone().ok_or_else(|| {
            Error::failed("the server's address is not known")
                .hint("Put its host and port in the secret.")
        })?;
        Ok(Self {
            protocol,
            host,
            port,
            database: None,
        })
    }
}

impl Connection {
    /// Says goodbye, so that the server neither logs nor counts an aborted connection.
    pub async fn close(self) {
        let closing = async {
            match self {
                Self::Postgres(connection) => connection.close().await,
                Self::Mysql(connection) => connection.close().await,
            }
        };
        let _ = timeout(REPLY_TIMEOUT, closing).await;
    }
}

impl StatementError {
    fn timed_out() -> Self {
        Self::unanswered("no answer came")
    }

    fn unanswered(why: impl std::fmt::Display) -> Self {
        let summary = format!("lost the connection to the database: {why}");
        Self::Unanswered(Error::new(ErrorKind::Unreachable, summary))
    }
}

impl From<StatementError> for Error {
    fn from(failure: StatementError) -> Self {
        let (StatementError::Rejected(error) | StatementError::Unanswered(error)) = failure;
        error
    }
}

impl<T> Answer<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Answer<U> {
        match self {
            Self::Accepted(session) => Answer::Accepted(convert(session)),
            Self::KeptOut(why) => Answer::KeptOut(why),
            Self::Refused => Answer::Refused,
        }
    }
}

/// A server's own reason for turning a login away without judging its password, such as a locked
/// account. The network is not at fault then.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Objection(String);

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
