//! Whether a server behind AWS's API has the password. Accepted is not applied: RDS may reject it
//! later.
//!
//! No transient status is ever waited for, since a poll can miss one.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result};

use super::claim::{Claim, LEASE};
use super::send::Verdict;
use super::wait::{MIN_POLL_DELAY, poll_delays};
use super::{Machine, View};
use crate::Evidence;
use crate::lock::Purpose;
use crate::server::{Confirmation, Reset, Server};
use crate::store::{SecretStore, is_transient};

/// How long the server must look settled, since a read just after the change can be stale.
const MIN_SETTLED_TIME: Duration = Duration::from_secs(10);

/// The end of the timeout that is kept for promoting and releasing, if RDS's events cannot be read.
const MAX_TIME_TO_FINISH: Duration = Duration::from_secs(30);

/// What the polls have shown so far.
struct Observed {
    /// Whether AWS is known to have received the change.
    is_acknowledged: bool,
    /// Since when every poll has found the server usable, with no change pending.
    settled_since: Option<Duration>,
    /// Whether RDS's events are still worth asking for.
    has_events: bool,
}

/// The result of one poll.
enum Poll {
    Decided(Verdict),
    /// AWS is still applying the password.
    Changing,
    /// Nothing is pending, and nothing proves the change yet.
    Unconfirmed,
}

