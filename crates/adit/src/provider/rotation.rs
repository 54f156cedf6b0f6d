//! What `adit_password` and `adit_user_password` share: planning a rotation, and running it.

use std::collections::BTreeMap;
use std::time::Duration;

use adit_core::{Error, ExposeSecret, Reporter, SecretString, duration, secret};
use adit_password::{
    Check, DEFAULT_GRACE, DEFAULT_PLACEHOLDER, DEFAULT_TIMEOUT, Outcome, Report, Rotation, Status,
    Subject, Target, Unfinished, Verification, Wanted,
};
use adit_ssm::Account;
use adit_tfplugin::{Attr, List, Map, Outlook};
use serde::{Deserialize, Serialize};

use super::support::{Call, Checked, Diagnose, account, at_most_one, parse, reporter, wait};
use crate::verify;

/// The arguments that both resources have.
pub struct Arguments<'a> {
    pub secret_id: &'a Attr<String>,
    pub password_wo: &'a Attr<String>,
    pub password_env: &'a Attr<String>,
    pub generate: &'a Attr<bool>,
    pub triggers: &'a Attr<Map<String>>,
    pub force_version: &'a Attr<u32>,
    pub rotate_after: &'a Attr<String>,
    pub detect_drift: &'a Attr<bool>,
    pub placeholder: &'a Attr<String>,
    /// The way to the server, with the argument's name.
    pub via: (&'static str, &'a Attr<String>),
    pub ca_bundle: &'a Attr<String>,
    pub grace: &'a Attr<String>,
    pub timeout: &'a Attr<String>,
    pub wait: &'a Attr<String>,
}

/// Borrows the [`Arguments`] of a resource whose way to the server is the field `$via`.
macro_rules! arguments {
    ($resource:expr, $via:ident) => {
        $crate::provider::rotation::Arguments {
            secret_id: &$resource.secret_id,
            password_wo: &$resource.password_wo,
            password_env: &$resource.password_env,
            generate: &$resource.generate,
            triggers: &$resource.triggers,
            force_version: &$resource.force_version,
            rotate_after: &$resource.rotate_after,
            detect_drift: &$resource.detect_drift,
            placeholder: &$resource.placeholder,
            via: (stringify!($via), &$resource.$via),
            ca_bundle: &$resource.ca_bundle,
            grace: &$resource.grace,
            timeout: &$resource.timeout,
            wait: &$resource.wait,
        }
    };
}
pub(super) use arguments;

/// What the last refresh saw. A plan must not read the clock: it is made again before the apply,
/// and both have to agree.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    is_unfinished: bool,
    age_seconds: Option<u64>,
    content: Content,
}

/// What is known of the value of the secret's current version.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    #[default]
    AsExpected,
    /// Something else wrote it, and no plan has been allowed to read it.
    Unread,
    /// It holds no password but the placeholder.
    NoPassword,
    /// Its password is not the one in `password_env`.
    OtherPassword,
}

/// What the resources of one run tell the ephemeral `adit_password`, by secret.
#[derive(Default)]
pub struct Memory {
    /// The version whose password the server is known to have.
    pub live_versions: BTreeMap<String, String>,
    /// The command that finishes the secret's rotation.
    pub finish_commands: BTreeMap<String, String>,
}

/// What a refresh has read of a secret that still exists.
pub struct Refreshed {
    pub version_id: Option<String>,
    /// The secret's user, if its value was read.
    pub username: Option<String>,
}

