//! Whether the server has the password. Accepted is not applied: RDS may reject it later.
//!
//! No transient status is ever waited for, since a poll can miss one.

use std::time::Duration;

use adit_core::{Error, ErrorKind, Result};

use super::steps::{Held, LEASE, POLL};
use super::{Machine, View};
use crate::Evidence;
use crate::backend::{Backend, Reset};
use crate::lock::Purpose;

/// For this long the server must look settled, since a read just after the change can be stale.
const QUIET: Duration = Duration::from_secs(10);

pub(super) enum Verdict {
    Applied(Evidence),
    /// This run's send was not applied, and never will be.
    Refused(Error),
    /// The lease ran short while the server was busy.
    NotSent,
}

impl<B: Backend> Machine<'_, B> {
    pub(super) async fn confirm(
        &mut self,
        view: &View,
        held: &Held<'_>,
        mut is_acknowledged: bool,
    ) -> Result<Verdict> {
        let (target, start) = (&view.target, self.backend.clock());
        let (mut settled_since, mut has_events) = (None, !target.is_cache());
        let evidence = loop {
            // A login proves nothing of the old password's retirement, or of a resend that changes nothing.
            let login = self.log_in(view, held.password).await;
            let login_decides = held.id.purpose == Purpose::Change
                || self.stored_works == Some(false) && held.id.purpose == Purpose::Force;
            let is_proved = login == Some(true) && login_decides;
            if is_proved && !target.is_cache() {
                break Evidence::Login;
            }
            // A login tries one node of a cache, and the others may still be changing.
            let server = self.backend.describe_server(target).await?;
            if is_proved && !server.is_changing {
                break Evidence::Login;
            }
            let now = self.backend.clock();
            is_acknowledged |= server.is_changing
                || server
                    .token_modified
                    .is_some_and(|modified| modified >= held.sends_from);
            settled_since =
                (server.is_usable && !server.is_changing).then(|| settled_since.unwrap_or(now));
            let is_quiet = settled_since.is_some_and(|since| now.saturating_sub(since) >= QUIET);

            let resets = if has_events {
                self.backend.resets(target, held.sends_from).await
            } else {
                Ok(Vec::new())
            };
            let resets = resets.unwrap_or_else(|error| {
                has_events = error.kind() != ErrorKind::Denied;
                self.reporter
                    .warn(&error.context("a late rejection of the password could go unnoticed"));
                Vec::new()
            });
            if let Some(Reset::Failed(why)) = resets.iter().find(|reset| **reset != Reset::Done) {
                return Ok(Verdict::Refused(
                    Error::failed(format!("{target} rejected the password")).detail(why),
                ));
            }
            let has_event = !resets.is_empty() && !server.is_changing;
            match login {
                Some(true) if has_event || is_acknowledged && is_quiet => break Evidence::Login,
                None if (has_event || is_acknowledged && is_quiet)
                    && !self.last_login_is_refused(view, held).await =>
                {
                    break if has_event {
                        Evidence::Event
                    } else {
                        Evidence::Status
                    };
                }
                _ if is_quiet && now.saturating_sub(held.since) > LEASE => {
                    let error =
                        Error::failed(format!("nothing shows that {target} took the password"));
                    return if self.is_provably_unapplied(view, held).await {
                        Ok(Verdict::Refused(error))
                    } else {
                        Err(error)
                    };
                }
                _ => {}
            }
            let awaited = if server.is_changing {
                format!("{target} to apply the pending password")
            } else {
                format!("{target} to confirm the change")
            };
            self.pause(
                &awaited,
                (now.saturating_sub(start) / 4).clamp(POLL / 4, POLL * 2),
            )
            .await?;
        };
        self.note(match evidence {
            Evidence::Login => "confirmed by a login",
            Evidence::Event => "confirmed by RDS's event",
            _ => "confirmed by the status alone: the change was accepted, and is no longer pending",
        });
        Ok(Verdict::Applied(evidence))
    }

    /// One more try before weaker evidence is taken, which also says why logins have told nothing.
    async fn last_login_is_refused(&self, view: &View, held: &Held<'_>) -> bool {
        if !self.backend.can_log_in() {
            return false;
        }
        match self.backend.log_in(&view.server, held.password).await {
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

    pub(super) async fn accepts(&self, view: &View, password: &str) -> bool {
        self.log_in(view, password).await == Some(true)
    }

    /// The old password works, the new one does not, and nothing is pending.
    pub(super) async fn is_provably_unapplied(&self, view: &View, held: &Held<'_>) -> bool {
        let Some(old) = self.real(view.document.password()) else {
            return false;
        };
        self.backend
            .describe_server(&view.target)
            .await
            .is_ok_and(|server| !server.is_changing)
            && self.log_in(view, held.password).await == Some(false)
            && self.accepts(view, old).await
    }

    /// `None` where a login tells nothing: there is no way to try, or a cache takes any password.
    async fn log_in(&self, view: &View, password: &str) -> Option<bool> {
        if !self.backend.can_log_in() {
            return None;
        }
        let works = self.backend.log_in(&view.server, password).await.ok()?;
        let is_open = works
            && view.target.is_cache()
            && self
                .backend
                .log_in(&view.server, "adit-expects-a-refusal")
                .await
                .ok()?;
        (!is_open).then_some(works)
    }
}
