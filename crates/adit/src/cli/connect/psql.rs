//! psql, which dials one address and checks the certificate under another name.

use std::env;
use std::path::Path;

use adit_core::Result;
use adit_remote::Context;

use super::client::{Connection, Invocation, unchecked_certificate};

/// Tells psql everything through libpq's variables, so that the user's own arguments win.
#[expect(clippy::unnecessary_wraps, reason = "every client has this signature")]
pub fn configure(
    invocation: &mut Invocation,
    connection: &Connection<'_>,
    context: &Context,
) -> Result<()> {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let command = &mut invocation.command;
    command
        .env("PGHOST", &connection.server.host)
        .env("PGHOSTADDR", connection.local.ip().to_string())
        .env("PGPORT", connection.local.port().to_string())
        // A service's host would win over these, and be sent the password.
        .env_remove("PGSERVICE")
        .envs(connection.database_user().map(|user| ("PGUSER", user)))
        .envs(
            connection
                .password()
                .map(|password| ("PGPASSWORD", password)),
        );
    if !is_set("PGDATABASE") {
        command.env("PGDATABASE", connection.database().unwrap_or("postgres"));
    }

    let own_folder = if cfg!(windows) {
        env::var_os("APPDATA").map(|data| Path::new(&data).join("postgresql"))
    } else {
        env::home_dir().map(|home| home.join(".postgresql"))
    };
    let has_own_roots = is_set("PGSSLROOTCERT")
        || own_folder.is_some_and(|folder| folder.join("root.crt").exists());
    match connection.ca_bundle {
        Some(path) => command
            .env("PGSSLROOTCERT", path)
            .env("PGSSLMODE", "verify-full"),
        None if is_set("PGSSLMODE") => command,
        None if has_own_roots => command.env("PGSSLMODE", "verify-full"),
        None => {
            context.warn(&unchecked_certificate());
            command.env("PGSSLMODE", "require")
        }
    };
    Ok(())
}
