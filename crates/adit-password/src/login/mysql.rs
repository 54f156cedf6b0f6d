//! Sessions with MySQL and MariaDB.

use std::net::Ipv4Addr;

use adit_aws::Stream;
use adit_core::{Error, chain};
use aws_smithy_runtime_api::box_error::BoxError;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row, SslOpts};
use rustls::pki_types::CertificateDer;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Objection, REPLY_TIMEOUT, StatementError};
use crate::server::Login;

/// The password is wrong, or has expired.
const PASSWORD_REFUSED: [u16; 3] = [1045, 1820, 1862];
const SYNTAX_ERROR: u16 = 1064;
/// The statement was cut off by a shutdown, a kill or a failing commit, at an unknown point.
const CUT_OFF: [u16; 5] = [1053, 1180, 1317, 1927, 3100];

/// A session, with the task that carries its bytes.
pub(crate) struct Connection {
    client: Conn,
    bridge: AbortOnDropHandle<()>,
}

/// Logs in. The client only dials for itself, so it is given a local port that takes one
/// connection. Its TLS still ends at the server.
pub(super) async fn connect(
    mut stream: Box<dyn Stream>,
    host: &str,
    roots: &[CertificateDer<'static>],
    login: Login<'_>,
) -> Result<Answer<Connection>, BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let tls = SslOpts::default()
        .with_disable_built_in_roots(true)
        .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        .with_danger_tls_hostname_override(Some(host.to_owned()));
    let options = OptsBuilder::default()
        .ip_or_hostname("127.0.0.1")
        .tcp_port(listener.local_addr()?.port())
        .user(login.user)
        .pass(Some(login.password))
        .prefer_socket(false)
        .ssl_opts(tls);
    let bridge = AbortOnDropHandle::new(tokio::spawn(async move {
        if let Ok((mut near, _)) = listener.accept().await {
            drop(listener);
            let _ = near.set_nodelay(true);
            let _ = tokio::io::copy_bidirectional(&mut near, &mut stream).await;
        }
    }));
    match Conn::new(options).await {
        Ok(client) => Ok(Answer::Accepted(Connection { client, bridge })),
        Err(mysql_async::Error::Server(reply)) if PASSWORD_REFUSED.contains(&reply.code) => {
            Ok(Answer::Refused)
        }
        Err(mysql_async::Error::Server(reply)) => Err(Objection(reply.message).into()),
        Err(error) => Err(error.into()),
    }
}

impl Connection {
    /// Runs one statement, and returns its rows.
    pub async fn query(&mut self, statement: &str) -> Result<Vec<Row>, StatementError> {
        let result = timeout(REPLY_TIMEOUT, self.client.query(statement)).await;
        let result = result.map_err(|_| StatementError::timed_out())?;
        result.map_err(|error| match error {
            // Its message would quote a part of the statement, which no mask is sure to catch.
            mysql_async::Error::Server(reply) if reply.code == SYNTAX_ERROR => {
                StatementError::Rejected(Error::failed(
                    "the server does not know adit's statement (error 1064)",
                ))
            }
            mysql_async::Error::Server(reply) if !CUT_OFF.contains(&reply.code) => {
                let summary = format!("the server says: {} (error {})", reply.message, reply.code);
                StatementError::Rejected(Error::failed(summary))
            }
            error => StatementError::unanswered(chain(&error)),
        })
    }

    pub(super) async fn close(self) {
        let _ = self.client.disconnect().await;
        let _ = self.bridge.await;
    }
}
