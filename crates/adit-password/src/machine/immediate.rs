//! A change that the server has applied when it replies, as SQL is.
//!
//! A database account can lock after a few wrong passwords, so nothing here polls. A password that
//! may be wrong is tried once, and a refusal is followed by a login that should work, which resets
//! the server's count. The idle one of two users has no such login, so it is sent its password
//! again instead of being asked whether it has it.

use adit_core::{Error, Result};

use super::claim::{Claim, LEASE};
use super::send::{Sent, Verdict};
use super::wait::MIN_POLL_DELAY;
use super::{Machine, View};
use crate::Evidence;
use crate::document::Document;
use crate::lock::Purpose;
use crate::server::{Overlap, Server};
use crate::store::SecretStore;

/// How often a login is tried while the server gives no verdict on it.
const MAX_LOGIN_ATTEMPTS: usize = 3;

impl<W: SecretStore, S: Server> Machine<'_, W, S> {
    /// Sends the change, unless an earlier run did, and confirms it by one login.
    pub(super) async fn apply_immediately(
        &mut self,
        view: &View<S>,
        claim: &Claim<'_>,
    ) -> Result<Verdict> {
        if claim.id.purpose == Purpose::Retire {
            return match self.send(view, claim, None).await {
                Sent::Acknowledged => Ok(Verdict::Applied(self.evidence)),
                Sent::Unanswered => self.let_lapse(claim).await,
                Sent::Not(verdict) => Ok(verdict),
            };
        }
        let is_idle_user = claim.overlap == Overlap::TwoUsers;
        if claim.is_inherited {
            // MySQL would push the old password out if it were sent the new one twice.
            if !is_idle_user && self.accepts_pending(view, claim).await? {
                return Ok(self.found_applied());
            }
            self.find_working_password(view).await?;
        }
        let old = self.working_password.clone();
        match self.send(view, claim, old.as_deref()).await {
            Sent::Acknowledged => Ok(self.confirm_by_login(view, claim, old.as_deref()).await),
            Sent::Unanswered if is_idle_user => self.let_lapse(claim).await,
            Sent::Unanswered => {
                if self.accepts_pending(view, claim).await == Ok(true) {
                    return Ok(self.found_applied());
                }
                self.still_accepts(view, old.as_deref()).await;
                self.let_lapse(claim).await
            }
            // A password history refuses the password that the user has already.
            Sent::Not(Verdict::Refused(_))
                if is_idle_user
                    && claim.is_inherited
                    && self.accepts_pending(view, claim).await == Ok(true) =>
            {
                Ok(self.found_applied())
            }
            Sent::Not(Verdict::Refused(error)) if is_idle_user || old.is_some() => {
                Ok(Verdict::Unapplied(error))
            }
            Sent::Not(verdict) => Ok(verdict),
        }
    }

    fn found_applied(&mut self) -> Verdict {
        self.note("a login shows that the server has the pending password");
        Verdict::Applied(Evidence::Login)
    }

    /// Judges a change that the server has acknowledged.
    async fn confirm_by_login(
        &mut self,
        view: &View<S>,
        claim: &Claim<'_>,
        old: Option<&str>,
    ) -> Verdict {
        let login = self.accepts_pending(view, claim).await;
        let is_refused = login == Ok(false);
        let error = match login {
            Ok(true) => {
                self.note("confirmed by a login");
                return Verdict::Applied(Evidence::Login);
            }
            Ok(false) => Error::failed(format!(
                "the server took the new password of {:?}, and refuses a login with it",
                claim.login.user.unwrap_or_default()
            ))
            .hint("Check that this user may log in from where adit connects."),
            Err(error) => error.context("no login could confirm the change"),
        };
        // Clients are never moved from a login that works to one that may not.
        if claim.overlap == Overlap::TwoUsers || is_refused && self.still_accepts(view, old).await {
            return Verdict::Unapplied(error);
        }
        self.warn(error);
        self.note("confirmed by the server's reply alone");
        Verdict::Applied(Evidence::Status)
    }

    /// Waits until an unanswered statement can no longer be expected to arrive.
    async fn let_lapse(&self, claim: &Claim<'_>) -> Result<Verdict> {
        let awaited = "an unanswered statement to arrive or be lost";
        self.pause_until(awaited, claim.since, LEASE).await?;
        Ok(Verdict::Lapsed)
    }

    /// Finds a password that the secret's user can log in with: the stored one, or else the one
    /// before it, which the server still has if someone overwrote the secret.
    pub(super) async fn find_working_password(&mut self, view: &View<S>) -> Result<()> {
        self.working_password = None;
        let stored = self.real_password(view.document.password());
        if let Some(stored) = stored
            && self.try_password(view, stored).await?
        {
            self.working_password = Some(stored.to_owned());
            return Ok(());
        }
        let Some(version) = &view.secret.previous else {
            return Ok(());
        };
        // In a race the stored password was only out of date, and an older one is sure to be wrong.
        if view.secret.pending.is_none() && self.has_moved_on(view).await? {
            return Err(Error::failed(
                "the secret changed while adit was checking it",
            ));
        }
        let previous = Document::parse(&self.read(version).await?.text).unwrap_or_default();
        let password = self.real_password(previous.password()).filter(|password| {
            Some(*password) != stored
                && previous.username() == view.document.username()
                && previous.host() == view.document.host()
        });
        if let Some(password) = password {
            self.masker.add(password);
            if self.try_password(view, password).await? {
                self.note("logged in with the secret's previous password");
                self.working_password = Some(password.to_owned());
            }
        }
        Ok(())
    }

    /// Returns whether the claim's login works. It is repeated only while there is no verdict.
    async fn accepts_pending(&self, view: &View<S>, claim: &Claim<'_>) -> Result<bool> {
        let attempt = || self.server.log_in(&view.target, &view.server, claim.login);
        for _ in 1..MAX_LOGIN_ATTEMPTS {
            if let Ok(works) = attempt().await {
                return Ok(works);
            }
            self.store.sleep(MIN_POLL_DELAY).await;
        }
        attempt().await
    }

    /// Returns whether the password from before the change still logs in.
    async fn still_accepts(&self, view: &View<S>, old: Option<&str>) -> bool {
        match old {
            Some(old) => self.try_password(view, old).await == Ok(true),
            None => false,
        }
    }
}
