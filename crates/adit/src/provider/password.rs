//! `adit_password`: the resource that rotates, and the ephemeral that reads.

use adit_core::{Error, ExposeSecret, Reporter};
use adit_password::{Check, DEFAULT_PLACEHOLDER, Strategy, Subject, Target, Unfinished};
use adit_ssm::Account;
use adit_tfplugin::{
    Attr, CreateError, Diagnostic, Ephemeral, Found, List, Map, Outlook, Resource, block,
};

use super::Adit;
use super::rotation::{self, Arguments, Private, arguments};
use super::support::{Call, Checked, Diagnose, account, at_most_one, reporter};

block! {
    /// Changes the password of an RDS database or an ElastiCache cache together with the secret that
    /// holds it. An apply that is killed at any point is finished by the next. Neither the password
    /// nor a hash of it is kept in state.
    ///
    /// A plan needs only the secret's metadata. Destroy changes nothing. For an application's own
    /// database user, see [`adit_user_password`](user_password.md).
    pub struct Password {
        /// The Secrets Manager secret, by name or ARN. Its value is JSON, of which only `password` and its copies are changed.
        secret_id: String [required, redo],
        /// The RDS instance. If you name no instance, cluster or cache, the secret's `dbClusterIdentifier` or `dbInstanceIdentifier` names the database.
        rds_instance: String [optional, redo],
        /// An Aurora, Multi-AZ or DocumentDB cluster.
        rds_cluster: String [optional, redo],
        /// The ElastiCache replication group whose AUTH token it is.
        elasticache_group: String [optional, redo],
        /// An ElastiCache user's id.
        elasticache_user: String [optional, redo],
        /// The new password. Change `triggers` to have it applied. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        password_wo: String [optional, sensitive, write_only],
        /// The name of a variable in Terraform's own environment that holds the new password. Change `triggers` to have a new value applied, or set `detect_drift`.
        password_env: String [optional],
        /// Make a random password if the secret holds no real one, and again when `triggers` change or `rotate_after` has passed.
        generate: bool [optional, redo],
        /// Any values whose change should apply the password, or generate another.
        triggers: Map<String> [optional, redo],
        /// Set or change this to send the password again, once, if the server's password no longer matches the secret. With `generate`, adit sends the stored password and does not generate another.
        force_version: u32 [optional, redo],
        /// Plan a rotation when the secret's current version is older than this, such as `"30d"`. Without `generate`, every plan shows an update until another password is given.
        rotate_after: String [optional],
        /// Read the secret in every refresh, and plan a rotation if it holds only the placeholder, or another password than `password_env`.
        detect_drift: bool [optional],
        /// A value that stands for "no password yet", and is never sent. Default `ChangeMeViaScriptOrConsole`.
        placeholder: String [optional],
        /// Confirm the new password by logging in over TLS through this instance, which can be [any target](../cli.md#targets), or set it to `direct` to connect without one. It works with PostgreSQL, MySQL, MariaDB, Redis and Valkey.
        verify_via: String [optional],
        /// The path of a PEM file to check the server's certificate against. For RDS, use its `global-bundle.pem`, because systems do not trust its certificate authorities by default.
        ca_bundle: String [optional],
        /// How long a cache accepts both passwords after the secret has changed. Default `"30s"`.
        grace: String [optional],
        /// Give up waiting after this long. Default `"20m"`.
        timeout: String [optional],
        /// How long to wait for the instance in `verify_via` if it is booting. Default `"10m"`.
        wait: String [optional],
        /// The secret's current version.
        version_id: String [computed],
        /// `rotated`, `unchanged`, `resent`, or `finished` if the apply completed an interrupted rotation.
        outcome: String [computed],
        /// How adit confirmed that the server has the password: `login`, `event`, `status` or `none`.
        evidence: String [computed],
        /// What was done, each with its time.
        steps: List<String> [computed],
    }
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

    fn arguments(&self) -> Arguments<'_> {
        arguments!(self, verify_via)
    }

    fn subject(&self) -> Checked<Subject> {
        let target = Target::first_of(self.targets().map(|(_, id)| id.text()));
        target.map(Subject::Managed).diagnose()
    }

    async fn rotate(
        &mut self,
        prior: Option<&Self>,
        private: &mut Private,
        call: &Call,
    ) -> Checked {
        // Another server does not have the password just because the secret does.
        let is_other_server = prior.is_some_and(|prior| prior.targets() != self.targets());
        let prior = prior.map(Self::arguments);
        let report = self
            .arguments()
            .rotate(
                self.subject()?,
                prior.as_ref(),
                is_other_server,
                private,
                call,
            )
            .await?;
        (self.outcome, self.evidence, self.steps) = rotation::results(&report);
        self.version_id = report.version_id.into();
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
        self.arguments().validate()?;
        self.subject()?;
        if self.ca_bundle.known().is_some() && !self.verify_via.is_set() {
            return Err(Diagnostic::error(
                "ca_bundle is only used with verify_via",
                "Name an instance there, or \"direct\".",
            )
            .at("ca_bundle"));
        }
        Ok(())
    }

    async fn is_due(&self, prior: &Self, private: &Private) -> bool {
        self.arguments().is_due(&prior.arguments(), private)
    }

    async fn plan(&mut self, outlook: &Outlook<'_, Self, Private>, call: &Call) -> Checked {
        self.arguments().explain(outlook, call).await;
        Ok(())
    }

    async fn create(&mut self, private: &mut Private, call: &Call) -> Result<(), CreateError> {
        Ok(self.rotate(None, private, call).await?)
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        self.rotate(Some(prior), private, call).await
    }

    async fn refresh(&mut self, private: &mut Private, call: &Call) -> Checked<Found> {
        if !call.provider.is_configured() {
            return Ok(Found::Present);
        }
        let known_version = self.version_id.text();
        let Some(found) = self
            .arguments()
            .refresh(&self.subject()?, known_version, private, call)
            .await?
        else {
            return Ok(Found::Gone);
        };
        self.version_id = found.version_id.into();
        Ok(Found::Present)
    }
}

