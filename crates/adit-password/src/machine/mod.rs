//! The rotation's state machine. The secret is both its journal and its lock.
//!
//! A password is stored under `AWSPENDING` before any server is told it, and `AWSCURRENT` moves only
//! after the server has it. So whatever the server accepts is always in the secret.
//!
//! | Step | What is done | After a kill here, the next run |
//! |---|---|---|
//! | check | refuse what cannot work; check that the server can be reached | starts afresh |
//! | stage | store the new password under a private label | starts afresh |
//! | claim | move `AWSPENDING` to it, by compare-and-swap | waits out the lease, and takes over |
//! | send | tell the server, only while ample lease is left | takes over |
//! | confirm | wait for a login, an event or a settled status | takes over |
//! | promote | move `AWSCURRENT`, by compare-and-swap | retires and releases |
//! | retire | with two passwords: after a grace time and under a new lease, drop the old password | takes over |
//! | release | remove `AWSPENDING` and the private label | has nothing to do |
//!
//! The machine asks a [`Server`] two things about itself. Its [`Overlap`] says whether there is an
//! old password to retire, or another user to move to. Its [`Confirmation`] says whether a change
//! is polled for (`confirm`) or known from the reply (`immediate`).
//!
//! A call that AWS throttles or fails is repeated, except for a send that may have arrived. Once a
//! rotation is pending, that goes on until the timeout, since stopping could leave the server with
//! a password that is not the secret's current one.
//!
//! One thing cannot be prevented: a send that reaches AWS after its lease has run out. A login check
//! finds the result, and force repairs it.

mod claim;
mod confirm;
mod immediate;
mod send;
mod steps;
mod wait;

use std::time::Duration;

use adit_core::{Backoff, Effect, Error, ExposeSecret, Masker, Reporter, Result};

pub(crate) use self::claim::CONSISTENCY_DELAY;
use crate::document::Document;
use crate::interrupt::{Interrupt, Stake};
use crate::lock::{LockId, Purpose};
use crate::server::{Confirmation, Description, Overlap, Server};
use crate::store::{Secret, SecretStore, Version};
use crate::{Evidence, Outcome, Report, Rotation, Step, Strategy, Wanted, rules};

/// How often a version that is not visible yet is asked for.
const MAX_READ_ATTEMPTS: usize = 10;

/// One run of a [`Rotation`].
pub(crate) struct Machine<'a, W, S> {
    store: &'a W,
    server: &'a S,
    rotation: &'a Rotation,
    reporter: &'a dyn Reporter,
    interrupt: &'a Interrupt,
    steps: &'a mut Vec<Step>,
    masker: &'a mut Masker,
    started: Duration,
    poll_delays: Backoff,
    /// Whether this run has claimed the secret, or found an unfinished rotation in it.
    is_pending: bool,
    /// Whether this run has sent a change that AWS did not refuse.
    has_sent: bool,
    /// Versions whose lease this run may end early, because it has no send under way for them.
    own_versions: Vec<String>,
    /// The password that this run set out to send, by which it knows its own rotation again.
    own_password: Option<String>,
    lost_claims: usize,
    outcome: Outcome,
    evidence: Evidence,
    /// The version that this run made current, and the user that it names.
    promoted: Option<(String, Option<String>)>,
    /// Whether the stored password worked at the first login, once that has been tried.
    stored_works: Option<bool>,
    /// The password with which a database user logged in before the change, if any did.
    working_password: Option<String>,
}

/// The state of the secret and the server at about one moment.
struct View<S: Server> {
    secret: Secret,
    current: Option<Version>,
    document: Document,
    target: S::Target,
    server: Description,
}

impl<S: Server> View<S> {
    /// Returns how long ago the current version was made.
    fn age(&self) -> Duration {
        self.current
            .as_ref()
            .and_then(|version| self.secret.now.duration_since(version.created).ok())
            .unwrap_or_default()
    }

    /// Returns whether the password is changed by SQL.
    fn is_sql(&self) -> bool {
        self.server.confirmation == Confirmation::Reply
    }
}

/// Whether the run is over, or must read both sides again.
#[derive(PartialEq, Eq)]
enum Next {
    Again,
    Stop,
}

