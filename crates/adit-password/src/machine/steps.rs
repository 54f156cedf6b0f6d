//! The steps that change something.

use std::time::{Duration, SystemTime};

use adit_core::{Effect, Error, Result};

use super::confirm::Verdict;
use super::{Machine, Next, View};
use crate::backend::{Backend, CURRENT, Change, PENDING, Secret, Sent};
use crate::document::Document;
use crate::lock::{LockId, Purpose};
use crate::{Outcome, Target};

/// Only sending needs the lease, so it can be short.
pub(super) const LEASE: Duration = Duration::from_mins(2);
const LAST_SEND: Duration = Duration::from_mins(1);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// Each one stages a version, and a secret has room for about a hundred a day.
const MOST_LOST_CLAIMS: usize = 10;
const SECOND: Duration = Duration::from_secs(1);
pub(super) const POLL: Duration = Duration::from_secs(2);

/// `AWSPENDING`, held by this run.
pub(super) struct Held<'p> {
    pub id: LockId,
    pub version: String,
    pub password: &'p str,
    /// No later than the start of the lease, by the local clock.
    pub since: Duration,
    /// By AWS's clock: what is dated from here on is the result of this run's send.
    pub sends_from: SystemTime,
    /// Whether an earlier run may have sent this password.
    pub is_inherited: bool,
}

