//! The clients of MySQL and MariaDB. They check a certificate's name only against the address that
//! they dial, so through a tunnel they check its authority alone.

use std::env;
use std::ffi::OsString;

use adit_core::Result;
use adit_remote::Context;

use super::client::{Connection, Invocation, unchecked_certificate};

/// Writes an option file, and makes it the only one.
///
/// A password in `~/.my.cnf` would win over an extra file and over `MYSQL_PWD`. So that file is
/// included at the top of this one, where its other settings still count.
pub fn configure(
    invocation: &mut Invocation,
    connection: &Connection<'_>,
    context: &Context,
) -> Result<()> {
    let mut lines = Vec::new();
    let own_file = env::home_dir().map(|home| home.join(".my.cnf"));
    if let Some(path) = own_file.filter(|path| path.is_file()) {
        lines.push(format!("!include {}", path.display()));
    }
    lines.extend([
        "[mysql]".to_owned(),
        "protocol=TCP".to_owned(),
        format!("host={}", connection.local.ip()),
        format!("port={}", connection.local.port()),
    ]);
    let ca_bundle = connection.ca_bundle.map(|path| path.to_string_lossy());
    for (name, value) in [
        ("user", connection.database_user()),
        ("password", connection.password()),
        ("database", connection.database()),
        ("ssl-ca", ca_bundle.as_deref()),
    ] {
        lines.extend(value.map(|value| format!("{name}={}", quote(value))));
    }
    // MariaDB's client lacks the options that are marked loose, and alone reads the last group.
    if connection.is_token {
        lines.push("loose-enable-cleartext-plugin".to_owned());
    }
    if ca_bundle.is_some() {
        lines.push("loose-ssl-mode=VERIFY_CA".to_owned());
    } else {
        context.warn(&unchecked_certificate());
        lines.push("loose-ssl-mode=REQUIRED".to_owned());
    }
    lines.push("[client-mariadb]\nssl".to_owned());
    if ca_bundle.is_none() {
        lines.push("skip-ssl-verify-server-cert".to_owned());
    }

    let mut argument = OsString::from("--defaults-file=");
    argument.push(invocation.write_file(&(lines.join("\n") + "\n"))?);
    // A login that mysql_config_editor has stored would win even over this file.
    invocation
        .command
        .arg(argument)
        .env("MYSQL_TEST_LOGIN_FILE", "/dev/null");
    Ok(())
}

fn quote(value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    format!("\"{escaped}\"")
}
