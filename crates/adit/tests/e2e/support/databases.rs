//! Real servers behind the sandbox's RDS and ElastiCache, whose passwords really change.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use adit_sandbox::{Database, DatabaseKind, Sandbox};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::home::{Home, server_folder};
use super::postgres::Postgres;
use super::{ports, tools};

/// The identifier of the database or cache.
pub const ID: &str = "db-1";
/// The name of its secret.
pub const SECRET: &str = "db-1/master";
/// The password that it starts with.
pub const OLD: &str = "the-old-password-1";

/// Makes a client's command for a user, a password and a statement.
type Client = Arc<dyn Fn(&str, &str, &str) -> Command + Send + Sync>;

/// A running server: PostgreSQL for an instance, MySQL for a cluster, and Valkey for the two
/// caches.
pub struct Real {
    pub port: u16,
    pub ca_bundle: PathBuf,
    pub flag: &'static str,
    pub user: &'static str,
    pub engine: &'static str,
    client: Client,
    _running: Box<dyn Send>,
}

impl Real {
    /// Starts a server, and stores [`OLD`] in [`SECRET`]. `host` is the name on the certificate and
    /// in the description.
    pub fn start(home: &Home, aws: &Sandbox, kind: DatabaseKind, host: &'static str) -> Self {
        let (authority, certificate, key) = identity(host);
        let ca_bundle = home.write("ca.pem", authority);
        let (engine, user, flag) = match kind {
            DatabaseKind::RdsInstance => ("postgres", "postgres", "--rds-instance"),
            DatabaseKind::RdsCluster => ("aurora-mysql", "admin", "--rds-cluster"),
            DatabaseKind::CacheGroup => ("valkey", "default", "--elasticache-group"),
            DatabaseKind::CacheUser => ("valkey", "app", "--elasticache-user"),
        };
        let (port, client, running) = match kind {
            DatabaseKind::RdsInstance => postgres(home, &certificate, &key),
            DatabaseKind::RdsCluster => mysql(home, &certificate, &key),
            _ => valkey(home, &certificate, &key, user),
        };
        let administrator = Arc::clone(&client);
        let known = Mutex::new(OLD.to_owned());
        let apply = move |passwords: &[String]| {
            let new = passwords.last().unwrap();
            let statement = match kind {
                DatabaseKind::RdsInstance => format!("alter role postgres password '{new}'"),
                DatabaseKind::RdsCluster => format!("set password = '{new}'"),
                _ => format!("acl setuser {user} resetpass >{}", passwords.join(" >")),
            };
            let old = std::mem::replace(&mut *known.lock().unwrap(), new.clone());
            let output = administrator(user, &old, &statement).output().unwrap();
            if output.status.success() {
                Ok(())
            } else {
                Err(format!("{output:?}"))
            }
        };
        aws.add_database(
            ID,
            Database {
                host,
                port,
                delay: Duration::from_millis(600),
                apply: Arc::new(apply),
                ..Database::new(kind, engine, user, OLD)
            },
        );
        aws.put_secret(
            SECRET,
            Some((
                "AWSCURRENT",
                &json!({"username": user, "password": OLD, "kept": 1}).to_string(),
            )),
        );
        Self {
            port,
            ca_bundle,
            flag,
            user,
            engine,
            client,
            _running: running,
        }
    }

    /// Returns whether the server's own client can log in with the password.
    pub fn accepts(&self, password: &str) -> bool {
        self.query(password, "select 1").is_some()
    }

