//! Sessions with PostgreSQL.

use adit_aws::Stream;
use adit_core::{Error, chain};
use aws_smithy_runtime_api::box_error::BoxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, NoTls, Row};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Objection, REPLY_TIMEOUT, StatementError};
use crate::server::Login;

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// A session, with the task that carries its messages.
pub(crate) struct Connection {
    client: Client,
    driver: AbortOnDropHandle<()>,
}

/// Has the server agree to TLS, which the caller then starts.
pub(super) async fn ask_for_tls(stream: &mut impl Stream) -> Result<(), BoxError> {
    stream.write_all(&TLS_REQUEST).await?;
    if stream.read_u8().await? != b'S' {
        return Err("the server does not offer TLS".into());
    }
    Ok(())
}

/// Logs in over a stream that has TLS already.
pub(super) async fn connect(
    stream: impl Stream + 'static,
    database: Option<&str>,
    login: Login<'_>,
) -> Result<Answer<Connection>, BoxError> {
    let mut config = tokio_postgres::Config::new();
    config
        .user(login.user.unwrap_or_default())
        .password(login.password)
        .dbname(database.unwrap_or("postgres"))
        .application_name("adit")
        .ssl_mode(SslMode::Disable);
    let error = match config.connect_raw(stream, NoTls).await {
        Ok((client, connection)) => {
            let driver = tokio::spawn(async move { drop(connection.await) });
            let driver = AbortOnDropHandle::new(driver);
            return Ok(Answer::Accepted(Connection { client, driver }));
        }
        Err(error) => error,
    };
    let Some(reply) = error.as_db_error() else {
        return Err(error.into());
    };
    match *reply.code() {
        SqlState::INVALID_PASSWORD => Ok(Answer::Refused),
        // The database is looked at only after the password has been accepted.
        SqlState::INVALID_CATALOG_NAME | SqlState::INSUFFICIENT_PRIVILEGE => {
            Ok(Answer::KeptOut(reply.message().to_owned()))
        }
        _ => Err(Objection(reply.message().to_owned()).into()),
    }
}

impl Connection {
    /// Runs statements, as one transaction unless they say otherwise.
    pub async fn execute(&self, statements: &str) -> Result<(), StatementError> {
        answer(self.client.batch_execute(statements)).await
    }

    /// Runs a query whose parameters are all text.
    pub async fn query(
        &self,
        query: &str,
        parameters: &[&str],
    ) -> Result<Vec<Row>, StatementError> {
        let typed: Vec<_> = parameters
            .iter()
            .map(|text| (text as &(dyn ToSql + Sync), Type::TEXT))
            .collect();
        answer(self.client.query_typed(query, &typed)).await
    }

    pub(super) async fn close(self) {
        drop(self.client);
        let _ = self.driver.await;
    }
}

/// Waits for a statement's result, and sorts its failure by what that proves.
async fn answer<T>(
    statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, StatementError> {
    let result = timeout(REPLY_TIMEOUT, statement).await;
    result
        .map_err(|_| StatementError::timed_out())?
        .map_err(|error| {
            // A session that is ended while it commits may have committed.
            match error
                .as_db_error()
                .filter(|reply| reply.parsed_severity() == Some(Severity::Error))
            {
                Some(reply) if *reply.code() == SqlState::QUERY_CANCELED => StatementError::Rejected(
                    Error::failed(format!("PostgreSQL says: {}", reply.message()))
                        .hint("An open transaction probably holds a lock on the role. Look in pg_stat_activity."),
                ),
                Some(reply) => StatementError::Rejected(
                    Error::failed(format!("PostgreSQL says: {}", reply.message()))
                        .detail(reply.detail().unwrap_or_default()),
                ),
                None => StatementError::unanswered(chain(&error)),
            }
        })
}
