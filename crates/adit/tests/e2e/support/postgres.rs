//! A real PostgreSQL on loopback, which asks every login for its password.

use std::fs;

use tempfile::TempDir;

use super::command::{Child, Command, Signal};
use super::home::{Home, server_folder};
use super::{ports, tools};

pub struct Postgres {
    pub port: u16,
    password: String,
    _server: Child,
    folder: TempDir,
}

impl Postgres {
    pub const SUPERUSER: &str = "postgres";

    pub fn start(home: &Home, password: &str) -> Self {
        Self::start_in(server_folder(), home, password)
    }

    /// Also offers TLS, with this certificate chain and key in PEM.
    pub fn start_with_tls(home: &Home, password: &str, certificate: &str, key: &str) -> Self {
        let folder = server_folder();
        fs::write(folder.path().join("server.crt"), certificate).unwrap();
        fs::write(folder.path().join("server.key"), key).unwrap();
        Self::start_in(folder, home, password)
    }

    fn start_in(folder: TempDir, home: &Home, password: &str) -> Self {
        tools::folder("postgresql");
        let port = ports::free_port();
        let mut server = home
            .command(tools::in_repository("scripts/lib/serve-postgresql"))
            .arg(folder.path())
            .arg(port.to_string())
            .env("PGPASSWORD", password)
            .spawn()
            // SIGTERM would wait for clients to leave.
            .ending_with(Signal::QUIT);
        server.wait_for("ready to accept connections");
        Self {
            port,
            password: password.to_owned(),
            _server: server,
            folder,
        }
    }

    /// Runs SQL as the superuser, with the password given at the start, and returns the rows as lines.
    #[track_caller]
    pub fn query(&self, home: &Home, sql: &str) -> String {
        let psql = self.psql(home, Self::SUPERUSER, &self.password);
        let rows = psql.args(["-c", sql]).run().succeeds().stdout_text();
        rows.trim_end().to_owned()
    }

    pub fn psql(&self, home: &Home, user: &str, password: &str) -> Command {
        home.command(tools::program("postgresql", "psql"))
            .args([
                "--no-psqlrc",
                "--no-password",
                "--no-align",
                "--tuples-only",
            ])
            .args(["-h", "127.0.0.1", "-d", "postgres", "-U", user])
            .args(["-p", &self.port.to_string()])
            .env("PGPASSWORD", password)
    }
}
