//! The rotation's state machine. The secret is both its journal and its lock.
//!
//! A password is stored under `AWSPENDING` before any server is told it, and `AWSCURRENT` moves only
//! after the server has it. So whatever the server accepts is always in the secret.
//!
//! | Step | What is done | After a kill here, the next run |
//! |---|---|---|
//! | check | refuse what cannot work; prove the way to log in | starts afresh |
//! | stage | store the new password under a private label | starts afresh |
//! | claim | move `AWSPENDING` to it, by compare-and-swap | waits out the lease, and takes over |
//! | send | tell the server, only while ample lease is left | takes over |
//! | confirm | wait for a login, an event or a settled status | takes over |
//! | promote | move `AWSCURRENT`, by compare-and-swap | retires and releases |
//! | retire | caches only: after a grace time and under a new lease, drop the old password | takes over |
//! | release | remove `AWSPENDING` | has nothing to do |
//!
//! One thing cannot be prevented: a send that reaches AWS after its lease has run out. A login check
//! finds the result, and force repairs it.

mod confirm;
mod steps;

use std::time::Duration;

use adit_core::{Error, ErrorKind, ExposeSecret, Masker, Reporter, Result, duration};

use crate::backend::{Backend, Secret, Server, Version};
use crate::document::Document;
use crate::lock::{LockId, Purpose};
use crate::{Evidence, Outcome, Report, Rotation, Step, Target, Wanted, rules};

pub(crate) struct Machine<'a, B> {
    backend: &'a B,
    rotation: &'a Rotation,
    reporter: &'a dyn Reporter,
    steps: &'a mut Vec<Step>,
    masker: &'a mut Masker,
    started: Duration,
    /// Versions whose lease this run may end early, because it has no send under way for them.
    own_versions: Vec<String>,
    lost_claims: usize,
    outcome: Outcome,
    evidence: Evidence,
    promoted: Option<String>,
    /// Once the way to log in is proved: whether the stored password worked then.
    stored_works: Option<bool>,
}

/// One look at both sides.
struct View {
    secret: Secret,
    current: Option<Version>,
    document: Document,
    target: Target,
    server: Server,
}

/// Whether to look again.
#[derive(PartialEq, Eq)]
enum Next {
    Again,
    Stop,
}

impl<'a, B: Backend> Machine<'a, B> {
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
            own_versions: Vec::new(),
            lost_claims: 0,
            outcome: Outcome::Unchanged,
            evidence: Evidence::None,
            promoted: None,
            stored_works: None,
        };
        loop {
            let view = machine.look().await?;
            if Box::pin(machine.act(&view)).await? == Next::Stop {
                let Self {
                    outcome,
                    evidence,
                    promoted,
                    steps,
                    ..
                } = machine;
                return Ok(Report {
                    outcome,
                    evidence,
                    version_id: promoted.or(view.secret.current),
                    steps: steps.clone(),
                });
            }
        }
    }

    async fn look(&mut self) -> Result<View> {
        let secret = self.backend.describe_secret().await?;
        let current = match &secret.current {
            Some(version) => Some(self.read(version).await?),
            None => None,
        };
        let document = current
            .as_ref()
            .map_or(Ok(Document::default()), |version| {
                Document::parse(&version.text)
            })?;
        let target = self.rotation.target.clone().or_else(|| document.target()).ok_or_else(|| {
            Error::usage("nothing says whose password this is")
                .hint("Name an RDS instance or cluster, or an ElastiCache group or user; or put dbInstanceIdentifier in the secret.")
        })?;
        let mut server = self.backend.describe_server(&target).await?;
        if matches!(target, Target::CacheUser(_)) {
            server.address = document.address().or(server.address);
        }
        document.check(&target, &server)?;
        self.masker.add_all(self.real(document.password()));
        Ok(View {
            secret,
            current,
            document,
            target,
            server,
        })
    }

    async fn act(&mut self, view: &View) -> Result<Next> {
        let Secret {
            current, pending, ..
        } = &view.secret;
        let lock = pending.as_deref().and_then(LockId::parse);
        // A finished rotation of AWS's own leaves the label on the current version.
        if let Some(foreign) = pending
            .as_ref()
            .filter(|_| lock.is_none() && pending != current)
        {
            return Err(
                Error::failed("someone else's rotation of this secret is pending").hint(format!(
                    "Let it finish. If it is dead: {}",
                    self.how_to_unlock(foreign)
                )),
            );
        }
        if let Some(given) = self.given() {
            rules::check(&view.target, &view.server.engine, given)?;
        }
        if self.backend.can_log_in() && self.stored_works.is_none() {
            let stored = self
                .real(view.document.password())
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

    /// The decision table.
    async fn decide(&mut self, view: &View) -> Result<Next> {
        let stored = self.real(view.document.password());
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
            _ => self.given().map(str::to_owned),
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

    async fn check_stored(&mut self, view: &View) -> Result<()> {
        let Some(stored) = self
            .real(view.document.password())
            .filter(|_| self.backend.can_log_in())
        else {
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

    fn given(&self) -> Option<&'a str> {
        match &self.rotation.wanted {
            Wanted::Password(password) => self.real(Some(password.expose_secret())),
            _ => None,
        }
    }

    fn real<'p>(&self, password: Option<&'p str>) -> Option<&'p str> {
        password.filter(|password| !password.is_empty() && *password != self.rotation.placeholder)
    }

    async fn read(&mut self, version: &str) -> Result<Version> {
        for _ in 0..20 {
            if let Some(found) = self.backend.read(version).await? {
                return Ok(found);
            }
            self.pause(
                "the secret's new version to be readable",
                Duration::from_millis(500),
            )
            .await?;
        }
        Err(Error::failed(format!(
            "version {version} of the secret has no value"
        )))
    }

    async fn pause(&mut self, awaited: &str, time: Duration) -> Result<()> {
        if self.backend.clock().saturating_sub(self.started) >= self.rotation.timeout {
            let summary = format!(
                "gave up waiting for {awaited} after {}",
                duration::format(self.rotation.timeout)
            );
            return Err(Error::new(ErrorKind::TimedOut, summary).hint(crate::RUN_AGAIN));
        }
        self.reporter.progress(&format!("waiting for {awaited}"));
        self.backend.sleep(time).await;
        Ok(())
    }

    fn note(&mut self, step: impl Into<String>) {
        let step = step.into();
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
