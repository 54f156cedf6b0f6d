//! Real databases, found through AWS and reached over TLS.

use adit_aws::Aws;
use adit_core::Result;

use super::{Databases, Plan, Rehearsal, Session, Task, User, locate, mysql, postgres};
use crate::Strategy;
use crate::document::Document;
use crate::login::{Connection, Endpoint, Prober, StatementError};
use crate::server::Login;

/// The way to the database that a secret names.
pub(crate) struct RealDatabases<'a> {
    pub aws: &'a Aws,
    /// The admin secret that the caller named.
    pub admin_secret_id: Option<&'a str>,
    pub prober: &'a Prober,
}

impl Databases for RealDatabases<'_> {
    type Session = Connection;

    async fn locate(&self, document: &Document, strategy: Strategy) -> Result<User> {
        Box::pin(locate::user(
            self.aws,
            document,
            self.admin_secret_id,
            strategy,
        ))
        .await
    }

    async fn connect(&self, endpoint: &Endpoint, login: Login<'_>) -> Result<Option<Connection>> {
        Box::pin(self.prober.connect(endpoint, login)).await
    }
}

impl Session for Connection {
    type Statement = String;

    async fn plan(&mut self, task: &Task<'_>) -> Result<Plan<String>> {
        let (plan, _) = match self {
            Self::Postgres(connection) => postgres::plan(connection, task).await?,
            Self::Mysql(connection) => Box::pin(mysql::plan(connection, task)).await?,
        };
        Ok(plan)
    }

    async fn rehearse(&mut self, task: &Task<'_>) -> Result<Rehearsal> {
        match self {
            Self::Postgres(connection) => postgres::rehearse(connection, task).await,
            // Its statements about users cannot be rolled back, so planning has to do.
            Self::Mysql(connection) => Ok(Box::pin(mysql::plan(connection, task)).await?.1),
        }
    }

    async fn execute(&mut self, statement: &String) -> Result<(), StatementError> {
        match self {
            Self::Postgres(connection) => connection.execute(statement).await,
            Self::Mysql(connection) => mysql::execute(connection, statement).await,
        }
    }

    async fn close(self) {
        Connection::close(self).await;
    }
}
