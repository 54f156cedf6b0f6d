//! A real PostgreSQL, MySQL or MariaDB that logs all it can, with an administrator like RDS's.

use std::fs;
use std::path::PathBuf;

use adit_sandbox::Sandbox;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::command::{Child, Command, Signal};
use super::databases::identity;
use super::home::{Home, server_folder};
use super::output::Output;
use super::{leaks, ports, tools};

pub const USER_SECRET: &str = "db-1/app";
pub const ADMIN_SECRET: &str = "db-1/master";
pub const ADMIN_PASSWORD: &str = "the-admin-password";
pub const HOST: &str = "localhost";
pub const PLACEHOLDER: &str = "ChangeMeViaScriptOrConsole";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Mysql,
    Mariadb,
}

/// A user's name and password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// A running server with the database `shop`. The user `admin` is no superuser, and its login is
/// in [`ADMIN_SECRET`].
pub struct SqlServer<'a> {
    pub home: &'a Home,
    pub aws: &'a Sandbox,
    pub engine: Engine,
    pub port: u16,
    pub ca_bundle: PathBuf,
    _process: Child,
    folder: TempDir,
}

impl<'a> SqlServer<'a> {
    pub fn start(home: &'a Home, aws: &'a Sandbox, engine: Engine) -> Self {
        let (authority, certificate, key) = identity(HOST);
        let folder = server_folder();
        home.write(folder.path().join("server.crt"), certificate);
        home.write(folder.path().join("server.key"), key);
        let mysql_logs = "--general-log --general-log-file=general.log --slow-query-log --slow-query-log-file=slow.log \
            --long-query-time=0 --log-slow-admin-statements --log-bin=binlog --server-id=1 --performance-schema=on \
            --performance-schema-consumer-events-statements-current=on \
            --performance-schema-consumer-events-statements-history-long=on";
        let (tool, arguments, ready) = match engine {
            Engine::Postgres => (
                "postgresql",
                "--log_statement=all --logging_collector=on --log_filename=general.log \
                 --shared_preload_libraries=pg_stat_statements",
                "redirecting log output",
            ),
            Engine::Mysql => ("mysql", mysql_logs, "ready for connections"),
            Engine::Mariadb => ("mariadb", mysql_logs, "ready for connections"),
        };
        tools::folder(tool);
        let port = ports::free_port();
        let mut process = home
            .command(tools::in_repository(&format!("scripts/lib/serve-{tool}")))
            .arg(folder.path())
            .arg(port.to_string())
            .args(arguments.split_whitespace())
            .env("PGPASSWORD", "root")
            .spawn()
            .ending_with(if engine == Engine::Postgres {
                Signal::QUIT
            } else {
                Signal::KILL
            });
        process.wait_for(ready);
        let server = Self {
            home,
            aws,
            engine,
            port,
            ca_bundle: home.write("ca.pem", authority),
            _process: process,
            folder,
        };
        server.add_admin();
        server
    }

    fn add_admin(&self) {
        if self.engine == Engine::Postgres {
            super::wait_until("PostgreSQL is up", || {
                let client = self.client(&Login::new("postgres", "root"), "select 1");
                client.env("PGDATABASE", "postgres").run().code() == Some(0)
            });
            let create = self.client(&Login::new("postgres", "root"), "create database shop");
            create.env("PGDATABASE", "postgres").run().succeeds();
            self.as_root(&format!(
                "create extension pg_stat_statements; create role admin login createrole password '{ADMIN_PASSWORD}'; \
                 grant all on schema public to admin with grant option"
            ));
        } else {
            self.as_root(&format!(
                "create database shop; create user admin identified by '{ADMIN_PASSWORD}'; \
                 grant select, create user on *.* to admin with grant option; \
                 grant all on shop.* to admin with grant option"
            ));
        }
        self.store(
            ADMIN_SECRET,
            &Login::new("admin", ADMIN_PASSWORD),
            &json!({}),
        );
    }

    /// Has the administrator create a user who may use `shop` and has no known password, and puts
    /// the user in [`USER_SECRET`] with the placeholder.
    pub fn add_user(&self, name: &str) {
        let quoted = self.quote(name);
        self.as_admin(&match self.engine {
            Engine::Postgres => {
                format!("create role {quoted} login; grant all on schema public to {quoted}")
            }
            _ => format!(
                "create user {quoted} identified by 'unknown'; grant all on shop.* to {quoted}"
            ),
        });
        self.store(USER_SECRET, &Login::new(name, PLACEHOLDER), &json!({}));
    }

    /// Quotes a user's name. On MySQL and MariaDB, its account is not at the default host.
    pub fn quote(&self, name: &str) -> String {
        match self.engine {
            Engine::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            _ => format!("`{}`@`127.0.0.%`", name.replace('`', "``")),
        }
    }

    /// Writes a secret with AWS's keys for this server, and with `extra` beside or in place of them.
    pub fn store(&self, secret: &str, login: &Login, extra: &Value) {
        let mut value = json!({
            "engine": format!("{:?}", self.engine).to_lowercase(),
            "host": HOST,
            "port": self.port,
            "dbname": "shop",
            "username": login.user,
            "password": login.password,
        });
        for (key, member) in extra.as_object().unwrap() {
            value[key] = member.clone();
        }
        self.aws
            .put_secret(secret, Some(("AWSCURRENT", &value.to_string())));
    }

