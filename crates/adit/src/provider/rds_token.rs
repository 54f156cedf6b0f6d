//! `adit_rds_token`.

use adit_core::{Error, ExposeSecret, Reporter, Result};
use adit_ssm::destination::{Destination, Kind, token};
use adit_tfplugin::{Attr, Diagnostic, Ephemeral, block};

use super::Adit;
use super::support::{Call, Checked, Diagnose, account, at_most_one, parse, reporter, required};
use super::tunnel::find;

block! {
    /// A token with which an IAM identity logs in to RDS, signed for the database's own name.
    ///
    /// The SQL providers sign their tokens for the address that they connect to, so their own IAM login fails through a tunnel. Give
    /// them this token as the password instead. RDS accepts it for new connections for 15 minutes after Terraform
    /// opens it, and connections that are already open stay open.
    pub struct RdsToken {
        /// `rds:NAME`, for an instance or a cluster's writer.
        destination: String [optional],
        /// The server's RDS host name, instead of `destination`: a reader's or an RDS Proxy's endpoint, for example.
        host: String [optional],
        /// The server's port, with `host`.
        port: u16 [optional],
        /// The database user.
        username: String [required],
        /// The password for that user.
        token: String [computed, sensitive],
    }
}

impl RdsToken {
    fn destination(&self) -> Checked<Option<Destination>> {
        parse(&self.destination, "destination", |text| {
            let destination: Destination = text.parse()?;
            if destination.kind != Kind::Rds {
                return Err(Error::usage(format!(
                    "{destination} is not a database of RDS"
                )));
            }
            Ok(destination)
        })
    }
}

impl Ephemeral<Adit> for RdsToken {
    const NAME: &str = "adit_rds_token";
    type Open = ();

    fn validate(&self) -> Checked {
        let has_destination = self.destination()?.is_some();
        parse(&self.host, "host", check_host)?;
        for (name, is_known, is_set) in [
            ("host", self.host.known().is_some(), self.host.is_set()),
            ("port", self.port.known().is_some(), self.port.is_set()),
        ] {
            at_most_one(&[("destination", has_destination), (name, is_known)])?;
            if !is_set && !self.destination.is_set() {
                let detail = "Give host and port, or a destination such as \"rds:orders\".";
                return Err(Diagnostic::error(format!("{name} is missing"), detail).at(name));
            }
        }
        if self.username.text() == Some("") {
            return Err(Diagnostic::error("username is empty", "").at("username"));
        }
        Ok(())
    }

    async fn open(&mut self, call: &Call) -> Checked<Option<()>> {
        if !call.provider.is_configured() {
            return Ok(None);
        }
        let account = account(call).await?;
        let (host, port) = match self.destination()? {
            Some(destination) => {
                let server = find(&destination, &account).await?;
                // This same apply may be about to turn them on.
                if let Err(error) = server.check_iam_login() {
                    reporter(call).warn(&error.context(destination));
                }
                (server.host, server.port)
            }
            None => (
                required(self.host.cloned(), "host")?,
                required(self.port.cloned(), "port")?,
            ),
        };
        let username = required(self.username.text(), "username")?;
        let token = token::rds(account.aws(), &host, port, username).await;
        self.token = Attr::Known(token.diagnose()?.expose_secret().to_owned());
        Ok(Some(()))
    }
}

fn check_host(host: &str) -> Result<()> {
    if ["localhost", "127.0.0.1", "::1"].contains(&host) {
        return Err(
            Error::usage("a token for the tunnel's own address would be refused")
                .hint("Give RDS's name for the server, which is the tunnel's `remote_host`."),
        );
    }
    if host.is_empty()
        || !host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    {
        return Err(Error::usage(format!("{host:?} is not a host name"))
            .hint("Give the host alone, without a port: an aws_db_instance's `address`, not its `endpoint`."));
    }
    Ok(())
}