impl<W: SecretStore, S: Server> Machine<'_, W, S> {
    /// Polls until there is evidence for or against the change, or the timeout passes.
    pub(super) async fn confirm(
        &mut self,
        view: &View<S>,
        claim: &Claim<'_>,
        is_acknowledged: bool,
    ) -> Result<Verdict> {
        let target = &view.target;
        let mut observed = Observed {
            is_acknowledged,
            settled_since: None,
            has_events: view.server.confirmation == Confirmation::Event,
        };
        let mut delays = poll_delays();
        let verdict = loop {
            let awaited = match self.poll(view, claim, &mut observed).await {
                Ok(Poll::Decided(verdict)) => break verdict,
                Ok(Poll::Changing) => format!("{target} to apply the pending password"),
                Ok(Poll::Unconfirmed) => format!("{target} to confirm the change"),
                // The whole poll is repeated, because its login can confirm the change without AWS.
                Err(error) if is_transient(&error) => {
                    self.pause_after(&error, delays.next_delay()).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let mut delay = delays.next_delay();
            // The poll that can find the server settled for long enough should not come late.
            if let Some(since) = observed.settled_since
                && let Some(left) = MIN_SETTLED_TIME.checked_sub(self.elapsed_since(since))
            {
                delay = delay.min(left.max(MIN_POLL_DELAY));
            }
            self.pause(&awaited, delay).await?;
        };
        match verdict {
            Verdict::Applied(Evidence::Login) => self.note("confirmed by a login"),
            Verdict::Applied(Evidence::Event) => self.note("confirmed by RDS's event"),
            Verdict::Applied(_) => self.note(
                "confirmed by the status alone: the change was accepted, and is no longer pending",
            ),
            _ => tracing::info!("{target} did not take the password"),
        }
        Ok(verdict)
    }

    /// Tries a login, describes the server and reads its events, stopping at the first proof.
    async fn poll(
        &self,
        view: &View<S>,
        claim: &Claim<'_>,
        observed: &mut Observed,
    ) -> Result<Poll> {
        let target = &view.target;
        let applied = |evidence| Ok(Poll::Decided(Verdict::Applied(evidence)));
        let login = self.log_in(view, claim.login.password).await;
        // A login proves nothing of the old password's retirement, or of a resend that changes nothing.
        let login_decides = match claim.id.purpose {
            Purpose::Change => true,
            Purpose::Force => self.stored_works == Some(false),
            Purpose::Retire => false,
        };
        let is_proved = login == Some(true) && login_decides;
        if is_proved && view.server.confirmation != Confirmation::Status {
            return applied(Evidence::Login);
        }

        // Taken first, so that a time in which the server could not be seen does not count as settled.
        let settled_since = observed.settled_since.take();
        let server = self.server.describe(target).await?;
        // A login tries one node of a cache, and the others may still be changing.
        if is_proved && !server.is_changing {
            return applied(Evidence::Login);
        }
        let is_token_new = server
            .token_modified
            .is_some_and(|modified| modified >= claim.sends_from);
        observed.is_acknowledged |= server.is_changing || is_token_new;
        if server.is_usable && !server.is_changing {
            observed.settled_since = settled_since.or(Some(self.store.clock()));
        }
        let is_settled = observed
            .settled_since
            .is_some_and(|since| self.elapsed_since(since) >= MIN_SETTLED_TIME);

        let resets = self.read_resets(target, claim, observed).await?;
        tracing::debug!(
            login,
            status = server.status,
            is_changing = server.is_changing,
            is_settled,
            resets = resets.len(),
            "polled {target}"
        );
        if let Some(Reset::Failed(why)) = resets.iter().find(|reset| **reset != Reset::Done) {
            let error = Error::failed(format!("{target} rejected the password")).detail(why);
            return Ok(Poll::Decided(Verdict::Refused(error)));
        }
        if server.is_changing {
            return Ok(Poll::Changing);
        }

        let has_event = !resets.is_empty();
        if has_event || (observed.is_acknowledged && is_settled) {
            if login == Some(true) {
                return applied(Evidence::Login);
            }
            if login.is_none() && !self.last_login_is_refused(view, claim).await {
                return applied(if has_event {
                    Evidence::Event
                } else {
                    Evidence::Status
                });
            }
        }
        if is_settled && self.elapsed_since(claim.since) > LEASE {
            let error = Error::failed(format!("nothing shows that {target} took the password"));
            if self.is_provably_unapplied(view, claim).await {
                return Ok(Poll::Decided(Verdict::Unapplied(error)));
            }
            return Err(error);
        }
        Ok(Poll::Unconfirmed)
    }

    /// Returns the resets that RDS has logged since the send.
    ///
    /// Events that cannot be read could hide a rejection, so a failure that may pass is an error
    /// until just enough time is left to finish. Then, and for any other failure, the rotation
    /// warns and does without them.
    async fn read_resets(
        &self,
        target: &S::Target,
        claim: &Claim<'_>,
        observed: &mut Observed,
    ) -> Result<Vec<Reset>> {
        if !observed.has_events {
            return Ok(Vec::new());
        }
        let reserve = MAX_TIME_TO_FINISH.min(self.rotation.timeout / 4);
        match self.server.resets(target, claim.sends_from).await {
            Ok(resets) => Ok(resets),
            Err(error) if is_transient(&error) && self.time_left() > reserve => Err(error),
            Err(error) => {
                observed.has_events = error.kind() != ErrorKind::Denied;
                self.reporter
                    .warn(&error.context("a late rejection of the password could go unnoticed"));
                Ok(Vec::new())
            }
        }
    }

    /// Tries one more login before weaker evidence is taken, and returns whether it was refused. If
    /// it tells nothing either, the user is told why.
    async fn last_login_is_refused(&self, view: &View<S>, claim: &Claim<'_>) -> bool {
        if !self.server.can_log_in() {
            return false;
        }
        match self.try_password(view, claim.login.password).await {
            Ok(works) => !works,
            Err(error) => {
                self.reporter.warn(
                    &self
                        .masker
                        .mask_error(error.context("no login could confirm the change")),
                );
                false
            }
        }
    }

    /// Returns whether a login proves that the server has the password.
    pub(super) async fn accepts(&self, view: &View<S>, password: &str) -> bool {
        self.log_in(view, password).await == Some(true)
    }

    /// Returns whether the old password works, the new one does not, and nothing is pending.
    pub(super) async fn is_provably_unapplied(&self, view: &View<S>, claim: &Claim<'_>) -> bool {
        let Some(old) = self.real_password(view.document.password()) else {
            return false;
        };
        if !self.server.can_log_in() {
            return false;
        }
        let server = self.retry(|| self.server.describe(&view.target)).await;
        server.is_ok_and(|server| !server.is_changing)
            && self.log_in(view, claim.login.password).await == Some(false)
            && self.accepts(view, old).await
    }

    /// Returns whether the server accepts the password, or `None` where a login tells nothing:
    /// there is no way to try, the attempt failed, or a cache takes any password.
    async fn log_in(&self, view: &View<S>, password: &str) -> Option<bool> {
        if !self.server.can_log_in() {
            return None;
        }
        let works = self.try_password(view, password).await.ok()?;
        if works && view.server.confirmation == Confirmation::Status {
            let wrong = self.try_password(view, "adit-expects-a-refusal");
            let takes_any_password = wrong.await.ok()?;
            if takes_any_password {
                return None;
            }
        }
        Some(works)
    }
}
