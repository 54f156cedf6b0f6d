//! Finding a user's server and administrator, from the keys that AWS's rotation functions use.

use adit_aws::Aws;
use adit_core::{Error, Result};

use super::{Admin, User};
use crate::aws::ownership::{is_host_of, is_proxy, rds_labels};
use crate::aws::{Secrets, look_up};
use crate::document::{Document, is_same_host};
use crate::login::{Endpoint, Protocol};
use crate::{Strategy, Target};

const EXAMPLE: &str =
    r#"Store it as {"engine": "postgres", "host": "…", "username": "…", "password": "…"}."#;

/// What a secret says of its server. Any part may be missing.
#[derive(Default)]
struct Location {
    engine: Option<String>,
    host: Option<String>,
    port: Option<u16>,
}

/// Returns the user that a secret names, with the administrator from `admin_secret_id` or else from
/// the secret's `masterarn`.
pub(super) async fn user(
    aws: &Aws,
    document: &Document,
    admin_secret_id: Option<&str>,
    strategy: Strategy,
) -> Result<User> {
    let name = document
        .username()
        .ok_or_else(|| Error::failed("the secret has no \"username\"").hint(EXAMPLE))?;
    if let Some(other) = document.usernames().find(|other| *other != name) {
        return Err(Error::failed(format!(
            "the secret names two users, {name:?} and {other:?}"
        ))
        .hint("Make its \"username\" and \"user\" agree."));
    }
    if name.contains(char::is_control) {
        return Err(Error::failed(
            "the secret's \"username\" holds a control character",
        ));
    }
    let mut location = Location::of(aws, document, None).await?;
    if location.host.as_deref().is_some_and(is_proxy) {
        return Err(proxy_refusal(strategy));
    }
    let mut admin_document = None;
    if let Some(id) = admin_secret_id.or(document.text("masterarn")) {
        let (found, writer) = read_admin(aws, id)
            .await
            .map_err(|error| error.context(format!("cannot use the admin secret {id}")))?;
        location = location
            .join(aws, writer, admin_secret_id.is_some())
            .await?;
        admin_document = Some(found);
    }

    let missing = |key| Error::failed(format!("the secret has no {key:?}")).hint(EXAMPLE);
    let engine = location.engine.ok_or_else(|| missing("engine"))?;
    let protocol = Protocol::of(&engine)
        .filter(|protocol| *protocol != Protocol::Redis)
        .ok_or_else(|| {
            Error::failed(format!(
                "adit cannot change a user's password on {engine:?}"
            ))
            .hint("A strategy is for PostgreSQL, MySQL and MariaDB.")
        })?;
    let host = location.host.ok_or_else(|| missing("host"))?;
    if is_proxy(&host) {
        return Err(proxy_refusal(strategy));
    }
    // Said now, since otherwise it would show only when a rotation is due.
    if strategy == Strategy::AlternatingUsers && admin_document.is_none() {
        return Err(super::admin_needed());
    }
    let endpoint = |document: &Document| Endpoint {
        protocol,
        host: host.clone(),
        port: location.port.unwrap_or(protocol.default_port()),
        database: document.text("dbname").map(str::to_owned),
    };
    let admin = admin_document.and_then(|admin| {
        Some(Admin {
            name: admin.username()?.to_owned(),
            password: admin.password()?.into(),
            endpoint: endpoint(&admin),
            is_named: admin_secret_id.is_some(),
        })
    });
    Ok(User {
        name: name.to_owned(),
        engine,
        endpoint: endpoint(document),
        admin,
    })
}

/// Reads an admin secret, and finds its server.
async fn read_admin(aws: &Aws, id: &str) -> Result<(Document, Location)> {
    let secrets = Secrets::new(aws, id)?;
    let metadata = Box::pin(secrets.metadata()).await?;
    let document = secrets.document(metadata.labels.current.as_deref()).await?;
    if document.username().is_none() || document.password().is_none() {
        return Err(Error::failed("it lacks \"username\" or \"password\""));
    }
    let location = Location::of(aws, &document, metadata.database).await?;
    Ok((document, location))
}

impl Location {
    /// Reads a secret's keys. If they lack the host or the engine, RDS is asked about the database
    /// that the secret names, or that RDS manages it for.
    async fn of(aws: &Aws, document: &Document, managed_for: Option<Target>) -> Result<Self> {
        let mut location = Self {
            engine: document.text("engine").map(str::to_owned),
            host: document.host().map(str::to_owned),
            port: document.port()?,
        };
        if (location.host.is_none() || location.engine.is_none())
            && let Some(target) = managed_for.or_else(|| document.target())
        {
            let server = look_up(aws, &target, false)
                .await
                .map_err(|error| error.context(format!("cannot find {target}")))?;
            location.engine.get_or_insert(server.engine);
            if let Some((host, port)) = server.address {
                location.host.get_or_insert(host);
                location.port.get_or_insert(port);
            }
        }
        Ok(location)
    }

    /// Returns where both this user and its administrator log in. The administrator's password never
    /// goes to a host that only the user's secret names, unless the caller paired the two.
    async fn join(self, aws: &Aws, admin: Self, is_named: bool) -> Result<Self> {
        let is_same_server = match (&self.host, &admin.host) {
            (_, None) if !is_named => {
                return Err(Error::failed(
                    "the secret in \"masterarn\" does not say which server it is for",
                )
                .hint("Add \"host\" to it, or name it with --admin-secret or admin_secret_id."));
            }
            (Some(own), Some(writer)) if is_same_host(own, writer) => self
                .port
                .zip(admin.port)
                .is_none_or(|(own, other)| own == other),
            (Some(own), Some(writer)) => is_reader_of(aws, own, writer).await?,
            _ => true,
        };
        if !is_same_server {
            return Err(Error::failed(format!(
                "the secret is for {}, and the admin secret for {}",
                self.address(),
                admin.address()
            ))
            .hint("Give the admin secret of the user's own server, or of the writer that it is a replica of."));
        }
        Ok(Self {
            engine: self.engine.or(admin.engine),
            host: admin.host.or(self.host),
            port: admin.port.or(self.port),
        })
    }

    fn address(&self) -> String {
        let host = self.host.as_deref().unwrap_or_default();
        match self.port {
            Some(port) => format!("{host}:{port}"),
            None => host.to_owned(),
        }
    }
}

/// Returns whether RDS knows `host` as a reader, a replica or a member of the server at `writer`.
async fn is_reader_of(aws: &Aws, host: &str, writer: &str) -> Result<bool> {
    let (Some((id, _)), Some(_)) = (rds_labels(writer), rds_labels(host)) else {
        return Ok(false);
    };
    let target = if writer.to_lowercase().contains(".cluster-") {
        Target::RdsCluster(id)
    } else {
        Target::RdsInstance(id)
    };
    let server = look_up(aws, &target, false).await.map_err(|error| {
        error.context(format!(
            "cannot tell whether {host} is a replica of {target}"
        ))
    })?;
    Ok(is_host_of(writer, &server) && is_host_of(host, &server))
}

fn proxy_refusal(strategy: Strategy) -> Error {
    let why = match strategy {
        Strategy::SingleUser => {
            "The proxy accepts only the secret's current password, so no login through it could confirm a new one."
        }
        Strategy::AlternatingUsers => {
            "The proxy has one secret for each user, and AWS does not support alternating users with it."
        }
    };
    Error::failed("the secret's host is an RDS Proxy")
        .detail(why)
        .hint("Put the database's own endpoint in the secret's \"host\", and use the single-user strategy. The proxy reads only the user and the password.")
}