impl<'a, W: SecretStore, S: Server> Machine<'a, W, S> {
    /// Runs the rotation to its end. `steps` and `masker` are the caller's, so that it still has
    /// them if it drops this future.
    pub(crate) async fn run(
        store: &'a W,
        server: &'a S,
        rotation: &'a Rotation,
        reporter: &'a dyn Reporter,
        interrupt: &'a Interrupt,
        steps: &'a mut Vec<Step>,
        masker: &'a mut Masker,
    ) -> Result<Report> {
        if let Wanted::Password(password) = &rotation.wanted {
            masker.add(password.expose_secret());
        }
        let mut machine = Self {
            store,
            server,
            rotation,
            reporter,
            interrupt,
            steps,
            masker,
            started: store.clock(),
            poll_delays: wait::poll_delays(),
            is_pending: false,
            has_sent: false,
            own_versions: Vec::new(),
            own_password: None,
            lost_claims: 0,
            outcome: Outcome::Unchanged,
            evidence: Evidence::None,
            promoted: None,
            stored_works: None,
            working_password: None,
        };
        match machine.run_to_end().await {
            Err(error) if machine.has_sent && error.effect() == Effect::None => {
                Err(error.with_effect(Effect::Started))
            }
            outcome => outcome,
        }
    }

    async fn run_to_end(&mut self) -> Result<Report> {
        loop {
            self.interrupt.set_stake(Stake::Nothing);
            let view = self.observe().await?;
            if Box::pin(self.act(&view)).await? == Next::Stop {
                let (version_id, username) = match self.promoted.take() {
                    Some((version, user)) => (Some(version), user),
                    None => (view.secret.current.clone(), view.server.user.clone()),
                };
                return Ok(Report {
                    outcome: self.outcome,
                    evidence: self.evidence,
                    version_id,
                    username: username.filter(|_| view.is_sql()),
                    steps: self.steps.clone(),
                });
            }
        }
    }

    /// Reads the secret and describes the server, and checks that they belong together.
    async fn observe(&mut self) -> Result<View<S>> {
        let mut secret = self.describe_secret().await?;
        // The first version of a new secret may not show yet.
        if secret.current.is_none() {
            self.store.sleep(CONSISTENCY_DELAY).await;
            secret = self.describe_secret().await?;
        }
        self.is_pending |= secret.pending.as_deref().and_then(LockId::parse).is_some();
        let current = match &secret.current {
            Some(version) => Some(self.read(version).await?),
            None => None,
        };
        let document = match &current {
            Some(version) => Document::parse(&version.text)?,
            None => Document::default(),
        };
        self.masker.add_all(self.real_password(document.password()));
        let (target, server) = self.retry(|| self.server.locate(&document)).await?;
        tracing::debug!(
            current = secret.current,
            pending = secret.pending,
            status = server.status,
            is_changing = server.is_changing,
            "described the secret and {target}"
        );
        document.check_password_key()?;
        Ok(View {
            secret,
            current,
            document,
            target,
            server,
        })
    }

    /// Finishes an abandoned rotation if there is one, and otherwise does what was asked.
    async fn act(&mut self, view: &View<S>) -> Result<Next> {
        let Secret {
            current, pending, ..
        } = &view.secret;
        let lock = pending.as_deref().and_then(LockId::parse);
        // A finished rotation of AWS's own leaves the label on the current version.
        if let Some(foreign) = pending
            && lock.is_none()
            && pending != current
        {
            return Err(
                Error::failed("someone else's rotation of this secret is pending").hint(format!(
                    "Let it finish. If it is dead: {}",
                    self.how_to_unlock(foreign)
                )),
            );
        }
        if let Some(lock) = &lock
            && lock.sql_overlap.is_some() != view.is_sql()
        {
            return Err(self.other_kind_is_pending(lock));
        }
        if let Some(given) = self.given_password() {
            self.server
                .check_password(&view.target, &view.server, given)?;
        }
        // A database user's account can lock, so no login is spent on proving the way to it.
        if !view.is_sql() && self.server.can_log_in() && self.stored_works.is_none() {
            let stored = self
                .real_password(view.document.password())
                .unwrap_or("adit-checks-the-way");
            let works = self
                .try_password(view, stored)
                .await
                .map_err(|error| error.detail("Nothing was changed."))?;
            self.stored_works = Some(works);
            self.note(format!("reached {} to log in", view.target));
        }
        match lock {
            Some(lock) => self.finish_abandoned(view, lock).await,
            None => self.decide(view).await,
        }
    }

