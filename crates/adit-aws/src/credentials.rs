//! Keeping credentials, and renewing them before they expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use adit_core::{Backoff, Error, ErrorKind, Result};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_smithy_types::DateTime;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::resolver::{Resolved, Resolver};

/// Credentials are renewed once they have less than this left.
const RENEWAL_MARGIN: Duration = Duration::from_mins(2);
/// Credentials with less than this left are not used, since they could expire on the way to AWS.
const MIN_VALIDITY: Duration = Duration::from_secs(5);
const MIN_RENEWAL_DELAY: Duration = Duration::from_secs(1);
const MAX_RENEWAL_DELAY: Duration = Duration::from_secs(20);

/// The credentials of one [`Aws`](crate::Aws). Clones share them.
///
/// A renewal runs in a task of its own, one at a time. The SDK drops a call's future when an attempt
/// times out, and that must not cancel a renewal that is waiting for its user to log in.
#[derive(Clone, Debug)]
pub(crate) struct CachedCredentials(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    resolver: Resolver,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    credentials: Option<Credentials>,
    /// The renewal that is under way.
    renewal: Option<Renewal>,
    /// Until this time, credentials that still work are not renewed. It spares a source that fails,
    /// or that hands out the same keys until they expire, from being asked on every call.
    next_renewal: Instant,
    backoff: Backoff,
}

/// Yields a renewal's outcome when it has one.
type Renewal = watch::Receiver<Option<Result<Credentials>>>;

impl CachedCredentials {
    /// Creates a cache that starts with `initial`, or empty.
    pub(crate) fn new(resolver: Resolver, initial: Option<Credentials>) -> Self {
        if let Some(credentials) = &initial {
            log_load(credentials, "the parent process");
        }
        let state = Mutex::new(State {
            credentials: initial,
            renewal: None,
            next_renewal: Instant::now(),
            backoff: Backoff::new(MIN_RENEWAL_DELAY, MAX_RENEWAL_DELAY),
        });
        Self(Arc::new(Shared { resolver, state }))
    }

    /// Returns credentials that work now. It waits for a renewal only when the old ones no longer do.
    pub(crate) async fn current(&self) -> Result<Credentials> {
        let mut state = self.0.state.lock().await;
        if let Some(credentials) = state.credentials.clone()
            && is_valid_for(&credentials, MIN_VALIDITY)
        {
            let is_due = !is_valid_for(&credentials, RENEWAL_MARGIN);
            if is_due && Instant::now() >= state.next_renewal {
                self.start_or_join_renewal(&mut state);
            }
            return Ok(credentials);
        }
        let mut renewal = self.start_or_join_renewal(&mut state);
        drop(state);
        let outcome = renewal.wait_for(Option::is_some).await;
        match outcome.as_deref() {
            Ok(Some(outcome)) => outcome.clone(),
            // The task was dropped, which happens when the runtime shuts down.
            _ => Err(Error::new(
                ErrorKind::Interrupted,
                "the search for AWS credentials was interrupted",
            )),
        }
    }

    /// Drops the credentials, so that the next call waits for new ones.
    pub(crate) async fn forget(&self) {
        tracing::debug!("AWS refused the credentials, so they will be loaded again");
        self.0.state.lock().await.credentials = None;
    }

    /// Returns what finds the credentials.
    pub(crate) fn resolver(&self) -> &Resolver {
        &self.0.resolver
    }

    fn start_or_join_renewal(&self, state: &mut State) -> Renewal {
        if let Some(renewal) = &state.renewal {
            return renewal.clone();
        }
        let (sender, renewal) = watch::channel(None);
        let shared = Arc::clone(&self.0);
        tokio::spawn(async move {
            let outcome = Box::pin(shared.renew()).await;
            sender.send_replace(Some(outcome));
        });
        state.renewal.insert(renewal).clone()
    }
}

impl ProvideCredentials for CachedCredentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.current()
                .await
                .map_err(CredentialsError::provider_error)
        })
    }
}

impl Shared {
    /// Looks for credentials and stores them. After a failure the old ones stay.
    async fn renew(&self) -> Result<Credentials> {
        tracing::debug!("looking for credentials");
        let outcome = self.resolver.resolve().await;
        let mut state = self.state.lock().await;
        state.renewal = None;
        let delay = state.backoff.next_delay();
        state.next_renewal = Instant::now() + delay;
        let Resolved {
            credentials,
            source,
        } = outcome.inspect_err(|error| tracing::info!("got no new credentials: {error}"))?;
        log_load(&credentials, &source);
        if is_valid_for(&credentials, RENEWAL_MARGIN) {
            state.backoff = Backoff::new(MIN_RENEWAL_DELAY, MAX_RENEWAL_DELAY);
        }
        state.credentials = Some(credentials.clone());
        Ok(credentials)
    }
}

fn is_valid_for(credentials: &Credentials, time: Duration) -> bool {
    let until = SystemTime::now() + time;
    credentials.expiry().is_none_or(|expiry| expiry > until)
}

fn log_load(credentials: &Credentials, source: &str) {
    let expires = match credentials.expiry() {
        Some(expiry) => DateTime::from(expiry).to_string(),
        None => "unknown".to_owned(),
    };
    tracing::debug!(%expires, source, "loaded credentials");
}
