//! Which program speaks to a server, and what it is given.

use std::env;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use adit_core::{Error, ErrorKind, ExposeSecret, Result, SecretString};
use adit_remote::Context;
use adit_ssm::destination::{Destination, Details, Server};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{kubectl, mysql, psql, valkey};

/// A client program that is installed.
pub struct Client {
    program: PathBuf,
    configure: Configure,
}

type Configure = fn(&mut Invocation, &Connection<'_>, &Context) -> Result<()>;

/// All that a client must be told.
pub struct Connection<'a> {
    /// The destination's own name.
    pub name: &'a str,
    pub server: &'a Server,
    /// The tunnel's end on this computer.
    pub local: SocketAddr,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    /// Whether the password is an IAM token.
    pub is_token: bool,
    pub ca_bundle: Option<&'a Path>,
}

/// A client's command. The password is in its environment or its file, and in no argument.
pub struct Invocation {
    pub command: Command,
    /// Only its owner can read it, and dropping it removes it.
    pub file: Option<NamedTempFile>,
}

impl Client {
    /// Finds the server's client on PATH.
    pub fn find(destination: &Destination, server: &Server) -> Result<Self> {
        let by_hand =
            format!("For a client of your own, open a port with `adit tunnel -L {destination}`.");
        let (names, configure): (&[&str], Configure) = match &server.details {
            Details::Kubernetes { .. } => (&["kubectl"], kubectl::configure),
            Details::Database { engine, .. } if engine.contains("postgres") => {
                (&["psql"], psql::configure)
            }
            Details::Database { engine, .. } if engine == "mariadb" => {
                (&["mariadb", "mysql"], mysql::configure)
            }
            Details::Database { engine, .. } if engine.contains("mysql") || engine == "aurora" => {
                (&["mysql", "mariadb"], mysql::configure)
            }
            Details::Cache { engine, .. } if engine != "memcached" => {
                (&["valkey-cli", "redis-cli"], valkey::configure)
            }
            Details::Database { engine, .. } | Details::Cache { engine, .. } => {
                let summary =
                    format!("{destination} runs {engine}, for which adit starts no client");
                return Err(Error::failed(summary).hint(by_hand));
            }
        };
        let program = names.iter().find_map(|name| on_path(name)).ok_or_else(|| {
            let summary = format!(
                "{destination} needs {}, which is not on PATH",
                names.join(" or ")
            );
            Error::new(ErrorKind::NotFound, summary)
                .hint("Install it.")
                .hint(by_hand)
        })?;
        Ok(Self { program, configure })
    }

    /// Returns whether it is the client of MySQL or MariaDB.
    pub fn is_mysql(&self) -> bool {
        (self.program.file_stem()).is_some_and(|name| name == "mysql" || name == "mariadb")
    }

    /// Returns the command that logs in.
    pub fn invocation(&self, connection: &Connection<'_>, context: &Context) -> Result<Invocation> {
        let mut invocation = Invocation {
            command: Command::new(&self.program),
            file: None,
        };
        (self.configure)(&mut invocation, connection, context)?;
        Ok(invocation)
    }
}

impl Connection<'_> {
    /// Returns the password's text.
    pub fn password(&self) -> Option<&str> {
        self.password.as_ref().map(ExposeSecret::expose_secret)
    }

    /// Returns the user to log in as: the one that was named, or else the master user of a secret
    /// that names none.
    pub fn database_user(&self) -> Option<&str> {
        match &self.server.details {
            Details::Database { master_user, .. } if self.password.is_some() => {
                self.username.as_deref().or(master_user.as_deref())
            }
            _ => None,
        }
    }

    /// Returns the database that was created with the server.
    pub fn database(&self) -> Option<&str> {
        match &self.server.details {
            Details::Database { database, .. } => database.as_deref(),
            _ => None,
        }
    }
}

impl Invocation {
    /// Writes the client's temporary file, and returns its path.
    pub fn write_file(&mut self, text: &str) -> Result<PathBuf> {
        let failed = |error: std::io::Error| {
            Error::caused("cannot write the client's settings", &error).hint("Check TMPDIR.")
        };
        let mut file = NamedTempFile::with_prefix("adit-connect-").map_err(failed)?;
        file.write_all(text.as_bytes()).map_err(failed)?;
        Ok(self.file.insert(file).path().to_owned())
    }
}

/// Returns the warning for a login that is encrypted, to a server that is not checked.
pub fn unchecked_certificate() -> Error {
    Error::failed("the server's certificate is not checked").hint(
        "Give --ca-bundle with RDS's authorities, from https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem.",
    )
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join([name, env::consts::EXE_SUFFIX].concat()))
        .find(|path| crate::os::files::is_program(path))
}