impl<B: Backend> Machine<'_, B> {
    /// The run's own change.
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
            let first = serde_json::json!({"username": view.server.user})
                .to_string()
                .replace(r#""username":null"#, "");
            self.backend
                .put(&format!("adit-first-{}", self.random()), &first.into())
                .await?;
            self.note("gave the empty secret a first version, without a password");
            self.pause("the secret's first version", SECOND).await?;
            return Ok(Next::Again);
        }
        let Some((held, fresh)) = self.claim(view, purpose, None, password).await? else {
            return Ok(Next::Again);
        };
        if fresh.current != view.secret.current {
            // Another run finished in between, so the decision is out of date.
            self.release(&held.version).await?;
            return Ok(Next::Again);
        }
        self.carry_out(view, &held, &fresh, true).await
    }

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
            return self
                .wind_up(view, &pending, password)
                .await
                .map(|()| Next::Again);
        }
        if !self.own_versions.contains(&pending) && view.secret.now < version.created + lock.lease {
            self.pause(
                "another run's rotation to finish, or its two-minute lease to run out",
                POLL,
            )
            .await?;
            return Ok(Next::Again);
        }
        if !view.server.is_usable || view.server.is_changing {
            return self.await_server(view).await;
        }
        let Some((held, fresh)) = self
            .claim(view, lock.purpose, Some(lock.began), password)
            .await?
        else {
            return Ok(Next::Again);
        };
        self.note("took over an unfinished rotation");
        self.carry_out(view, &held, &fresh, false).await
    }

    async fn await_server(&mut self, view: &View) -> Result<Next> {
        let state = if view.server.is_changing {
            "changing its password"
        } else {
            &view.server.status
        };
        self.pause(&format!("{}, which is {state}", view.target), POLL)
            .await
            .map(|()| Next::Again)
    }

    /// Stages the password, and swaps the label from where `view` saw it. Also returns a look at the
    /// secret that is no older than the swap. `None` if another run was quicker.
    async fn claim<'p>(
        &mut self,
        view: &View,
        purpose: Purpose,
        began: Option<SystemTime>,
        password: &'p str,
    ) -> Result<Option<(Held<'p>, Secret)>> {
        let (since, sends_from) = (self.backend.clock(), view.secret.now + SECOND);
        let id = LockId {
            purpose,
            began: began.unwrap_or(sends_from),
            lease: LEASE,
            random: self.random(),
        };
        let version = id.to_string();
        self.backend
            .put(&version, &view.document.with_password(password))
            .await?;
        self.own_versions.push(version.clone());
        let mut is_swapped = self
            .backend
            .move_label(PENDING, view.secret.pending.as_deref(), Some(&version))
            .await?;
        loop {
            // This also brings AWS's clock past `sends_from`.
            self.pause("the claim on the secret to show", SECOND)
                .await?;
            let fresh = self.backend.describe_secret().await?;
            if fresh.pending.as_ref() == Some(&version) {
                self.note(format!("stored the password as pending version {version}"));
                return Ok(Some((
                    Held {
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
            is_swapped &= self.backend.clock().saturating_sub(since) < LAST_SEND;
            if !is_swapped {
                self.lost_claims += 1;
                if self.lost_claims > MOST_LOST_CLAIMS {
                    return Err(Error::failed(format!("AWS keeps refusing to move the secret's label {PENDING}"))
                        .hint("Check that nothing else keeps writing to the secret. ADIT_LOG=info shows AWS's answers."));
                }
                return Ok(None);
            }
        }
    }

    /// From the claim to the release.
    async fn carry_out(
        &mut self,
        view: &View,
        held: &Held<'_>,
        fresh: &Secret,
        is_own: bool,
    ) -> Result<Next> {
        let verdict = self
            .apply(view, held)
            .await
            .map_err(|error| unfinished(&view.target, error))?;
        let may_unlock = !held.is_inherited && held.id.purpose != Purpose::Retire;
        match verdict {
            Verdict::Applied(evidence) => self.evidence = evidence,
            Verdict::NotSent if may_unlock => {
                return self.release(&held.version).await.map(|()| Next::Again);
            }
            Verdict::NotSent => return Ok(Next::Again),
            Verdict::Refused(error)
                if may_unlock || self.is_provably_unapplied(view, held).await =>
            {
                self.release(&held.version).await?;
                if is_own {
                    return Err(error
                        .detail("The old password still holds, on the server and in the secret."));
                }
                self.reporter
                    .warn(&error.context("dropped an abandoned rotation"));
                return Ok(Next::Again);
            }
            Verdict::Refused(error) => {
                let unlock = self.how_to_unlock(&held.version);
                return Err(unfinished(&view.target, error).hint(format!(
                    "If the server is sure not to have the pending password: {unlock}"
                )));
            }
        }
        let finishing = async {
            match held.id.purpose {
                Purpose::Retire => return self.release(&held.version).await,
                Purpose::Change => self.promote(held, fresh).await?,
                Purpose::Force => {}
            }
            self.wind_up(view, &held.version, held.password).await
        };
        Box::pin(finishing)
            .await
            .map_err(|error| unfinished(&view.target, error))?;
        self.outcome = match held.id.purpose {
            _ if !is_own => Outcome::Finished,
            Purpose::Force => Outcome::Resent,
            _ => Outcome::Rotated,
        };
        // The next reader, here or elsewhere, must not see the secret as it was before.
        while self.backend.describe_secret().await?.pending.as_ref() == Some(&held.version) {
            self.pause("the release of the secret to show", SECOND)
                .await?;
        }
        self.promoted.take_if(|_| !is_own);
        Ok(if is_own { Next::Stop } else { Next::Again })
    }

    /// Sends, unless that was done already, and confirms.
    async fn apply(&mut self, view: &View, held: &Held<'_>) -> Result<Verdict> {
        let target = &view.target;
        let is_retire = held.id.purpose == Purpose::Retire;
        if held.is_inherited {
            // A second ROTATE could evict the token that clients still use.
            let is_token_sent = matches!(target, Target::CacheGroup(_))
                && view
                    .server
                    .token_modified
                    .is_some_and(|modified| modified >= held.id.began);
            if is_token_sent || (!is_retire && self.accepts(view, held.password).await) {
                self.note(format!("{target} already has the pending password"));
                return self.confirm(view, held, true).await;
            }
        }
        let old = self.real(view.document.password()).filter(|old| {
            *old != held.password && crate::rules::check(target, &view.server.engine, old).is_ok()
        });
        let change = if is_retire {
            Change::Retire {
                keep: held.password,
            }
        } else {
            Change::Introduce {
                new: held.password,
                old,
            }
        };
        while self.backend.clock().saturating_sub(held.since) < LAST_SEND {
            let is_acknowledged = match self.backend.send(target, change, SEND_TIMEOUT).await {
                Sent::Accepted => true,
                Sent::Unknown(error) => {
                    self.note(format!("got no answer to the change: {error}"));
                    false
                }
                Sent::Refused(error) => return Ok(Verdict::Refused(error)),
                Sent::Busy(error) => {
                    // The same code serves for a state that will never pass, which describing refuses.
                    if let Err(lasting) = self.backend.describe_server(target).await {
                        return Ok(Verdict::Refused(lasting));
                    }
                    if let Err(late) = self
                        .pause(&format!("{target} to take the change"), POLL)
                        .await
                    {
                        return Ok(Verdict::Refused(late.detail(format!("{error:#}"))));
                    }
                    continue;
                }
            };
            // From here on a send may be under way, so even this run must wait out the lease.
            self.own_versions.clear();
            self.note(if is_retire {
                format!("told {target} to drop the old password")
            } else {
                format!("sent the password to {target}")
            });
            return self.confirm(view, held, is_acknowledged).await;
        }
        Ok(Verdict::NotSent)
    }

    async fn promote(&mut self, held: &Held<'_>, fresh: &Secret) -> Result<()> {
        let mut current = Some(held.version.clone());
        if !self
            .backend
            .move_label(CURRENT, fresh.current.as_deref(), Some(&held.version))
            .await?
        {
            // A run that took over may have promoted a copy, or the reply to the move was lost.
            while {
                current = self.backend.describe_secret().await?.current;
                current == fresh.current
            } {
                self.pause("the secret's current version to show", SECOND)
                    .await?;
            }
            let text = self
                .read(current.as_deref().unwrap_or_default())
                .await?
                .text;
            if Document::parse(&text)?.password() != Some(held.password) {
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
    async fn wind_up(&mut self, view: &View, version: &str, password: &str) -> Result<()> {
        if !view.target.is_cache() {
            return self.release(version).await;
        }
        let until = self.backend.clock() + self.rotation.grace;
        while let Some(left) = until
            .checked_sub(self.backend.clock())
            .filter(|left| !left.is_zero())
        {
            self.pause("clients to pick up the new password", left.min(POLL))
                .await?;
        }
        let (mut pending, mut began) = (version.to_owned(), None);
        loop {
            let mut view = self.look().await?;
            if !view.server.is_usable || view.server.is_changing {
                self.await_server(&view).await?;
                continue;
            }
            view.secret.pending = Some(pending);
            let Some((held, _)) = self.claim(&view, Purpose::Retire, began, password).await? else {
                self.note("another run is retiring the old password");
                return Ok(());
            };
            match self.apply(&view, &held).await? {
                Verdict::Applied(_) => return self.release(&held.version).await,
                Verdict::Refused(error) => return Err(error),
                Verdict::NotSent => (pending, began) = (held.version, Some(held.id.began)),
            }
        }
    }

    /// If the label has moved on, it is no longer this run's to remove.
    async fn release(&mut self, version: &str) -> Result<()> {
        if self
            .backend
            .move_label(PENDING, Some(version), None)
            .await?
        {
            self.note("released the secret");
            return Ok(());
        }
        self.pause("the secret's labels to show", SECOND).await
    }

    fn random(&self) -> String {
        let mut bytes = [0; 12];
        self.backend.random(&mut bytes);
        hex::encode(bytes)
    }
}

fn unfinished(target: &Target, error: Error) -> Error {
    error
        .with_effect(Effect::Unknown)
        .detail(format!(
            "The rotation is unfinished. Whichever password {target} has is in the secret, as AWSCURRENT or AWSPENDING."
        ))
        .hint(crate::RUN_AGAIN)
}