    /// Returns the output of a statement, or `None` if the login or the statement fails.
    pub fn query(&self, password: &str, statement: &str) -> Option<String> {
        let output = (self.client)(self.user, password, statement)
            .output()
            .unwrap();
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

/// Returns the password in the secret's current version.
pub fn stored(aws: &Sandbox) -> String {
    serde_json::from_str::<Value>(&aws.secret(SECRET, "AWSCURRENT").unwrap()).unwrap()["password"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Makes an authority, and a certificate from it with its key, all in PEM.
pub fn identity(host: &str) -> (String, String, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([host.to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    (authority.pem(), certificate.pem(), key.serialize_pem())
}

/// Returns a way to run a client from another thread, which cannot borrow the home.
fn client(
    home: &Home,
    program: PathBuf,
    arguments: impl Fn(&mut Command, &str, &str, &str) + Send + Sync + 'static,
) -> Client {
    let template = home.command(&program).into_std();
    let environment: Vec<_> = template
        .get_envs()
        .map(|(name, value)| (name.to_owned(), value.unwrap().to_owned()))
        .collect();
    Arc::new(move |user, password, statement| {
        let mut command = Command::new(&program);
        arguments(
            command.env_clear().envs(environment.clone()),
            user,
            password,
            statement,
        );
        command
    })
}

fn postgres(home: &Home, certificate: &str, key: &str) -> (u16, Client, Box<dyn Send>) {
    let server = Postgres::start_with_tls(home, OLD, certificate, key);
    let port = server.port;
    let psql = client(
        home,
        tools::program("postgresql", "psql"),
        move |command, user, password, statement| {
            command
                .args([
                    "-XwAt",
                    "-h127.0.0.1",
                    &format!("-p{port}"),
                    "-U",
                    user,
                    "-c",
                    statement,
                ])
                .env("PGPASSWORD", password);
        },
    );
    (port, psql, Box::new(server))
}

fn mysql(home: &Home, certificate: &str, key: &str) -> (u16, Client, Box<dyn Send>) {
    let folder = server_folder();
    let port = ports::free_port();
    let program = tools::program("mysql", "mysql");
    home.write(folder.path().join("server.crt"), certificate);
    home.write(folder.path().join("server.key"), key);
    let server = home
        .command(tools::in_repository("scripts/lib/serve-mysql"))
        .arg(folder.path())
        .arg(port.to_string());
    let mut server = server.spawn().ending_with(super::command::Signal::KILL);
    server.wait_for("ready for connections");
    let create = format!("create user admin identified by '{OLD}'");
    home.command(&program)
        .args(["--no-defaults", "-uroot", "-e", &create, "-S"])
        .arg(folder.path().join("private/socket"))
        .run()
        .succeeds();
    let mysql = client(home, program, move |command, user, password, statement| {
        command
            .args([
                "--no-defaults",
                "-h127.0.0.1",
                &format!("-P{port}"),
                "-u",
                user,
                "-e",
                statement,
            ])
            .env("MYSQL_PWD", password);
    });
    (port, mysql, Box::new((server, folder)))
}

fn valkey(home: &Home, certificate: &str, key: &str, user: &str) -> (u16, Client, Box<dyn Send>) {
    let port = ports::free_port();
    let others = if user == "default" {
        ""
    } else {
        "user default off"
    };
    let certificate = home.write("valkey.crt", certificate);
    let key = home.write("valkey.key", key);
    let settings = format!(
        "bind 127.0.0.1\nport 0\ntls-port {port}\ntls-cert-file {}\ntls-key-file {}\ntls-auth-clients no\nsave \"\"\nuser {user} on >{OLD} +@all\n{others}\n",
        certificate.display(),
        key.display()
    );
    let mut server = home
        .command(tools::program("valkey", "valkey-server"))
        .arg(home.write("valkey.conf", settings))
        .spawn();
    server.wait_for("Ready to accept connections");
    let cli = client(
        home,
        tools::program("valkey", "valkey-cli"),
        move |command, user, password, statement| {
            command
                .args([
                    "-e",
                    "--tls",
                    "--insecure",
                    "-p",
                    &port.to_string(),
                    "--user",
                    user,
                    "--pass",
                    password,
                ])
                .args(statement.split(' '));
        },
    );
    (port, cli, Box::new(server))
}
