//! Telling the server, while the lease lasts.

use adit_core::{Error, Result};

use super::claim::{Claim, SEND_WINDOW};
use super::{Machine, View};
use crate::Evidence;
use crate::interrupt::{Stake, interruption};
use crate::lock::Purpose;
use crate::server::{Change, Confirmation, Overlap, SendOutcome, Server};
use crate::store::{SecretStore, is_transient};

/// What became of a change.
pub(super) enum Verdict {
    Applied(Evidence),
    /// This run's send was not applied, and never will be. An earlier run's may have been.
    Refused(Error),
    /// The secret's current login still works, so the rotation can be dropped whoever began it.
    Unapplied(Error),
    /// The lease ran short while the server was busy.
    NotSent,
    /// A send got no answer, and its lease has run out since.
    Lapsed,
}

/// How the attempts to send a change ended.
pub(super) enum Sent {
    Acknowledged,
    Unanswered,
    Not(Verdict),
}

impl<W: SecretStore, S: Server> Machine<'_, W, S> {
    /// Sends the change, unless an earlier run did, and confirms it.
    pub(super) async fn apply(&mut self, view: &View<S>, claim: &Claim<'_>) -> Result<Verdict> {
        if claim.is_inherited {
            self.interrupt.set_stake(stake_after_send(view, claim));
        }
        if view.is_sql() {
            return Box::pin(self.apply_immediately(view, claim)).await;
        }
        let target = &view.target;
        let password = claim.login.password;
        if claim.is_inherited {
            // A second ROTATE could evict the token that clients still use.
            let is_token_sent = view
                .server
                .token_modified
                .is_some_and(|modified| modified >= claim.id.began);
            let is_retire = claim.id.purpose == Purpose::Retire;
            if is_token_sent || (!is_retire && self.accepts(view, password).await) {
                self.note(format!("{target} already has the pending password"));
                return self.confirm(view, claim, true).await;
            }
        }
        let old = self.real_password(view.document.password()).filter(|old| {
            *old != password
                && self
                    .server
                    .check_password(target, &view.server, old)
                    .is_ok()
        });
        match self.send(view, claim, old).await {
            Sent::Acknowledged => self.confirm(view, claim, true).await,
            Sent::Unanswered => self.confirm(view, claim, false).await,
            Sent::Not(verdict) => Ok(verdict),
        }
    }

    /// Sends the claim's change, and tries again only while the server is known not to have it.
    pub(super) async fn send(
        &mut self,
        view: &View<S>,
        claim: &Claim<'_>,
        old: Option<&str>,
    ) -> Sent {
        let target = &view.target;
        let is_retire = claim.id.purpose == Purpose::Retire;
        let change = if is_retire {
            Change::Retire {
                keep: claim.login.password,
            }
        } else {
            Change::Introduce {
                new: claim.login,
                old,
                overlap: claim.overlap,
            }
        };
        // Only a new change can be taken back. Any other is finished in spite of an interrupt.
        let can_stop = !claim.is_inherited && !is_retire;
        let (store, interrupt) = (self.store, self.interrupt);
        let is_stopped = || can_stop && interrupt.is_requested();
        let may_send = || !is_stopped() && store.clock().saturating_sub(claim.since) < SEND_WINDOW;
        while may_send() {
            interrupt.set_stake(stake_after_send(view, claim));
            let sent = match self
                .server
                .send(target, &view.server, change, &may_send)
                .await
            {
                SendOutcome::Accepted => Sent::Acknowledged,
                SendOutcome::Unknown(error) => {
                    self.note(format!("got no answer to the change: {error}"));
                    Sent::Unanswered
                }
                SendOutcome::Refused(error) => {
                    interrupt.set_stake(Stake::Lease);
                    return Sent::Not(Verdict::Refused(error));
                }
                SendOutcome::Busy(error) => {
                    interrupt.set_stake(Stake::Lease);
                    match self.await_another_attempt(target, &error).await {
                        Ok(()) => continue,
                        Err(error) => return Sent::Not(Verdict::Refused(error)),
                    }
                }
            };
            // From here on a send may be under way, so even this run must wait out the lease.
            self.own_versions.clear();
            self.has_sent = true;
            self.note(match claim.login.user {
                _ if is_retire => format!("told {target} to drop the old password"),
                Some(user) if claim.overlap == Overlap::TwoUsers => {
                    format!("sent the password to {user:?}, which takes over from {target}")
                }
                _ => format!("sent the password to {target}"),
            });
            if view.server.confirmation == Confirmation::Status {
                // Both passwords work, and a cache can take minutes.
                interrupt.set_stake(Stake::Nothing);
            }
            return sent;
        }
        if is_stopped() {
            return Sent::Not(Verdict::Refused(interruption()));
        }
        tracing::info!("too little of the lease is left to send the change");
        Sent::Not(Verdict::NotSent)
    }

    /// Waits after a server was too busy for a change, and fails if waiting cannot help.
    async fn await_another_attempt(&mut self, target: &S::Target, error: &Error) -> Result<()> {
        tracing::info!(
            "the change was not taken: {}",
            self.masker.mask(error.summary())
        );
        // The same code serves for a state that will never pass, which describing refuses.
        if !is_transient(error)
            && let Err(lasting) = self.server.describe(target).await
            && !is_transient(&lasting)
        {
            return Err(lasting);
        }
        self.pause_until_next_poll(&format!("{target} to take the change"))
            .await
            .map_err(|late| late.detail(format!("{error:#}")))
    }
}

/// Returns what dropping the run would cost once the server may have the claim's password.
fn stake_after_send<S: Server>(view: &View<S>, claim: &Claim<'_>) -> Stake {
    match claim.overlap {
        Overlap::None => Stake::Logins,
        _ if claim.is_inherited && !view.is_sql() => Stake::Nothing,
        _ => Stake::Lease,
    }
}