    /// Returns the current version of [`USER_SECRET`].
    pub fn secret(&self) -> Value {
        serde_json::from_str(&self.aws.secret(USER_SECRET, "AWSCURRENT").unwrap()).unwrap()
    }

    /// Returns the login in [`USER_SECRET`].
    pub fn stored(&self) -> Login {
        let secret = self.secret();
        Login::new(
            secret["username"].as_str().unwrap(),
            secret["password"].as_str().unwrap(),
        )
    }

    /// Returns the start of an `adit rotate` that can reach this server.
    pub fn adit(&self, secret: &str, via: &str) -> Command {
        let command = self
            .home
            .adit(["rotate", "--secret", secret, "--via", via, "--ca-bundle"]);
        command.arg(&self.ca_bundle)
    }

    /// Returns whether the server's own client can log in. Any other failure fails the test.
    #[track_caller]
    pub fn accepts(&self, login: &Login) -> bool {
        let output = self.run(login, "select 1");
        let is_refused =
            output.contains("password authentication failed") || output.contains("ERROR 1045");
        assert!(is_refused || output.code() == Some(0), "{output}");
        !is_refused
    }

    /// Runs statements in `shop`.
    pub fn run(&self, login: &Login, statements: &str) -> Output {
        self.client(login, statements).run()
    }

    /// Runs statements that must work, and returns their rows.
    #[track_caller]
    pub fn query(&self, login: &Login, statements: &str) -> String {
        self.run(login, statements)
            .succeeds()
            .stdout_text()
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn as_admin(&self, statements: &str) -> String {
        self.query(&Login::new("admin", ADMIN_PASSWORD), statements)
    }

    #[track_caller]
    pub fn as_root(&self, statements: &str) -> String {
        if self.engine == Engine::Postgres {
            return self.query(&Login::new("postgres", "root"), statements);
        }
        let socket = self.folder.path().join("private/socket");
        let client = self
            .mysql_client()
            .args(["-uroot", "-e", statements, "-S"])
            .arg(socket);
        client.run().succeeds().stdout_text().trim().to_owned()
    }

    /// Searches every log and every table of statement statistics, after checking that they did
    /// record adit's statements.
    #[track_caller]
    pub fn assert_keeps_none_of(&self, passwords: &[String]) {
        let (statistics, folder, statement) = match self.engine {
            Engine::Postgres => (
                "select query from pg_stat_statements",
                "data/log",
                "ALTER ROLE",
            ),
            _ => (
                "select * from performance_schema.events_statements_history_long; \
                 select * from performance_schema.events_statements_summary_by_digest",
                "data",
                "ALTER USER",
            ),
        };
        let mut records = vec![(
            "the statistics".to_owned(),
            self.as_root(statistics).into_bytes(),
        )];
        for entry in fs::read_dir(self.folder.path().join("private").join(folder)).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_name().unwrap().to_string_lossy().into_owned();
            if ["general.log", "slow.log", "binlog.000001", "binlog.000002"]
                .contains(&name.as_str())
            {
                records.push((name, fs::read(path).unwrap()));
            }
        }
        let holds =
            |record: &[u8], text: &str| memchr::memmem::find(record, text.as_bytes()).is_some();
        let complete = records
            .iter()
            .filter(|(_, record)| holds(record, statement));
        assert_eq!(
            complete.count(),
            if self.engine == Engine::Postgres {
                2
            } else {
                4
            }
        );
        for (name, record) in &records {
            for password in passwords {
                // The start is enough to find one that was escaped or cut short.
                assert!(!holds(record, &password[..12]), "{password} is in {name}");
            }
        }
        for request in self.aws.requests() {
            if request.action != "secretsmanager:PutSecretValue" {
                leaks::assert_absent(
                    &passwords[0],
                    &request.action,
                    request.parameters.to_string(),
                );
            }
        }
    }

    fn client(&self, login: &Login, statements: &str) -> Command {
        let port = self.port.to_string();
        if self.engine == Engine::Postgres {
            let psql = self.home.command(tools::program("postgresql", "psql"));
            return psql
                .args([
                    "-XwqAt",
                    "-h127.0.0.1",
                    "-p",
                    &port,
                    "-U",
                    &login.user,
                    "-c",
                    statements,
                ])
                .env("PGDATABASE", "shop")
                .env("PGPASSWORD", &login.password);
        }
        self.mysql_client()
            .args([
                "-h127.0.0.1",
                "-P",
                &port,
                "-u",
                &login.user,
                "-Dshop",
                "-e",
                statements,
            ])
            .env("MYSQL_PWD", &login.password)
    }

    fn mysql_client(&self) -> Command {
        let arguments = ["--no-defaults", "-BNr", "--default-character-set=utf8mb4"];
        if self.engine == Engine::Mysql {
            return self
                .home
                .command(tools::program("mysql", "mysql"))
                .args(arguments);
        }
        let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let places = [libraries.clone(), format!("usr/{libraries}")];
        let places = std::env::join_paths(places.map(|place| tools::folder("mariadb").join(place)));
        let client = self.home.command(tools::program("mariadb", "mariadb"));
        client
            .args(arguments)
            .arg("--ssl")
            .env("LD_LIBRARY_PATH", places.unwrap())
    }
}

impl Login {
    pub fn new(user: &str, password: &str) -> Self {
        Self {
            user: user.to_owned(),
            password: password.to_owned(),
        }
    }
}
