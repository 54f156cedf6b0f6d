//! `adit_user_password`.

use std::sync::LazyLock;

use adit_password::Subject;
use adit_tfplugin::{Attr, CreateError, Found, List, Map, Outlook, Resource, block};

use super::Adit;
use super::rotation::{self, Arguments, Private, arguments};
use super::support::{Call, Checked, parse, required};

block! {
    /// Changes the password of a PostgreSQL, MySQL or MariaDB user together with the secret that holds
    /// it, by SQL over TLS. It needs no Lambda function. An apply that is killed at any point is
    /// finished by the next. Neither the password nor a hash of it is kept in state.
    ///
    /// [The guide](../guides/rotate-user-passwords.md) explains the strategies. Destroy changes nothing.
    pub struct UserPassword {
        /// The Secrets Manager secret, by name or ARN. Its value is JSON with `engine`, `host`, `username` and `password`, and optionally `port`, `dbname` and `masterarn`.
        secret_id: String [required, redo],
        /// `single-user` gives the user a new password. `alternating-users` switches the secret between the users `NAME` and `NAME_clone`, so that no login fails.
        strategy: String [required, redo],
        /// The instance to connect through, as [any target](../cli.md#targets), or `direct` to connect without one. Default `direct`.
        via: String [optional],
        /// The secret of a user who may change the passwords of others. A first password needs it, and so do alternating users unless the secret has `masterarn`.
        admin_secret_id: String [optional],
        /// The path of a PEM file to check the server's certificate against. For RDS, use its `global-bundle.pem`, because systems do not trust its certificate authorities by default.
        ca_bundle: String [optional],
        /// How long MySQL accepts both passwords after the secret has changed. With alternating users, the least time between two rotations. Default `"30s"`.
        grace: String [optional],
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
        /// Give up waiting after this long. Default `"20m"`.
        timeout: String [optional],
        /// How long to wait for the instance in `via` if it is booting. Default `"10m"`.
        wait: String [optional],
        /// The user that the secret's current version names.
        username: String [computed],
        /// The secret's current version.
        version_id: String [computed],
        /// `rotated`, `unchanged`, `resent`, or `finished` if the apply completed an interrupted rotation.
        outcome: String [computed],
        /// How adit confirmed that the server has the password: `login`, `status` for the server's reply alone, or `none`.
        evidence: String [computed],
        /// What was done, each with its time.
        steps: List<String> [computed],
    }
}

impl UserPassword {
    fn arguments(&self) -> Arguments<'_> {
        static DIRECT: LazyLock<Attr<String>> = LazyLock::new(|| Attr::Known("direct".to_owned()));
        let mut arguments = arguments!(self, via);
        if !self.via.is_set() {
            arguments.via.1 = &DIRECT;
        }
        arguments
    }

    fn subject(&self) -> Checked<Subject> {
        Ok(Subject::User {
            strategy: required(parse(&self.strategy, "strategy", str::parse)?, "strategy")?,
            admin_secret_id: self.admin_secret_id.cloned(),
        })
    }

    async fn rotate(
        &mut self,
        prior: Option<&Self>,
        private: &mut Private,
        call: &Call,
    ) -> Checked {
        let prior = prior.map(Self::arguments);
        let report = self
            .arguments()
            .rotate(self.subject()?, prior.as_ref(), false, private, call)
            .await?;
        (self.outcome, self.evidence, self.steps) = rotation::results(&report);
        self.version_id = report.version_id.into();
        self.username = report.username.into();
        Ok(())
    }
}

impl Resource<Adit> for UserPassword {
    const NAME: &str = "adit_user_password";
    type Private = Private;

    fn validate(&self) -> Checked {
        if self.strategy.known().is_some() {
            self.subject()?;
        }
        self.arguments().validate()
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
        self.username = found.username.or(self.username.cloned()).into();
        Ok(Found::Present)
    }
}
