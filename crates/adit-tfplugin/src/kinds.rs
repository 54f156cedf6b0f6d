//! What a provider and its types implement. A type is its own arguments and results.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Block, Diagnostic, Warnings};

/// Terraform starts the provider anew for each phase, so nothing in it lasts from plan to apply.
pub trait Provider: Send + Sync + 'static {
    type Config: Block;

    fn validate(config: &Self::Config) -> Result<(), Diagnostic>;

    /// During a plan, parts of `config` may be unknown.
    fn configure(&self, config: Self::Config) -> Result<(), Diagnostic>;

    /// The user has interrupted the run. Calls in flight should return soon, with their outcome.
    fn stop(&self);

    /// The process is about to exit, also when Terraform was killed.
    fn shutdown(&self) -> impl Future<Output = ()> + Send;
}

/// What each operation is given.
pub struct Call<P> {
    pub provider: Arc<P>,
    pub warnings: Warnings,
}

/// Write-only arguments are filled in for `create` and `redo`, and blanked in every reply.
pub trait Resource<P>: Block {
    const NAME: &str;
    /// Of the state's format. State of an older one is read with null for what it lacks.
    const VERSION: i64 = 1;
    /// Kept in state beside the attributes, where users do not see it. Not a place for secrets.
    type Private: Default + Serialize + DeserializeOwned + Send + Sync;

    /// Any argument may still be unknown.
    fn validate(&self) -> Result<(), Diagnostic>;

    /// Is given the configuration in every plan where all of it is known, also if nothing changes. For
    /// faults that only show beside other resources. A replacement is planned twice.
    fn check_among_others(&self, _provider: &P) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Whether the work is to be done again although no `redo` argument has changed. This is part of
    /// planning, so it must change nothing remote.
    fn is_due(&self, _prior: &Self, _private: &Self::Private) -> impl Future<Output = bool> + Send {
        async { false }
    }

    /// Whether a change of a `replace` argument goes to `redo` instead. `create` is never told that
    /// it replaces something, so a resource that has to know does the replacing itself.
    fn replaces_itself(&self) -> bool {
        false
    }

    fn create(
        &mut self,
        private: &mut Self::Private,
        call: &Call<P>,
    ) -> impl Future<Output = Result<(), CreateError>> + Send;

    /// After an error the prior state is kept, with `private` as it is then, so that the next plan tries again.
    fn redo(
        &mut self,
        prior: &Self,
        private: &mut Self::Private,
        call: &Call<P>,
    ) -> impl Future<Output = Result<(), Diagnostic>> + Send;

    fn refresh(
        &mut self,
        _private: &mut Self::Private,
        _call: &Call<P>,
    ) -> impl Future<Output = Result<Found, Diagnostic>> + Send {
        async { Ok(Found::Present) }
    }

    fn delete(
        &self,
        _private: &Self::Private,
        _call: &Call<P>,
    ) -> impl Future<Output = Result<(), Diagnostic>> + Send {
        async { Ok(()) }
    }
}

pub enum CreateError {
    /// Nothing is recorded.
    NothingDone(Diagnostic),
    /// The resource is recorded as tainted, with null for the results that were not set.
    Tainted(Diagnostic),
}

impl<E: Into<Diagnostic>> From<E> for CreateError {
    fn from(error: E) -> Self {
        Self::NothingDone(error.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Present,
    Gone,
}

pub trait DataSource<P>: Block {
    const NAME: &str;

    fn validate(&self) -> Result<(), Diagnostic>;

    fn read(&mut self, call: &Call<P>) -> impl Future<Output = Result<(), Diagnostic>> + Send;
}

/// Opened in every plan and every apply.
pub trait Ephemeral<P>: Block {
    const NAME: &str;
    /// What stays open. After a failed provisioner or Ctrl-C it is only dropped, and not closed.
    type Open: Send + 'static;

    fn validate(&self) -> Result<(), Diagnostic>;

    /// `None` leaves the results unknown, which only a plan allows.
    fn open(
        &mut self,
        call: &Call<P>,
    ) -> impl Future<Output = Result<Option<Self::Open>, Diagnostic>> + Send;

    fn close(_open: Self::Open) -> impl Future<Output = Result<(), Diagnostic>> + Send {
        async { Ok(()) }
    }
}
