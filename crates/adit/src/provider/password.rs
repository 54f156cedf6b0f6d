use std::time::Duration;

use adit_core::{Error, ExposeSecret, Reporter, duration, secret};
use adit_password::{
    DEFAULT_GRACE, DEFAULT_PLACEHOLDER, DEFAULT_TIMEOUT, Outcome, Rotation, Target, Wanted,
};
use adit_tfplugin::{Attr, CreateError, Diagnostic, Ephemeral, Found, List, Map, Resource, block};
use serde::{Deserialize, Serialize};

use super::Adit;
use super::support::{Call, Checked, Diagnose, account, at_most_one, parse, reporter, wait};
use crate::verify;

block! {
    /// Changes the password of an RDS database or an ElastiCache cache together with the secret that
    /// holds it. An apply that is killed at any point is finished by the next. Neither the password
    /// nor a hash of it is kept in state.
    ///
    /// A refresh reads only the secret's metadata. Destroy changes nothing.
    pub struct Password {
        /// The Secrets Manager secret, by name or ARN. Its value is JSON, of which only `password` is changed.
        secret_id: String [required, redo],
        /// An RDS instance. Without any of these four, the secret's `dbClusterIdentifier` or `dbInstanceIdentifier` names the database.
        rds_instance: String [optional, redo],
        /// An Aurora or Multi-AZ cluster.
        rds_cluster: String [optional, redo],
        /// The ElastiCache replication group whose AUTH token it is.
        elasticache_group: String [optional, redo],
        /// An ElastiCache user's id.
        elasticache_user: String [optional, redo],
        /// The new password. Change `triggers` to have it applied. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        password_wo: String [optional, sensitive, write_only],
        /// The name of a variable in Terraform's own environment that holds the new password.
        password_env: String [optional],
        /// Make a random password if the secret holds no real one, and again when `triggers` change or `rotate_after` has passed.
        generate: bool [optional, redo],
        /// Any values whose change should apply the password, or generate another.
        triggers: Map<String> [optional, redo],
        /// Set or change this to send the password again, once, to a server that has drifted. With `generate`, that is the stored password.
        force_version: u32 [optional, redo],
        /// Plan a rotation when the secret's current version is older than this, such as `"30d"`. Without `generate`, every plan shows an update until another password is given.
        rotate_after: String [optional],
        /// A value that stands for "no password yet", and is never sent. Default `ChangeMeViaScriptOrConsole`.
        placeholder: String [optional],
        /// Confirm by a real TLS login, through this instance or `direct`. For PostgreSQL, MySQL, MariaDB, Redis and Valkey.
        verify_via: String [optional],
        /// The path of a PEM file to check the server's certificate against. RDS's authorities are not among a system's roots.
        ca_bundle: String [optional],
        /// How long a cache accepts both passwords after the secret has changed. Default `"30s"`.
        grace: String [optional],
        /// Give up waiting after this long. Default `"20m"`.
        timeout: String [optional],
        /// How long the instance in `verify_via` is given to boot. Default `"10m"`.
        wait: String [optional],
        /// The secret's current version.
        version_id: String [computed],
        /// `rotated`, `unchanged`, `resent`, or `finished` for an abandoned rotation.
        outcome: String [computed],
        /// What showed that the server has the password: `login`, `event`, `status` or `none`.
        evidence: String [computed],
        /// What was done, each with its time.
        steps: List<String> [computed],
    }
}

/// What the last refresh saw. A plan must not read the clock: it is made again before the apply,
/// and both have to agree.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    is_unfinished: bool,
    age_seconds: Option<u64>,
}

impl Password {
    fn targets(&self) -> [(&'static str, &Attr<String>); 4] {
        [
            ("rds_instance", &self.rds_instance),
            ("rds_cluster", &self.rds_cluster),
            ("elasticache_group", &self.elasticache_group),
            ("elasticache_user", &self.elasticache_user),
        ]
    }

    fn rotate_after(&self) -> Checked<Option<Duration>> {
        parse(&self.rotate_after, "rotate_after", duration::parse)
    }

    fn is_overdue(&self, private: &Private) -> bool {
        let limit = self.rotate_after().ok().flatten();
        limit
            .zip(private.age_seconds)
            .is_some_and(|(limit, age)| age >= limit.as_secs())
    }

    async fn rotate(&mut self, prior: Option<&Self>, call: &Call) -> Checked {
        let triggers = |resource: &Self| resource.triggers.cloned().unwrap_or_default();
        let given = parse(&self.password_env, "password_env", secret::from_env)?
            .or(self.password_wo.text().map(Into::into));
        let wanted = match given {
            Some(password) => Wanted::Password(password),
            None if self.generate != Attr::Known(true) => Wanted::Nothing,
            None if prior.is_some_and(|prior| triggers(prior) != triggers(self)) => {
                Wanted::Generated {
                    unless_younger_than: Duration::ZERO,
                }
            }
            None => Wanted::Generated {
                unless_younger_than: self.rotate_after()?.unwrap_or(Duration::MAX),
            },
        };
        let rotation = Rotation {
            secret_id: self.secret_id.cloned().unwrap_or_default(),
            target: Target::first_of(self.targets().map(|(_, id)| id.text())).diagnose()?,
            wanted,
            // Another server does not have the password just because the secret does.
            force: prior.is_some_and(|prior| prior.targets() != self.targets())
                || self.force_version.is_set()
                    && prior.is_none_or(|prior| prior.force_version != self.force_version),
            placeholder: self
                .placeholder
                .text()
                .unwrap_or(DEFAULT_PLACEHOLDER)
                .to_owned(),
            grace: parse(&self.grace, "grace", duration::parse)?.unwrap_or(DEFAULT_GRACE),
            timeout: parse(&self.timeout, "timeout", duration::parse)?.unwrap_or(DEFAULT_TIMEOUT),
        };
        if self.force_version.is_set() && matches!(rotation.wanted, Wanted::Nothing) {
            let warning = Error::failed("force_version does nothing without a password");
            reporter(call).warn(&warning.hint("Add generate = true, password_wo or password_env."));
        }
        let account = account(call).await?;
        let wait = wait(&self.wait)?;
        let via = parse(&self.verify_via, "verify_via", verify::parse)?;
        let verification = via.map(|via| {
            verify::verification(
                account.remote(),
                via,
                wait,
                self.ca_bundle.text().map(Into::into),
            )
        });
        let report = rotation
            .run(
                account.aws(),
                verification,
                &*reporter(call),
                &call.provider.interrupted,
            )
            .await
            .diagnose()?;
        call.provider.fresh_versions.lock().extend(
            report
                .version_id
                .clone()
                .map(|version| (rotation.secret_id, version)),
        );
        self.version_id = report.version_id.into();
        self.outcome = Attr::Known(report.outcome.name().to_owned());
        self.evidence = Attr::Known(report.evidence.name().to_owned());
        self.steps = Attr::Known(
            report
                .steps
                .iter()
                .map(|step| Attr::Known(step.to_string()))
                .collect(),
        );
        Ok(())
    }
}

impl Resource<Adit> for Password {
    const NAME: &str = "adit_password";
    type Private = Private;

