//! The steps that change something.

use std::time::{Duration, SystemTime};

use adit_core::{Effect, Error, Result};

use super::confirm::Verdict;
use super::wait::MIN_POLL_DELAY;
use super::{Machine, Next, View};
use crate::backend::{Backend, CURRENT, Change, PENDING, Secret, SendOutcome, is_transient};
use crate::document::Document;
use crate::lock::{LockId, Purpose};
use crate::{Outcome, Target};

/// How long a claim keeps other runs out. Only sending needs it, so it can be short.
pub(super) const LEASE: Duration = Duration::from_mins(2);
/// The first part of a lease, in which a send may start and still arrive in good time.
const SEND_WINDOW: Duration = Duration::from_mins(1);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a run may lose the race for the secret. Each attempt stages a version, and a secret
/// has room for about a hundred a day.
const MAX_LOST_CLAIMS: usize = 10;
/// The resolution of the date in AWS's replies.
const AWS_CLOCK_TICK: Duration = Duration::from_secs(1);
/// The time that Secrets Manager is given to show a write to its readers.
pub(super) const CONSISTENCY_DELAY: Duration = Duration::from_secs(1);

/// This run's hold on `AWSPENDING`.
pub(super) struct Claim<'p> {
    pub id: LockId,
    pub version: String,
    pub password: &'p str,
    /// A time by the local clock that is no later than the start of the lease.
    pub since: Duration,
    /// The time by AWS's clock from which an event or a change is the result of this run's send.
    pub sends_from: SystemTime,
    /// Whether an earlier run may have sent this password.
    pub is_inherited: bool,
}

