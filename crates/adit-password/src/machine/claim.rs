//! The lock and the journal: claiming the secret, promoting a version and releasing it.

use std::time::{Duration, SystemTime};

use adit_core::{Error, Result};

use super::{Machine, View};
use crate::document::{Document, Known, Rewritten};
use crate::interrupt::Stake;
use crate::lock::{LockId, Purpose};
use crate::login::Protocol;
use crate::server::{Login, Overlap, Server};
use crate::store::{CURRENT, PENDING, STAGED, Secret, SecretStore};

/// How long a claim keeps other runs out. Only sending needs it, so it can be short.
pub(super) const LEASE: Duration = Duration::from_mins(2);
/// The first part of a lease, in which a send may start and still arrive in good time.
pub(super) const SEND_WINDOW: Duration = Duration::from_mins(1);
/// How often a run may lose the race for the secret. Each attempt stages a version, and a secret
/// has room for about a hundred a day.
const MAX_LOST_CLAIMS: usize = 10;
/// The resolution of the date in AWS's replies.
const AWS_CLOCK_TICK: Duration = Duration::from_secs(1);
/// The time that Secrets Manager is given to show a write to its readers.
pub(crate) const CONSISTENCY_DELAY: Duration = Duration::from_secs(1);

/// This run's hold on `AWSPENDING`.
pub(super) struct Claim<'p> {
    pub id: LockId,
    pub version: String,
    pub login: Login<'p>,
    pub overlap: Overlap,
    /// A time by the local clock that is no later than the start of the lease.
    pub since: Duration,
    /// The time by AWS's clock from which an event or a change is the result of this run's send.
    pub sends_from: SystemTime,
    /// Whether an earlier run may have sent this password.
    pub is_inherited: bool,
}

/// What a claim is made for.
#[derive(Clone, Copy)]
pub(super) struct Work<'p> {
    pub purpose: Purpose,
    pub login: Login<'p>,
    pub overlap: Overlap,
    /// When an earlier run began it, if one did.
    pub began: Option<SystemTime>,
}

impl<W: SecretStore, S: Server> Machine<'_, W, S> {
    /// Stages the password, and moves `AWSPENDING` to it from where `view` saw the label.
    ///
    /// Returns the claim with a description of the secret that is no older than the move, or `None`
    /// if another run was quicker.
    pub(super) async fn claim<'p>(
        &mut self,
        view: &View<S>,
        work: Work<'p>,
    ) -> Result<Option<(Claim<'p>, Secret)>> {
        let since = self.store.clock();
        let sends_from = view.secret.now + AWS_CLOCK_TICK;
        let id = LockId {
            sql_overlap: view.is_sql().then_some(work.overlap),
            purpose: work.purpose,
            began: work.began.unwrap_or(sends_from),
            lease: LEASE,
            random: self.random_id(),
        };
        let version = id.to_string();
        let text = self.rewrite(view, work.login).text;
        self.interrupt.set_stake(Stake::Lease);
        self.retry(|| self.store.put(&version, &text)).await?;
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
                        login: work.login,
                        overlap: work.overlap,
                        since,
                        sends_from,
                        is_inherited: work.began.is_some(),
                    },
                    fresh,
                )));
            }
            // After a swap that worked, this read was stale, or another run has taken over since.
            if !is_swapped || self.elapsed_since(since) >= SEND_WINDOW {
                tracing::info!(version, "another run has the secret");
                self.unstage(&version).await;
                self.interrupt.set_stake(Stake::Nothing);
                self.lost_claims += 1;
                if self.lost_claims > MAX_LOST_CLAIMS {
                    return Err(Error::failed(format!("AWS keeps refusing to move the secret's label {PENDING}"))
                        .hint("Check that nothing else keeps writing to the secret. ADIT_LOG=info shows AWS's answers."));
                }
                return Ok(None);
            }
        }
    }

    /// Returns the current version's value with another login.
    pub(super) fn rewrite(&self, view: &View<S>, login: Login<'_>) -> Rewritten {
        let known = Known {
            user: view.server.user.as_deref(),
            host: view.server.address.as_ref().map(|(host, _)| host.as_str()),
            protocol: Protocol::of(&view.server.engine),
            placeholder: &self.rotation.placeholder,
        };
        view.document.with_login(login, known)
    }

    /// Moves `AWSCURRENT` to the claimed version.
    pub(super) async fn promote(&mut self, claim: &Claim<'_>, fresh: &Secret) -> Result<()> {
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
            if Document::parse(&text)?.password() != Some(claim.login.password) {
                return Err(Error::failed(
                    "someone else changed the secret during the rotation",
                ));
            }
        }
        self.promoted = current.map(|version| (version, claim.login.user.map(str::to_owned)));
        self.note("made it the secret's current version");
        Ok(())
    }

    /// Takes `AWSPENDING` off `version`. If the label has moved on, it is another run's and stays.
    pub(super) async fn release(&mut self, version: &str) -> Result<()> {
        let is_released = self.move_label(PENDING, Some(version), None).await?;
        self.unstage(version).await;
        if is_released {
            self.note("released the secret");
            return Ok(());
        }
        self.pause("the secret's labels to show", CONSISTENCY_DELAY)
            .await
    }

    /// Takes the private label off a version, so that a password which never became current is left
    /// with no label, and AWS can delete it. That is only tidying, so a failure is not reported.
    async fn unstage(&self, version: &str) {
        if let Err(error) = self.store.move_label(STAGED, Some(version), None).await {
            tracing::info!(%error, "the label {STAGED} stays");
        }
    }

    /// Waits until reads show `version` released, so that the next reader, here or elsewhere, does
    /// not see the secret as it was before.
    pub(super) async fn await_release(&self, version: &str) -> Result<()> {
        while self.describe_secret().await?.pending.as_deref() == Some(version) {
            self.pause("the release of the secret to show", CONSISTENCY_DELAY)
                .await?;
        }
        Ok(())
    }

    /// Returns the part of a version's id that makes it unique.
    pub(super) fn random_id(&self) -> String {
        let mut bytes = [0; 12];
        self.store.random(&mut bytes);
        hex::encode(bytes)
    }
}