block! {
    /// Reads a secret's current user name and password, for another provider's configuration.
    ///
    /// After a rotation was killed, it returns the pending password if a login or an RDS event confirms
    /// that the server has it. If adit cannot tell which password the server has, it warns.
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
        let version = live_version(id, &account, call).await;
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

/// Returns the version whose password the server has, where that may not be what a read by label
/// gives: just after a rotation, and during an unfinished one.
async fn live_version(id: &str, account: &Account, call: &Call) -> Option<String> {
    if let Some(version) = call.provider.rotations.lock().live_versions.get(id) {
        return Some(version.clone());
    }
    // Reading a secret needs no right to describe it, and RDS's own secrets are not adit's to judge.
    let status = adit_password::status(account.aws(), id, false)
        .await
        .ok()??;
    let (strategy, advice) = match status.unfinished? {
        Unfinished::CurrentWorks => return None,
        Unfinished::MasterInDoubt => (
            None,
            "Unless the secret names its database, add --rds-instance or the like.",
        ),
        Unfinished::UserInDoubt => (
            Some(Strategy::SingleUser.name()),
            "Add --via, --ca-bundle and --admin-secret as the rotation had them.",
        ),
    };
    let known_command = call
        .provider
        .rotations
        .lock()
        .finish_commands
        .get(id)
        .cloned();
    let check = Check {
        secret_id: id.to_owned(),
        target: None,
        placeholder: DEFAULT_PLACEHOLDER.to_owned(),
    };
    if let Ok(Some(version)) = Box::pin(check.live_version(account.aws(), None)).await {
        return Some(version);
    }
    let warning = Error::failed(format!("the password in {id} may be out of date"))
        .detail("A rotation is unfinished, and nothing proves whether the server has the current password or the pending one.");
    reporter(call).warn(&if let Some(command) = known_command {
        warning.hint(format!("Finish it with: {command}"))
    } else {
        let flags = [
            ("--region", Some(account.aws().region())),
            ("--strategy", strategy),
        ];
        let command = rotation::finish_command(id, flags);
        warning
            .hint(format!("Finish it with: {command}"))
            .hint(advice)
    });
    None
}