    fn validate(&self) -> Checked {
        at_most_one(
            &self
                .targets()
                .map(|(name, id)| (name, id.known().is_some())),
        )?;
        let generates = self.generate == Attr::Known(true);
        at_most_one(&[
            ("password_wo", self.password_wo.known().is_some()),
            ("password_env", self.password_env.known().is_some()),
            ("generate", generates),
        ])?;
        Target::first_of(self.targets().map(|(_, id)| id.text())).diagnose()?;
        parse(
            &self.password_env,
            "password_env",
            secret::check_variable_name,
        )?;
        parse(&self.verify_via, "verify_via", verify::parse)?;
        for (name, value) in [
            ("rotate_after", &self.rotate_after),
            ("grace", &self.grace),
            ("timeout", &self.timeout),
            ("wait", &self.wait),
        ] {
            parse(value, name, duration::parse)?;
        }
        if self.ca_bundle.known().is_some() && !self.verify_via.is_set() {
            return Err(Diagnostic::error(
                "ca_bundle is only used with verify_via",
                "Name an instance there, or \"direct\".",
            )
            .at("ca_bundle"));
        }
        Ok(())
    }

    async fn is_due(&self, _: &Self, private: &Private) -> bool {
        private.is_unfinished || self.is_overdue(private)
    }

    async fn create(&mut self, _: &mut Private, call: &Call) -> Result<(), CreateError> {
        Ok(self.rotate(None, call).await?)
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        let was_overdue = self.is_overdue(private);
        self.rotate(Some(prior), call).await?;
        *private = Private::default();
        if was_overdue && self.outcome.text() == Some(Outcome::Unchanged.name()) {
            let warning =
                Error::failed("the password is older than rotate_after, and no other was given");
            reporter(call).warn(&warning.hint("Give a new one, or set generate = true."));
        }
        Ok(())
    }

    async fn refresh(&mut self, private: &mut Private, call: &Call) -> Checked<Found> {
        if !call.provider.is_configured() {
            return Ok(Found::Present);
        }
        let account = account(call).await?;
        let id = self.secret_id.text().unwrap_or_default();
        let Some(status) = adit_password::status(account.aws(), id, self.rotate_after.is_set())
            .await
            .diagnose()?
        else {
            return Ok(Found::Gone);
        };
        *private = Private {
            is_unfinished: status.is_unfinished,
            age_seconds: status.age.map(|age| age.as_secs()),
        };
        self.version_id = status.version_id.into();
        Ok(Found::Present)
    }
}

block! {
    /// Reads a secret's current user name and password, for another provider's configuration.
    pub struct CurrentPassword {
        /// The secret, by name or ARN. Refer to `adit_password.NAME.secret_id`, so that an apply reads it after the rotation.
        secret_id: String [required],
        /// The secret's `username`.
        username: String [computed],
        /// The secret's `password`.
        password: String [computed, sensitive],
    }
}

impl Ephemeral<Adit> for CurrentPassword {
    const NAME: &str = "adit_password";
    type Open = ();

    fn validate(&self) -> Checked {
        Ok(())
    }

    async fn open(&mut self, call: &Call) -> Checked<Option<()>> {
        if !call.provider.is_configured() {
            return Ok(None);
        }
        let account = account(call).await?;
        let id = self.secret_id.text().unwrap_or_default();
        let version = call.provider.fresh_versions.lock().get(id).cloned();
        let (username, password) =
            adit_password::current_login(account.aws(), id, version.as_deref())
                .await
                .at("secret_id")?;
        self.username = username.into();
        self.password = password
            .map(|password| password.expose_secret().to_owned())
            .into();
        Ok(Some(()))
    }
}
