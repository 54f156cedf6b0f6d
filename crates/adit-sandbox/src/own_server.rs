//! The user's own database server, standing behind one of the sandbox's RDS instances.

use std::error::Error;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use adit_sandbox::{Database, DatabaseKind};
use mysql_async::prelude::Queryable;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

const HOST: &str = "127.0.0.1";
const MAX_LOGIN_TIME: Duration = Duration::from_secs(30);

/// A PostgreSQL or MySQL server on loopback, and its master user. Clones share the password.
#[derive(Clone)]
pub struct OwnServer {
    engine: &'static str,
    port: u16,
    user: String,
    first_password: String,
    password: Arc<Mutex<String>>,
}

impl FromStr for OwnServer {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "it needs a URL such as postgres://USER:PASSWORD@127.0.0.1:5432";
        let (scheme, rest) = url.split_once("://").ok_or(FORM)?;
        let (login, address) = rest.trim_end_matches('/').rsplit_once('@').ok_or(FORM)?;
        let (user, password) = login.split_once(':').ok_or(FORM)?;
        let (host, port) = address.rsplit_once(':').ok_or(FORM)?;
        let engine = match scheme {
            "postgres" | "postgresql" => "postgres",
            "mysql" => "mysql",
            "mariadb" => "mariadb",
            _ => return Err("the URL must start with postgres://, mysql:// or mariadb://"),
        };
        if host != HOST && host != "localhost" {
            return Err("the server must be on 127.0.0.1");
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            engine,
            port: port.parse().map_err(|_| FORM)?,
            user: decode(user),
            first_password: decode(password),
            password: Arc::new(Mutex::new(decode(password))),
        })
    }
}

impl OwnServer {
    /// Checks the login, and returns an RDS instance whose password changes reach the server.
    pub fn database(&self) -> Result<Database, String> {
        self.log_in(&self.first_password, None)?;
        let server = self.clone();
        let user = self.user.clone().leak();
        Ok(Database {
            port: self.port,
            apply: Arc::new(move |passwords| server.set_password(&passwords[0])),
            ..Database::new(
                DatabaseKind::RdsInstance,
                self.engine,
                user,
                &self.first_password,
            )
        })
    }

    /// Puts the first password back, so that the same URL serves the next run.
    pub fn restore(&self) -> Result<(), String> {
        self.set_password(&self.first_password)
    }

    fn set_password(&self, new: &str) -> Result<(), String> {
        let mut current = self.password.lock();
        if *current != new {
            self.log_in(&current, Some(new))?;
            new.clone_into(&mut current);
        }
        Ok(())
    }

    /// Logs in, and changes the user's password if a new one is given.
    fn log_in(&self, password: &str, new: Option<&str>) -> Result<(), String> {
        let session = async {
            match self.engine {
                "postgres" => self.log_in_to_postgres(password, new).await,
                _ => self.log_in_to_mysql(password, new).await,
            }
        };
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(async { tokio::time::timeout(MAX_LOGIN_TIME, session).await? })
        };
        run().map_err(|error: Box<dyn Error>| {
            let causes = std::iter::successors(Some(&*error), |&error| error.source());
            let cause = causes.last().unwrap_or(&*error);
            format!("{} on {HOST}:{}: {cause}", self.user, self.port)
        })
    }

    async fn log_in_to_postgres(
        &self,
        password: &str,
        new: Option<&str>,
    ) -> Result<(), Box<dyn Error>> {
        let mut config = tokio_postgres::Config::new();
        config
            .host(HOST)
            .port(self.port)
            .dbname("postgres")
            .user(&self.user)
            .password(password);
        let (client, connection) = config.connect(tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        if let Some(new) = new {
            let quoted = new.replace('\\', r"\\").replace('\'', "''");
            client
                .batch_execute(&format!("ALTER ROLE CURRENT_USER PASSWORD E'{quoted}'"))
                .await?;
        }
        Ok(())
    }

    async fn log_in_to_mysql(
        &self,
        password: &str,
        new: Option<&str>,
    ) -> Result<(), Box<dyn Error>> {
        let options = mysql_async::OptsBuilder::default()
            .ip_or_hostname(HOST)
            .tcp_port(self.port)
            .user(Some(&self.user))
            .pass(Some(password))
            .prefer_socket(false);
        let mut connection = mysql_async::Conn::new(options).await?;
        if let Some(new) = new {
            let quoted = mysql_async::Value::from(new).as_sql(false);
            let statement = match self.engine {
                "mariadb" => format!("SET PASSWORD = PASSWORD({quoted})"),
                _ => format!("SET PASSWORD = {quoted}"),
            };
            connection.query_drop(statement).await?;
        }
        Ok(connection.disconnect().await?)
    }
}