    /// Compares the password that is wanted with the stored one, and starts a change if one is due.
    async fn decide(&mut self, view: &View<S>) -> Result<Next> {
        let stored = self.real_password(view.document.password());
        let password = match (&self.rotation.wanted, stored) {
            (
                Wanted::Generated {
                    unless_younger_than,
                },
                Some(stored),
            ) if view.age() < *unless_younger_than => Some(stored.to_owned()),
            (Wanted::Generated { .. }, _) => {
                Some(rules::generate(|bytes| self.store.random(bytes)))
            }
            _ => self.given_password().map(str::to_owned),
        };
        let Some(password) = password else {
            if stored.is_none() {
                let warning = Error::failed(
                    "no password was set: none was given, and the secret holds none but the placeholder",
                );
                self.reporter
                    .warn(&warning.hint("Give a password, or have one generated."));
            } else if let Err(drift) = self.check_stored(view).await {
                if self.has_moved_on(view).await? {
                    return Ok(Next::Again);
                }
                self.warn(drift);
            }
            self.note("no password was given, so none was changed");
            return Ok(Next::Stop);
        };
        let purpose = match stored {
            Some(stored) if stored == password && self.rotation.force => Purpose::Force,
            Some(stored) if stored == password => {
                if let Err(drift) = self.check_stored(view).await {
                    return self.again_if_moved_on(view, drift).await;
                }
                self.note(match self.rotation.wanted {
                    Wanted::Generated { .. } => "the stored password is not yet due for a change",
                    _ => "the secret already holds this password",
                });
                return Ok(Next::Stop);
            }
            _ => Purpose::Change,
        };
        self.masker.add(&password);
        self.begin(view, purpose, &password).await
    }

    /// Checks that the server accepts the stored password, if there is a way to log in.
    async fn check_stored(&mut self, view: &View<S>) -> Result<()> {
        if !self.server.can_log_in() {
            return Ok(());
        }
        let Some(stored) = self.real_password(view.document.password()) else {
            return Ok(());
        };
        let is_first_look = self.outcome == Outcome::Unchanged && self.stored_works == Some(true);
        if is_first_look || self.try_password(view, stored).await? {
            self.evidence = Evidence::Login;
            return Ok(());
        }
        Err(crate::drift(&view.target, view.is_sql()))
    }

    /// Returns whether the server accepts this password for the secret's user.
    async fn try_password(&self, view: &View<S>, password: &str) -> Result<bool> {
        let login = view.server.login(password);
        self.server.log_in(&view.target, &view.server, login).await
    }

    /// Returns whether another run has changed the secret since `view`, which would explain a
    /// password that no longer works.
    async fn has_moved_on(&self, view: &View<S>) -> Result<bool> {
        self.store.sleep(CONSISTENCY_DELAY).await;
        let now = self.describe_secret().await?;
        Ok(now.current != view.secret.current || now.pending != view.secret.pending)
    }

    /// Fails with `error`, unless that may come from a view that is out of date.
    async fn again_if_moved_on(&self, view: &View<S>, error: Error) -> Result<Next> {
        match self.has_moved_on(view).await {
            Ok(true) => Ok(Next::Again),
            _ => Err(error),
        }
    }

    /// Returns the error for a rotation that was begun by SQL when this run uses AWS's API, or the
    /// other way round.
    fn other_kind_is_pending(&self, lock: &LockId) -> Error {
        let strategy =
            |strategy: Strategy| format!("with --strategy {} --via TARGET", strategy.name());
        let flags = match lock.sql_overlap {
            None => "without --strategy".to_owned(),
            Some(Overlap::TwoUsers) => strategy(Strategy::AlternatingUsers),
            Some(_) => strategy(Strategy::SingleUser),
        };
        Error::failed("another kind of rotation of this secret is unfinished").hint(format!(
            "Finish it first: run `adit rotate --secret {} --finish` {flags}.",
            self.rotation.secret_id
        ))
    }

    /// Returns the password that the user gave, unless it is the placeholder.
    fn given_password(&self) -> Option<&'a str> {
        match &self.rotation.wanted {
            Wanted::Password(password) => self.real_password(Some(password.expose_secret())),
            _ => None,
        }
    }

    /// Returns the password unless it is empty or the placeholder.
    fn real_password<'p>(&self, password: Option<&'p str>) -> Option<&'p str> {
        password.filter(|password| !password.is_empty() && *password != self.rotation.placeholder)
    }

    /// Reads a version of the secret, which may take a moment to become visible.
    async fn read(&self, version: &str) -> Result<Version> {
        for _ in 0..MAX_READ_ATTEMPTS {
            if let Some(found) = self.retry(|| self.store.read(version)).await? {
                return Ok(found);
            }
            self.pause("the secret's new version to be readable", CONSISTENCY_DELAY)
                .await?;
        }
        Err(Error::failed(format!(
            "version {version} of the secret has no value"
        )))
    }

    /// Records a step for the report, and shows it as progress.
    fn note(&mut self, step: impl Into<String>) {
        let step = step.into();
        tracing::info!("{}", self.masker.mask(&step));
        self.reporter.progress(&step);
        self.steps.push(Step::now(step));
    }

    /// Tells the user of something that does not stop the rotation.
    fn warn(&self, warning: Error) {
        self.reporter.warn(&self.masker.mask_error(warning));
    }

    fn how_to_unlock(&self, version: &str) -> String {
        let secret = &self.rotation.secret_id;
        format!(
            "aws secretsmanager update-secret-version-stage --secret-id {secret} --version-stage AWSPENDING --remove-from-version-id {version}"
        )
    }
}
