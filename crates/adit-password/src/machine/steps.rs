//! The course of one rotation, from its claim to its release.

use std::fmt::Display;

use adit_core::{Effect, Error, Result, duration};

use super::claim::{CONSISTENCY_DELAY, Claim, Work};
use super::send::Verdict;
use super::{Machine, Next, View};
use crate::document::Document;
use crate::interrupt::{Stake, interruption};
use crate::lock::{LockId, Purpose};
use crate::server::{Intent, Login, Method, Overlap, Server};
use crate::store::{Secret, SecretStore};
use crate::{Outcome, Rotation};

impl<W: SecretStore, S: Server> Machine<'_, W, S> {
    /// Makes the change that this run was asked for, once the server can take it.
    pub(super) async fn begin(
        &mut self,
        view: &View<S>,
        purpose: Purpose,
        password: &str,
    ) -> Result<Next> {
        if !view.server.is_usable || view.server.is_changing {
            return self.await_server(view).await;
        }
        if self.interrupt.is_requested() {
            return Err(interruption());
        }
        if purpose == Purpose::Change && self.is_other_user_in_use(view) {
            self.pause_until_next_poll("the last rotation's grace time to pass")
                .await?;
            return Ok(Next::Again);
        }
        let method = match self.prepare(view, purpose).await {
            Ok(method) => method,
            Err(error) => return self.again_if_moved_on(view, error).await,
        };
        if view.current.is_none() {
            // A first version becomes current by itself, which a password must not before it is set.
            let first = match &view.server.user {
                Some(user) => serde_json::json!({"username": user}).to_string().into(),
                None => "{}".into(),
            };
            let version = format!("adit-first-{}", self.random_id());
            self.retry(|| self.store.put(&version, &first)).await?;
            self.note("gave the empty secret a first version, without a password");
            self.pause("the secret's first version", CONSISTENCY_DELAY)
                .await?;
            return Ok(Next::Again);
        }
        let login = Login {
            user: method.user.as_deref(),
            password,
        };
        let stale_keys = self.rewrite(view, login).stale_keys;
        if purpose == Purpose::Change && !stale_keys.is_empty() {
            return Err(stale_copies(&stale_keys).detail("Nothing was changed."));
        }
        let work = Work {
            purpose,
            login,
            overlap: method.overlap,
            began: None,
        };
        let Some((claim, fresh)) = self.claim(view, work).await? else {
            return Ok(Next::Again);
        };
        if fresh.current != view.secret.current {
            // Another run finished in between, so the decision is out of date.
            self.release(&claim.version).await?;
            return Ok(Next::Again);
        }
        for warning in &method.warnings {
            self.warn(warning.clone());
        }
        self.own_password = Some(password.to_owned());
        self.carry_out(view, &claim, &fresh, true).await
    }

    /// Returns whether the user whose turn it is left the secret less than `grace` ago.
    fn is_other_user_in_use(&self, view: &View<S>) -> bool {
        let made_by = view.secret.current.as_deref().and_then(LockId::parse);
        view.server.overlap == Overlap::TwoUsers
            && made_by.is_some_and(|lock| lock.sql_overlap == Some(Overlap::TwoUsers))
            && view.age() < self.rotation.grace
    }

    /// Asks the server how it would make the change, so that a refusal comes before the secret is
    /// touched.
    async fn prepare(&mut self, view: &View<S>, purpose: Purpose) -> Result<Method> {
        let unchanged = |error: Error| error.detail("Nothing was changed.");
        self.working_password = None;
        if view.is_sql() {
            self.find_working_password(view).await.map_err(unchanged)?;
        }
        let intent = Intent {
            document: &view.document,
            working: self.working_password.as_deref(),
            replaces_password: purpose == Purpose::Change
                && self.real_password(view.document.password()).is_some(),
        };
        let method = self.server.prepare(&view.target, &view.server, intent);
        let method = method.await.map_err(unchanged)?;
        let Rotation { grace, timeout, .. } = *self.rotation;
        if method.overlap == Overlap::TwoPasswords && grace >= timeout {
            return Err(Error::usage(format!(
                "a grace time of {} does not fit in a timeout of {}",
                duration::format(grace),
                duration::format(timeout)
            ))
            .detail("The rotation waits for that time before it drops the old password.")
            .hint("Give a longer timeout."));
        }
        Ok(method)
    }

    /// Waits for another run's rotation, and takes it over if its lease runs out.
    pub(super) async fn finish_abandoned(&mut self, view: &View<S>, lock: LockId) -> Result<Next> {
        let pending = lock.to_string();
        let version = self.read(&pending).await?;
        let document = Document::parse(&version.text)?;
        let password = document.password().ok_or_else(|| {
            Error::failed("the pending version has no password").hint(self.how_to_unlock(&pending))
        })?;
        self.masker.add(password);
        let overlap = lock.sql_overlap.unwrap_or(view.server.overlap);
        let login = match overlap {
            Overlap::TwoUsers => Login {
                user: document.username(),
                password,
            },
            _ => view.server.login(password),
        };

        // Once it is promoted, its owner sends nothing more under that lease.
        if view.secret.pending == view.secret.current {
            self.note("found a rotation that was promoted and not released");
            self.outcome = Outcome::Finished;
            self.retire_and_release(&pending, login, overlap)
                .await
                .map_err(|error| self.unfinished_if_sent(&view.target, error))?;
            return Ok(Next::Again);
        }
        if !self.own_versions.contains(&pending) && view.secret.now < version.created + lock.lease {
            self.pause_until_next_poll(
                "another run's rotation to finish, or its two-minute lease to run out",
            )
            .await?;
            return Ok(Next::Again);
        }
        if !view.server.is_usable || view.server.is_changing {
            return self.await_server(view).await;
        }
        let work = Work {
            purpose: lock.purpose,
            login,
            overlap,
            began: Some(lock.began),
        };
        let Some((claim, fresh)) = self.claim(view, work).await? else {
            return Ok(Next::Again);
        };
        self.note("took over an unfinished rotation");
        // The server may have the password already, so this is no reason to stop.
        let stale_keys = self.rewrite(view, login).stale_keys;
        if lock.purpose == Purpose::Change && !stale_keys.is_empty() {
            self.warn(stale_copies(&stale_keys));
        }
        let is_own =
            lock.purpose != Purpose::Retire && self.own_password.as_deref() == Some(password);
        self.carry_out(view, &claim, &fresh, is_own).await
    }

    /// Waits one poll for a server that cannot take a change now.
    async fn await_server(&mut self, view: &View<S>) -> Result<Next> {
        let state = if view.server.is_changing {
            "changing its password"
        } else {
            &view.server.status
        };
        self.pause_until_next_poll(&format!("{}, which is {state}", view.target))
            .await?;
        Ok(Next::Again)
    }

    /// Takes a claimed rotation through to its release. `is_own` is false if it was another run's.
    async fn carry_out(
        &mut self,
        view: &View<S>,
        claim: &Claim<'_>,
        fresh: &Secret,
        is_own: bool,
    ) -> Result<Next> {
        let verdict = self
            .apply(view, claim)
            .await
            .map_err(|error| unfinished(&view.target, error))?;
        let may_unlock = !claim.is_inherited && claim.id.purpose != Purpose::Retire;
        match verdict {
            Verdict::Applied(evidence) => self.evidence = evidence,
            Verdict::NotSent if may_unlock => {
                self.release(&claim.version).await?;
                return Ok(Next::Again);
            }
            Verdict::NotSent | Verdict::Lapsed => return Ok(Next::Again),
            Verdict::Unapplied(error) => return self.abandon(claim, error, is_own).await,
            Verdict::Refused(error)
                if may_unlock
                    || !view.is_sql() && self.is_provably_unapplied(view, claim).await =>
            {
                return self.abandon(claim, error, is_own).await;
            }
            Verdict::Refused(error) => {
                let unlock = self.how_to_unlock(&claim.version);
                return Err(unfinished(&view.target, error).hint(format!(
                    "If the server is sure not to have the pending password: {unlock}"
                )));
            }
        }
        let finishing = async {
            match claim.id.purpose {
                Purpose::Retire => return self.release(&claim.version).await,
                Purpose::Change => self.promote(claim, fresh).await?,
                Purpose::Force => {}
            }
            self.retire_and_release(&claim.version, claim.login, claim.overlap)
                .await
        };
        Box::pin(finishing)
            .await
            .map_err(|error| unfinished(&view.target, error))?;
        self.outcome = match claim.id.purpose {
            _ if !is_own => Outcome::Finished,
            Purpose::Force => Outcome::Resent,
            _ => Outcome::Rotated,
        };
        let shown = self.await_release(&claim.version).await;
        if is_own {
            // The rotation is complete, whether or not AWS could still be asked.
            if let Err(error) = shown {
                tracing::info!(%error, "the release was not seen");
            }
            return Ok(Next::Stop);
        }
        shown?;
        self.promoted = None;
        Ok(Next::Again)
    }

    /// Releases a rotation whose password clients will never need. That fails the run if the
    /// rotation was its own.
    async fn abandon(&mut self, claim: &Claim<'_>, error: Error, is_own: bool) -> Result<Next> {
        self.release(&claim.version).await?;
        if is_own {
            return Err(
                error.detail("The old password still holds, on the server and in the secret.")
            );
        }
        self.warn(error.context("dropped an abandoned rotation"));
        Ok(Next::Again)
    }

    /// Retires the old password if the server has two, and releases the label, which is on `version`.
    async fn retire_and_release(
        &mut self,
        version: &str,
        login: Login<'_>,
        overlap: Overlap,
    ) -> Result<()> {
        if overlap != Overlap::TwoPasswords {
            return self.release(version).await;
        }
        self.interrupt.set_stake(Stake::Nothing);
        let awaited = "clients to pick up the new password";
        self.pause_until(awaited, self.store.clock(), self.rotation.grace)
            .await?;
        let mut pending = version.to_owned();
        let mut work = Work {
            purpose: Purpose::Retire,
            login,
            overlap,
            began: None,
        };
        loop {
            let mut view = self.observe().await?;
            if !view.server.is_usable || view.server.is_changing {
                self.await_server(&view).await?;
                continue;
            }
            view.secret.pending = Some(pending);
            let Some((claim, _)) = self.claim(&view, work).await? else {
                self.note("another run is retiring the old password");
                return Ok(());
            };
            match self.apply(&view, &claim).await? {
                Verdict::Applied(_) => return self.release(&claim.version).await,
                Verdict::Refused(error) | Verdict::Unapplied(error) => return Err(error),
                Verdict::NotSent | Verdict::Lapsed => {
                    pending = claim.version;
                    work.began = Some(claim.id.began);
                }
            }
        }
    }

    /// Marks the error as leaving the rotation unfinished, unless this run has sent nothing.
    fn unfinished_if_sent(&self, target: &dyn Display, error: Error) -> Error {
        if self.has_sent {
            unfinished(target, error)
        } else {
            error
        }
    }
}

/// Marks an error after which the server may have either password.
fn unfinished(target: &dyn Display, error: Error) -> Error {
    error
        .with_effect(Effect::Unknown)
        .detail(format!(
            "The rotation is unfinished. Whichever password {target} has is in the secret, as AWSCURRENT or AWSPENDING."
        ))
        .hint(crate::RUN_AGAIN)
}

/// Returns the error for copies of the password that adit cannot update.
fn stale_copies(keys: &[String]) -> Error {
    let keys: Vec<String> = keys.iter().map(|key| format!("{key:?}")).collect();
    Error::failed(format!(
        "the secret's {} would keep the old login",
        keys.join(" and ")
    ))
    .detail("adit updates a URL or a connection string that holds the same user and password as the secret's own keys, where it can tell how the new password is encoded there.")
    .hint("Remove that copy or correct it, and keep the password under the key \"password\".")
}
