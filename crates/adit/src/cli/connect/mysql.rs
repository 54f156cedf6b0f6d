//! The clients of MySQL and MariaDB. They check a certificate's name only against the address that
//! they dial, so through a tunnel they check its authority alone.

use std::env;
use std::ffi::OsString;
use std::time::Duration;

use adit_core::{Error, Result};
use adit_remote::{Context, Forward};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::client::{Connection, Invocation, unchecked_certificate};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const PROTOCOL_VERSION: u8 = 10;
const TLS_CAPABILITY: u16 = 0x0800;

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
    if ca_bundle.is_none() {
        context.warn(&unchecked_certificate());
    }
    let is_mariadb = is_mariadb(invocation);
    if connection.is_token && !is_mariadb {
        lines.push("enable-cleartext-plugin".to_owned());
    }
    let tls: &[&str] = match (is_mariadb, ca_bundle.is_some()) {
        (true, true) => &["ssl"],
        (true, false) => &["ssl", "skip-ssl-verify-server-cert"],
        (false, true) => &["ssl-mode=VERIFY_CA"],
        (false, false) => &["ssl-mode=REQUIRED"],
    };
    lines.extend(tls.iter().map(|line| (*line).to_owned()));

    let mut argument = OsString::from("--defaults-file=");
    argument.push(invocation.write_file(&(lines.join("\n") + "\n"))?);
    // A login that mysql_config_editor has stored would win even over this file.
    invocation.command.arg(argument).env(
        "MYSQL_TEST_LOGIN_FILE",
        if cfg!(windows) { "NUL" } else { "/dev/null" },
    );
    Ok(())
}

/// Refuses a server that offers no TLS, to which MariaDB's client would log in without it.
///
/// A server that does not greet is left for the client to report.
pub async fn require_tls(forward: &Forward) -> Result<()> {
    let mut pipe = forward.open().await?;
    let read = async {
        let mut header = [0; 4];
        pipe.read_exact(&mut header).await?;
        let mut greeting = vec![0; u16::from_le_bytes([header[0], header[1]]).into()];
        pipe.read_exact(&mut greeting).await.map(|_| greeting)
    };
    let greeting = timeout(GREETING_TIMEOUT, read).await;
    if matches!(greeting, Ok(Ok(greeting)) if offers_tls(&greeting) == Some(false)) {
        return Err(Error::failed("the server does not offer TLS").hint(
            "To log in without it, open a port with `adit tunnel` and start the client yourself.",
        ));
    }
    Ok(())
}

/// Reads a greeting: the protocol, the server's version, 13 bytes of other things, and the capabilities.
fn offers_tls(greeting: &[u8]) -> Option<bool> {
    let rest = greeting.strip_prefix(&[PROTOCOL_VERSION])?;
    let end_of_version = rest.iter().position(|byte| *byte == 0)?;
    let capabilities = rest.get(end_of_version + 14..)?.first_chunk()?;
    Some(u16::from_le_bytes(*capabilities) & TLS_CAPABILITY != 0)
}

/// Returns whether the client is MariaDB's, which has other options and is also installed as `mysql`.
fn is_mariadb(invocation: &Invocation) -> bool {
    let mut command = std::process::Command::new(invocation.command.as_std().get_program());
    let printed = command.args(["--no-defaults", "--version"]).output();
    printed.is_ok_and(|printed| String::from_utf8_lossy(&printed.stdout).contains("MariaDB"))
}

fn quote(value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    format!("\"{escaped}\"")
}