impl<B: Backend> Machine<'_, B> {
    /// Makes the change that this run was asked for, once the server can take it.
    pub(super) async fn begin(
        &mut self,
        view: &View,
        purpose: Purpose,
        password: &str,
    ) -> Result<Next> {
        if !view.server.is_usable || view.server.is_changing {
            return self.await_server(view).await;
        }
        if view.current.is_none() {
            // A first version becomes current by itself, which a password must not before it is set.
            let first = match &view.server.user {
                Some(user) => serde_json::json!({"username": user}).to_string().into(),
                None => "{}".into(),
            };
            let version = format!("adit-first-{}", self.random_id());
            self.retry(|| self.backend.put(&version, &first)).await?;
            self.note("gave the empty secret a first version, without a password");
            self.pause("the secret's first version", CONSISTENCY_DELAY)
                .await?;
            return Ok(Next::Again);
        }
        let Some((claim, fresh)) = self.claim(view, purpose, None, password).await? else {
            return Ok(Next::Again);
        };
        if fresh.current != view.secret.current {
            // Another run finished in between, so the decision is out of date.
            self.release(&claim.version).await?;
            return Ok(Next::Again);
        }
        self.carry_out(view, &claim, &fresh, true).await
    }

    /// Waits for another run's rotation, and takes it over if its lease runs out.
    pub(super) async fn finish_abandoned(&mut self, view: &View, lock: LockId) -> Result<Next> {
        let pending = lock.to_string();
        let version = self.read(&pending).await?;
        let document = Document::parse(&version.text)?;
        let password = document.password().ok_or_else(|| {
            Error::failed("the pending version has no password").hint(self.how_to_unlock(&pending))
        })?;
        self.masker.add(password);

        // Once it is promoted, its owner sends nothing more under that lease.
        if view.secret.pending == view.secret.current {
            self.note("found a rotation that was promoted and not released");
            self.outcome = Outcome::Finished;
            self.retire_and_release(view, &pending, password)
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
        let Some((claim, fresh)) = self
            .claim(view, lock.purpose, Some(lock.began), password)
            .await?
        else {
            return Ok(Next::Again);
        };
        self.note("took over an unfinished rotation");
        self.carry_out(view, &claim, &fresh, false).await
    }

    /// Waits one poll for a server that cannot take a change now.
    async fn await_server(&mut self, view: &View) -> Result<Next> {
        let state = if view.server.is_changing {
            "changing its password"
        } else {
            &view.server.status
        };
        self.pause_until_next_poll(&format!("{}, which is {state}", view.target))
            .await?;
        Ok(Next::Again)
    }

    /// Stages the password, and moves `AWSPENDING` to it from where `view` saw the label.
    ///
    /// Returns the claim with a description of the secret that is no older than the move, or `None`
    /// if another run was quicker.
    async fn claim<'p>(
        &mut self,
        view: &View,
        purpose: Purpose,
        began: Option<SystemTime>,
        password: &'p str,
    ) -> Result<Option<(Claim<'p>, Secret)>> {
        let since = self.backend.clock();
        let sends_from = view.secret.now + AWS_CLOCK_TICK;
        let id = LockId {
            purpose,
            began: began.unwrap_or(sends_from),
            lease: LEASE,
            random: self.random_id(),
        };
        let version = id.to_string();
        let text = view.document.with_password(password);
        self.retry(|| self.backend.put(&version, &text)).await?;
        self.is_pending = true;
        self.own_versions.push(version.clone());
        let is_swapped = self
            .move_label(PENDING, view.secret.pending.as_deref(), Some(&version))
            .await?;
        loop {
            // This also brings AWS's clock past `sends_from`.
            self.pause("the claim on the secret to show", AWS_CLOCK_TICK)
                .await?;
            let fresh = self.describe_secret().await?;
            if fresh.pending.as_ref() == Some(&version) {
                self.note(format!("stored the password as pending version {version}"));
                return Ok(Some((
                    Claim {
                        id,
                        version,
                        password,
                        since,
                        sends_from,
                        is_inherited: began.is_some(),
                    },
                    fresh,
                )));
            }
            // After a swap that worked, this read was stale, or another run has taken over since.
            if !is_swapped || self.elapsed_since(since) >= SEND_WINDOW {
                tracing::info!(version, "another run has the secret");
                self.lost_claims += 1;
                if self.lost_claims > MAX_LOST_CLAIMS {
                    return Err(Error::failed(format!("AWS keeps refusing to move the secret's label {PENDING}"))
                        .hint("Check that nothing else keeps writing to the secret. ADIT_LOG=info shows AWS's answers."));
                }
                return Ok(None);
            }
        }
    }

    /// Takes a claimed rotation through to its release. `is_own` is false if it was another run's.
    async fn carry_out(
        &mut self,
        view: &View,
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
            Verdict::NotSent => return Ok(Next::Again),
            Verdict::Refused(error)
                if may_unlock || self.is_provably_unapplied(view, claim).await =>
            {
                self.release(&claim.version).await?;
                if is_own {
                    return Err(error
                        .detail("The old password still holds, on the server and in the secret."));
                }
                self.reporter
                    .warn(&error.context("dropped an abandoned rotation"));
                return Ok(Next::Again);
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
            self.retire_and_release(view, &claim.version, claim.password)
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

    /// Waits until reads show `version` released, so that the next reader, here or elsewhere, does
    /// not see the secret as it was before.
    async fn await_release(&self, version: &str) -> Result<()> {
        while self.describe_secret().await?.pending.as_deref() == Some(version) {
            self.pause("the release of the secret to show", CONSISTENCY_DELAY)
                .await?;
        }
        Ok(())
    }

    /// Sends the change, unless an earlier run did, and confirms it.
    async fn apply(&mut self, view: &View, claim: &Claim<'_>) -> Result<Verdict> {
        let target = &view.target;
        let is_retire = claim.id.purpose == Purpose::Retire;
        if claim.is_inherited {
            // A second ROTATE could evict the token that clients still use.
            let is_token_sent = matches!(target, Target::CacheGroup(_))
                && view
                    .server
                    .token_modified
                    .is_some_and(|modified| modified >= claim.id.began);
            if is_token_sent || (!is_retire && self.accepts(view, claim.password).await) {
                self.note(format!("{target} already has the pending password"));
                return self.confirm(view, claim, true).await;
            }
        }
        let old = self.real_password(view.document.password()).filter(|old| {
            *old != claim.password && crate::rules::check(target, &view.server.engine, old).is_ok()
        });
        let change = if is_retire {
            Change::Retire {
                keep: claim.password,
            }
        } else {
            Change::Introduce {
                new: claim.password,
                old,
            }
        };
        while self.elapsed_since(claim.since) < SEND_WINDOW {
            let is_acknowledged = match self.backend.send(target, change, SEND_TIMEOUT).await {
                SendOutcome::Accepted => true,
                SendOutcome::Unknown(error) => {
                    self.note(format!("got no answer to the change: {error}"));
                    false
                }
                SendOutcome::Refused(error) => return Ok(Verdict::Refused(error)),
                SendOutcome::Busy(error) => {
                    tracing::info!(%error, "the change was not taken");
                    // The same code serves for a state that will never pass, which describing refuses.
                    if !is_transient(&error)
                        && let Err(lasting) = self.backend.describe_server(target).await
                        && !is_transient(&lasting)
                    {
                        return Ok(Verdict::Refused(lasting));
                    }
                    let awaited = format!("{target} to take the change");
                    if let Err(late) = self.pause_until_next_poll(&awaited).await {
                        return Ok(Verdict::Refused(late.detail(format!("{error:#}"))));
                    }
                    continue;
                }
            };
            // From here on a send may be under way, so even this run must wait out the lease.
            self.own_versions.clear();
            self.has_sent = true;
            self.note(if is_retire {
                format!("told {target} to drop the old password")
            } else {
                format!("sent the password to {target}")
            });
            return self.confirm(view, claim, is_acknowledged).await;
        }
        tracing::info!("too little of the lease is left to send the change");
        Ok(Verdict::NotSent)
    }

    /// Moves `AWSCURRENT` to the claimed version.
    async fn promote(&mut self, claim: &Claim<'_>, fresh: &Secret) -> Result<()> {
        let mut current = Some(claim.version.clone());
        if !self
            .move_label(CURRENT, fresh.current.as_deref(), Some(&claim.version))
            .await?
        {
            // A run that took over may have promoted a copy, or the reply to the move was lost.
            current = self.describe_secret().await?.current;
            while current == fresh.current {
                self.pause("the secret's current version to show", CONSISTENCY_DELAY)
                    .await?;
                current = self.describe_secret().await?.current;
            }
            let text = self
                .read(current.as_deref().unwrap_or_default())
                .await?
                .text;
            if Document::parse(&text)?.password() != Some(claim.password) {
                return Err(Error::failed(
                    "someone else changed the secret during the rotation",
                ));
            }
        }
        self.promoted = current;
        self.note("made it the secret's current version");
        Ok(())
    }

    /// Retires a cache's old password, and releases the label, which is on `version`.
    async fn retire_and_release(
        &mut self,
        view: &View,
        version: &str,
        password: &str,
    ) -> Result<()> {
        if !view.target.is_cache() {
            return self.release(version).await;
        }
        let promoted_at = self.backend.clock();
        while self.elapsed_since(promoted_at) < self.rotation.grace {
            let left = self
                .rotation
                .grace
                .saturating_sub(self.elapsed_since(promoted_at));
            self.pause(
                "clients to pick up the new password",
                left.min(MIN_POLL_DELAY),
            )
            .await?;
        }
        let mut pending = version.to_owned();
        let mut began = None;
        loop {
            let mut view = self.observe().await?;
            if !view.server.is_usable || view.server.is_changing {
                self.await_server(&view).await?;
                continue;
            }
            view.secret.pending = Some(pending);
            let Some((claim, _)) = self.claim(&view, Purpose::Retire, began, password).await?
            else {
                self.note("another run is retiring the old password");
                return Ok(());
            };
            match self.apply(&view, &claim).await? {
                Verdict::Applied(_) => return self.release(&claim.version).await,
                Verdict::Refused(error) => return Err(error),
                Verdict::NotSent => {
                    pending = claim.version;
                    began = Some(claim.id.began);
                }
            }
        }
    }

    /// Takes `AWSPENDING` off `version`. If the label has moved on, it is another run's and stays.
    async fn release(&mut self, version: &str) -> Result<()> {
        if self.move_label(PENDING, Some(version), None).await? {
            self.note("released the secret");
            return Ok(());
        }
        self.pause("the secret's labels to show", CONSISTENCY_DELAY)
            .await
    }

    /// Marks the error as leaving the rotation unfinished, unless this run has sent nothing.
    fn unfinished_if_sent(&self, target: &Target, error: Error) -> Error {
        if self.has_sent {
            unfinished(target, error)
        } else {
            error
        }
    }

    fn random_id(&self) -> String {
        let mut bytes = [0; 12];
        self.backend.random(&mut bytes);
        hex::encode(bytes)
    }
}

/// Marks an error after which the server may have either password.
fn unfinished(target: &Target, error: Error) -> Error {
    error
        .with_effect(Effect::Unknown)
        .detail(format!(
            "The rotation is unfinished. Whichever password {target} has is in the secret, as AWSCURRENT or AWSPENDING."
        ))
        .hint(crate::RUN_AGAIN)
}
