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
//! | retire | caches only: after a grace time and under a new lease, drop the old password | takes over |
//! | release | remove `AWSPENDING` | has nothing to do |
//!
//! A call that AWS throttles or fails is repeated, except for a send that may have arrived. Once a
//! rotation is pending, that goes on until the timeout, since stopping could leave the server with
//! a password that is not the secret's current one.
//!
//! One thing cannot be prevented: a send that reaches AWS after its lease has run out. A login check
//! finds the result, and force repairs it.

mod confirm;
mod steps;
mod wait;

use std::time::Duration;

use adit_core::{Backoff, Effect, Error, ExposeSecret, Masker, Reporter, Result};

use self::steps::CONSISTENCY_DELAY;
use crate::backend::{Backend, Secret, Server, Version};
use crate::document::Document;
use crate::lock::{LockId, Purpose};
use crate::{Evidence, Outcome, Report, Rotation, Step, Target, Wanted, rules};

/// How often a version that is not visible yet is asked for.
const MAX_READ_ATTEMPTS: usize = 10;

/// One run of a [`Rotation`].
pub(crate) struct Machine<'a, B> {
    backend: &'a B,
    rotation: &'a Rotation,
    reporter: &'a dyn Reporter,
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
    lost_claims: usize,
    outcome: Outcome,
    evidence: Evidence,
    promoted: Option<String>,
    /// Whether the stored password worked at the first login, once that has been tried.
    stored_works: Option<bool>,
}

/// The state of the secret and the server at about one moment.
struct View {
    secret: Secret,
    current: Option<Version>,
    document: Document,
    target: Target,
    server: Server,
}

/// Whether the run is over, or must read both sides again.
#[derive(PartialEq, Eq)]
enum Next {
    Again,
    Stop,
}

impl<'a, B: Backend> Machine<'a, B> {
    /// Runs the rotation to its end. `steps` and `masker` are the caller's, so that it still has
    /// them if it drops this future.
    pub(crate) async fn run(
        backend: &'a B,
        rotation: &'a Rotation,
        reporter: &'a dyn Reporter,
        steps: &'a mut Vec<Step>,
        masker: &'a mut Masker,
    ) -> Result<Report> {
        if let Wanted::Password(password) = &rotation.wanted {
            masker.add(password.expose_secret());
        }
        let mut machine = Self {
            backend,
            rotation,
            reporter,
            steps,
            masker,
            started: backend.clock(),
            poll_delays: wait::poll_delays(),
            is_pending: false,
            has_sent: false,
            own_versions: Vec::new(),
            lost_claims: 0,
            outcome: Outcome::Unchanged,
            evidence: Evidence::None,
            promoted: None,
            stored_works: None,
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
            let view = self.observe().await?;
            if Box::pin(self.act(&view)).await? == Next::Stop {
                return Ok(Report {
                    outcome: self.outcome,
                    evidence: self.evidence,
                    version_id: self.promoted.take().or(view.secret.current),
                    steps: self.steps.clone(),
                });
            }
        }
    }

    /// Reads the secret and describes the server, and checks that they belong together.
    async fn observe(&mut self) -> Result<View> {
        let secret = self.describe_secret().await?;
        self.is_pending |= secret.pending.as_deref().and_then(LockId::parse).is_some();
        let current = match &secret.current {
            Some(version) => Some(self.read(version).await?),
            None => None,
        };
        let document = match &current {
            Some(version) => Document::parse(&version.text)?,
            None => Document::default(),
        };
        let Some(target) = self.rotation.target.clone().or_else(|| document.target()) else {
            return Err(Error::usage("nothing says whose password this is").hint(
                "Name an RDS instance or cluster, or an ElastiCache group or user; or put \
                 dbInstanceIdentifier in the secret.",
            ));
        };
        let mut server = self.retry(|| self.backend.describe_server(&target)).await?;
        tracing::debug!(
            current = secret.current,
            pending = secret.pending,
            status = server.status,
            is_changing = server.is_changing,
            "described the secret and {target}"
        );
        if matches!(target, Target::CacheUser(_)) {
            server.address = document.address().or(server.address);
        }
        document.check(&target, &server)?;
        self.masker.add_all(self.real_password(document.password()));
        Ok(View {
            secret,
            current,
            document,
            target,
            server,
        })
    }

    /// Finishes an abandoned rotation if there is one, and otherwise does what was asked.
    async fn act(&mut self, view: &View) -> Result<Next> {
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
        if let Some(given) = self.given_password() {
            rules::check(&view.target, &view.server.engine, given)?;
        }
        if self.backend.can_log_in() && self.stored_works.is_none() {
            let stored = self
                .real_password(view.document.password())
                .unwrap_or("adit-checks-the-way");
            let works = self
                .backend
                .log_in(&view.server, stored)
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
    async fn decide(&mut self, view: &View) -> Result<Next> {
        let stored = self.real_password(view.document.password());
        let age = view
            .current
            .as_ref()
            .and_then(|version| view.secret.now.duration_since(version.created).ok())
            .unwrap_or_default();
        let password = match (&self.rotation.wanted, stored) {
            (
                Wanted::Generated {
                    unless_younger_than,
                },
                Some(stored),
            ) if age < *unless_younger_than => Some(stored.to_owned()),
            (Wanted::Generated { .. }, _) => {
                Some(rules::generate(|bytes| self.backend.random(bytes)))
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
                self.reporter.warn(&drift);
            }
            self.note("no password was given, so none was changed");
            return Ok(Next::Stop);
        };
        let purpose = match stored {
            Some(stored) if stored == password && self.rotation.force => Purpose::Force,
            Some(stored) if stored == password => {
                self.check_stored(view).await?;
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
    async fn check_stored(&mut self, view: &View) -> Result<()> {
        if !self.backend.can_log_in() {
            return Ok(());
        }
        let Some(stored) = self.real_password(view.document.password()) else {
            return Ok(());
        };
        let is_first_look = self.outcome == Outcome::Unchanged && self.stored_works == Some(true);
        if is_first_look || self.backend.log_in(&view.server, stored).await? {
            self.evidence = Evidence::Login;
            return Ok(());
        }
        Err(Error::failed(format!(
            "{} refuses the password that the secret holds",
            view.target
        ))
        .detail("It was changed on the server alone.")
        .hint("Send it again: give it with --force, or in Terraform change force_version."))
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
            if let Some(found) = self.retry(|| self.backend.read(version)).await? {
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

    fn how_to_unlock(&self, version: &str) -> String {
        let secret = &self.rotation.secret_id;
        format!(
            "aws secretsmanager update-secret-version-stage --secret-id {secret} --version-stage AWSPENDING --remove-from-version-id {version}"
        )
    }
}