impl Arguments<'_> {
    /// Checks the arguments that are known.
    pub fn validate(&self) -> Checked {
        at_most_one(&[
            ("password_wo", self.password_wo.known().is_some()),
            ("password_env", self.password_env.known().is_some()),
            ("generate", self.generates()),
        ])?;
        parse(
            self.password_env,
            "password_env",
            secret::check_variable_name,
        )?;
        parse(self.via.1, self.via.0, verify::parse)?;
        for (name, value) in [
            ("rotate_after", self.rotate_after),
            ("grace", self.grace),
            ("timeout", self.timeout),
            ("wait", self.wait),
        ] {
            parse(value, name, duration::parse)?;
        }
        Ok(())
    }

    /// Returns whether a rotation is to be planned although no `redo` argument has changed.
    pub fn is_due(&self, prior: &Self, private: &Private) -> bool {
        private.is_unfinished
            || self.overdue_by(private).is_some()
            || self.has_drifted(prior, private)
    }

    /// Says why a rotation is planned that the difference does not explain, or why none is.
    pub async fn explain<T: Sync>(&self, outlook: &Outlook<'_, T, Private>, call: &Call) {
        // What the refresh saw was another secret.
        if outlook.changed.contains(&"secret_id") {
            return;
        }
        let Outlook {
            private, has_work, ..
        } = *outlook;
        let id = self.id();
        let warn = |warning: Error| reporter(call).warn(&warning);
        if private.is_unfinished {
            let mut warning = Error::failed(format!("the last rotation of {id} is unfinished"))
                .detail("The apply finishes it, after waiting up to two minutes for the run that began it.");
            if let Some(command) = call.provider.rotations.lock().finish_commands.get(id) {
                warning = warning.hint(format!(
                    "If this plan fails for want of the password, run this first: {command}"
                ));
            }
            warn(warning);
        }
        if let Some((age, limit)) = self.overdue_by(private) {
            let action = if self.generates() {
                "The apply generates a new password, gives it to the server and stores it in the secret."
            } else if self.has_source() {
                "The apply sets the password that is given, and changes nothing if the secret holds that one already."
            } else {
                "The apply changes nothing, because no password is given and generate is not set."
            };
            let why = format!(
                "It is {} old, and rotate_after is {limit}.",
                describe_age(age)
            );
            warn(
                Error::failed(format!("the password in {id} is due for rotation"))
                    .detail(format!("{why} {action}")),
            );
        }
        let drift = match private.content {
            Content::NoPassword => "has been overwritten, and holds no real password",
            Content::OtherPassword if has_work => "does not hold the password that is given",
            _ if !has_work && self.given_password_differs(call).await => {
                "does not hold the password that is given"
            }
            _ => return,
        };
        let warning = Error::failed(format!("the secret {id} {drift}"));
        warn(if !self.has_source() {
            warning
                .hint("To have a password set, add generate = true, password_wo or password_env.")
        } else if has_work {
            warning.detail("The apply sets the password on the server and in the secret.")
        } else if self.password_wo.is_set() && private.content != Content::NoPassword {
            warning
                .detail("This plan does not change the password.")
                .hint("To apply it, change triggers.")
        } else {
            warning
                .detail("This plan does not change the password.")
                .hint("To have it set, change triggers, or set detect_drift = true.")
        });
    }

    /// Rotates, and records that nothing is due any more. `is_other_server` says that the secret now
    /// belongs to a server which has not been sent its password.
    pub async fn rotate(
        &self,
        subject: Subject,
        prior: Option<&Self>,
        is_other_server: bool,
        private: &mut Private,
        call: &Call,
    ) -> Checked<Report> {
        let triggers = |arguments: &Self| arguments.triggers.cloned().unwrap_or_default();
        let wanted = match self.given_password()? {
            Some(password) => Wanted::Password(password),
            None if !self.generates() => Wanted::Nothing,
            None if prior.is_some_and(|prior| triggers(prior) != triggers(self)) => {
                Wanted::Generated {
                    unless_younger_than: Duration::ZERO,
                }
            }
            None => Wanted::Generated {
                unless_younger_than: parse(self.rotate_after, "rotate_after", duration::parse)?
                    .unwrap_or(Duration::MAX),
            },
        };
        let rotation = Rotation {
            secret_id: self.id().to_owned(),
            subject,
            wanted,
            force: is_other_server
                || self.force_version.is_set()
                    && prior.is_none_or(|prior| prior.force_version != self.force_version),
            placeholder: self.placeholder().to_owned(),
            grace: parse(self.grace, "grace", duration::parse)?.unwrap_or(DEFAULT_GRACE),
            timeout: parse(self.timeout, "timeout", duration::parse)?.unwrap_or(DEFAULT_TIMEOUT),
        };
        let reporter = reporter(call);
        if self.force_version.is_set() && matches!(rotation.wanted, Wanted::Nothing) {
            let warning = Error::failed("force_version does nothing without a password");
            reporter.warn(&warning.hint("Add generate = true, password_wo or password_env."));
        }
        let account = account(call).await?;
        let verification = self.verification(&account, wait(self.wait)?)?;
        let running = rotation.run(
            account.aws(),
            verification,
            &*reporter,
            &call.provider.interrupted,
        );
        let report = Box::pin(running).await.diagnose()?;
        if let Some(version) = report.version_id.clone() {
            call.provider
                .rotations
                .lock()
                .live_versions
                .insert(rotation.secret_id, version);
        }
        if self.overdue_by(private).is_some() && report.outcome == Outcome::Unchanged {
            let warning =
                Error::failed("the password is older than rotate_after, and no other was given");
            reporter.warn(&warning.hint("Give a new one, or set generate = true."));
        }
        *private = Private::default();
        Ok(report)
    }

    /// Describes the secret, or returns `None` if it is gone. Its value is read only where the
    /// metadata leaves a question open. `known_version` is the one in state.
    pub async fn refresh(
        &self,
        subject: &Subject,
        known_version: Option<&str>,
        private: &mut Private,
        call: &Call,
    ) -> Checked<Option<Refreshed>> {
        let account = account(call).await?;
        let status = adit_password::status(account.aws(), self.id(), self.rotate_after.is_set());
        let Some(status) = status.await.diagnose()? else {
            return Ok(None);
        };
        private.is_unfinished = status.unfinished.is_some();
        private.age_seconds = status.age.map(|age| age.as_secs());
        if let Some(unfinished) = status.unfinished {
            Box::pin(self.note_unfinished(subject, unfinished, &account, call)).await?;
        }
        let mut username = None;
        let is_new = status.version_id.as_deref() != known_version;
        // Only a rotation of two users can have changed anything else that state holds.
        let is_worth_reading =
            is_new && (!status.is_rotated || matches!(subject, Subject::User { .. }));
        if is_worth_reading || self.detects_drift() || private.content != Content::AsExpected {
            (username, private.content) = self.read_content(&status, &account).await?;
        }
        Ok(Some(Refreshed {
            version_id: status.version_id,
            username,
        }))
    }

    /// Reads the current version, and returns its user and how it compares with the configuration.
    async fn read_content(
        &self,
        status: &Status,
        account: &Account,
    ) -> Checked<(Option<String>, Content)> {
        let Some(version) = &status.version_id else {
            return Ok((None, Content::NoPassword));
        };
        let (username, stored) =
            match adit_password::current_login(account.aws(), self.id(), Some(version)).await {
                Ok(login) => login,
                Err(error) if self.detects_drift() => return Err(error).at("detect_drift"),
                Err(error) => {
                    tracing::info!(%error, "the secret's value stays unread");
                    return Ok((None, Content::Unread));
                }
            };
        let content = match stored.filter(|stored| stored.expose_secret() != self.placeholder()) {
            None => Content::NoPassword,
            Some(stored) if self.detects_drift() && self.is_not_given(&stored) => {
                Content::OtherPassword
            }
            Some(_) => Content::AsExpected,
        };
        Ok((username, content))
    }

    /// Leaves word for the ephemeral `adit_password` of which password the server has, if that can
    /// be proved, and of how to finish the rotation.
    async fn note_unfinished(
        &self,
        subject: &Subject,
        unfinished: Unfinished,
        account: &Account,
        call: &Call,
    ) -> Checked {
        let command = self.finish_command(subject, account.aws().region());
        call.provider
            .rotations
            .lock()
            .finish_commands
            .insert(self.id().to_owned(), command);
        if unfinished == Unfinished::CurrentWorks {
            return Ok(());
        }
        let check = Check {
            secret_id: self.id().to_owned(),
            target: match subject {
                Subject::Managed(target) => target.clone(),
                Subject::User { .. } => None,
            },
            placeholder: self.placeholder().to_owned(),
        };
        match check
            .live_version(account.aws(), self.verification(account, Duration::ZERO)?)
            .await
        {
            Ok(Some(version)) => {
                call.provider
                    .rotations
                    .lock()
                    .live_versions
                    .insert(check.secret_id, version);
            }
            Ok(None) => tracing::info!("nothing proves which password the server has"),
            Err(error) => tracing::info!(%error, "cannot tell which password the server has"),
        }
        Ok(())
    }

    /// Returns the command line that finishes a rotation which this resource began.
    fn finish_command(&self, subject: &Subject, region: &str) -> String {
        let mut flags = vec![("--region", Some(region))];
        match subject {
            Subject::Managed(None) => {}
            Subject::Managed(Some(Target::RdsInstance(id))) => {
                flags.push(("--rds-instance", Some(id)))
            }
            Subject::Managed(Some(Target::RdsCluster(id))) => {
                flags.push(("--rds-cluster", Some(id)))
            }
            Subject::Managed(Some(Target::CacheGroup(id))) => {
                flags.push(("--elasticache-group", Some(id)))
            }
            Subject::Managed(Some(Target::CacheUser(id))) => {
                flags.push(("--elasticache-user", Some(id)))
            }
            Subject::User {
                strategy,
                admin_secret_id,
            } => flags.extend([
                ("--strategy", Some(strategy.name())),
                ("--admin-secret", admin_secret_id.as_deref()),
            ]),
        }
        flags.extend([
            ("--via", self.via.1.text()),
            ("--ca-bundle", self.ca_bundle.text()),
            ("--placeholder", self.placeholder.text()),
        ]);
        finish_command(self.id(), flags)
    }

    /// Returns whether a plan can see that the given password is not the stored one. A plan need
    /// not have the variable, nor the right to read the secret.
    async fn given_password_differs(&self, call: &Call) -> bool {
        if !call.provider.is_configured() || !matches!(self.given_password(), Ok(Some(_))) {
            return false;
        }
        let Ok(account) = account(call).await else {
            return false;
        };
        match adit_password::current_login(account.aws(), self.id(), None).await {
            Ok((_, stored)) => self.is_not_given(&stored.unwrap_or_default()),
            Err(error) => {
                tracing::info!(%error, "cannot compare the given password with the secret");
                false
            }
        }
    }

    /// Returns whether a real password is given, and is another than this one.
    fn is_not_given(&self, stored: &SecretString) -> bool {
        let given = self.given_password().ok().flatten();
        given.is_some_and(|given| {
            !["", self.placeholder(), stored.expose_secret()].contains(&given.expose_secret())
        })
    }

    fn given_password(&self) -> Checked<Option<SecretString>> {
        let from_variable = parse(self.password_env, "password_env", secret::from_env)?;
        Ok(from_variable.or(self.password_wo.text().map(Into::into)))
    }

    /// Returns whether `detect_drift` calls for a rotation. A refresh sees only the arguments in
    /// state, so a change of those that it compares by has to be applied to be sure.
    fn has_drifted(&self, prior: &Self, private: &Private) -> bool {
        let is_unchecked = self.password_env.is_set()
            && (!prior.detects_drift() || prior.password_env != self.password_env);
        self.detects_drift()
            && match private.content {
                Content::NoPassword => self.has_source(),
                Content::OtherPassword => self.password_env.is_set(),
                Content::AsExpected | Content::Unread => is_unchecked,
            }
    }

    /// Returns the password's age and `rotate_after` as it was written, if the one has passed the other.
    fn overdue_by(&self, private: &Private) -> Option<(Duration, &str)> {
        let written = self.rotate_after.text()?;
        let age = Duration::from_secs(private.age_seconds?);
        (age.as_secs() >= duration::parse(written).ok()?.as_secs()).then_some((age, written))
    }

    fn verification(&self, account: &Account, wait: Duration) -> Checked<Option<Verification>> {
        let via = parse(self.via.1, self.via.0, verify::parse)?;
        let ca_bundle = self.ca_bundle.text().map(Into::into);
        Ok(via.map(|via| verify::verification(account.remote(), via, wait, ca_bundle)))
    }

    fn has_source(&self) -> bool {
        self.generates() || self.password_env.is_set() || self.password_wo.is_set()
    }

    fn generates(&self) -> bool {
        *self.generate == Attr::Known(true)
    }

    fn detects_drift(&self) -> bool {
        *self.detect_drift == Attr::Known(true)
    }

    fn id(&self) -> &str {
        self.secret_id.text().unwrap_or_default()
    }

    fn placeholder(&self) -> &str {
        self.placeholder.text().unwrap_or(DEFAULT_PLACEHOLDER)
    }
}

/// Returns a report's `outcome`, `evidence` and `steps`.
pub fn results(report: &Report) -> (Attr<String>, Attr<String>, Attr<List<String>>) {
    let steps = report
        .steps
        .iter()
        .map(|step| Attr::Known(step.to_string()));
    (
        Attr::Known(report.outcome.name().to_owned()),
        Attr::Known(report.evidence.name().to_owned()),
        Attr::Known(steps.collect()),
    )
}

/// Returns the command line that finishes a secret's rotation, with each flag that has a value.
pub fn finish_command<'a>(
    secret_id: &'a str,
    flags: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> String {
    let flags = flags
        .into_iter()
        .filter_map(|(flag, value)| Some([flag, value?]));
    let words = ["adit", "rotate", "--finish", "--secret", secret_id]
        .into_iter()
        .chain(flags.flatten());
    shlex::try_join(words).unwrap_or_default()
}

/// Rounds an age down to what a reader cares about.
fn describe_age(age: Duration) -> String {
    match age.as_secs() / (24 * 60 * 60) {
        days @ 2.. => format!("{days} days"),
        _ => duration::format(age),
    }
}
