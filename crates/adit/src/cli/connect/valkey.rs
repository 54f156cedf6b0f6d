//! valkey-cli and redis-cli, which check a certificate's authority and never its name.

use adit_core::Result;
use adit_remote::Context;
use adit_ssm::destination::Details;

use super::client::{Connection, Invocation};

/// Gives the address as arguments, and the password in the variables that the two programs read.
#[expect(clippy::unnecessary_wraps, reason = "every client has this signature")]
pub fn configure(
    invocation: &mut Invocation,
    connection: &Connection<'_>,
    _: &Context,
) -> Result<()> {
    let command = &mut invocation.command;
    command.args(["-h", &connection.local.ip().to_string()]);
    command.args(["-p", &connection.local.port().to_string()]);
    if let Details::Cache { has_tls: true, .. } = connection.server.details {
        command.args(["--tls", "--sni", &connection.server.host]);
        if let Some(path) = connection.ca_bundle {
            command.arg("--cacert").arg(path);
        }
    }
    if let Some(user) = &connection.username {
        command.args(["--user", user]);
    }
    if let Some(password) = connection.password() {
        command
            .env("VALKEYCLI_AUTH", password)
            .env("REDISCLI_AUTH", password);
    }
    Ok(())
}
