//! What a provider and its types implement. A type is its own arguments and results.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Block, Diagnostic, Warnings};

/// The state that a provider's types share. Terraform starts the provider anew for each phase, so
/// nothing in it lasts from plan to apply.
pub trait Provider: Send + Sync + 'static {
    /// The arguments of the `provider` block.
    type Config: Block;

    /// Checks the `provider` block, of which any part may be unknown.
    fn validate(config: &Self::Config) -> Result<(), Diagnostic>;

    /// Takes the `provider` block. During a plan, parts of it may be unknown.
    fn configure(&self, config: Self::Config) -> Result<(), Diagnostic>;

    /// Says that the user has interrupted the run. Calls in flight should return soon, with their
    /// outcome.
    fn stop(&self);

    /// Cleans up before the process exits. It is also called when Terraform was killed.
    fn shutdown(&self) -> impl Future<Output = ()> + Send;
}

/// What each operation is given.
pub struct Call<P> {
    /// The provider that the type belongs to.
    pub provider: Arc<P>,
    /// The warnings that the operation's reply will carry.
    pub warnings: Warnings,
}

/// A managed resource. Its write-only arguments are filled in for `create` and `redo`, and blanked
/// in every reply.
pub trait Resource<P>: Block {
    /// The type's name in a configuration.
    const NAME: &str;
    /// The version of the state's format. Older state is read with null for what it lacks.
    const VERSION: i64 = 1;
    /// Data that is kept in state beside the attributes, where users do not see it. It is no place
    /// for secrets.
    type Private: Default + Serialize + DeserializeOwned + Send + Sync;

    /// Checks the arguments, of which any may still be unknown.
    fn validate(&self) -> Result<(), Diagnostic>;

    /// Checks for faults that only show beside other resources.
    ///
    /// It is called in every plan where all of the configuration is known, also if nothing changes.
    /// A replacement is planned twice.
    fn check_among_others(&self, _provider: &P) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Returns whether the work is to be done again although no `redo` argument has changed. This
    /// is part of planning, so it must change nothing remote.
    fn is_due(&self, _prior: &Self, _private: &Self::Private) -> impl Future<Output = bool> + Send {
        async { false }
    }

    /// Returns whether a change of a `replace` argument goes to `redo` instead. `create` is never
    /// told that it replaces something, so a resource that has to know does the replacing itself.
    fn replaces_itself(&self) -> bool {
        false
    }

    /// Does the resource's work for the first time, and sets its results.
    fn create(
        &mut self,
        private: &mut Self::Private,
        call: &Call<P>,
    ) -> impl Future<Output = Result<(), CreateError>> + Send;

    /// Does the work again, in place. After an error the prior state is kept, with `private` as it
    /// is then, so that the next plan tries again.
    fn redo(
        &mut self,
        prior: &Self,
        private: &mut Self::Private,
        call: &Call<P>,
    ) -> impl Future<Output = Result<(), Diagnostic>> + Send;

    /// Brings the state up to date with the world, and changes nothing remote.
    fn refresh(
        &mut self,
        _private: &mut Self::Private,
        _call: &Call<P>,
    ) -> impl Future<Output = Result<Found, Diagnostic>> + Send {
        async { Ok(Found::Present) }
    }

    /// Undoes the work when the resource is destroyed.
    fn delete(
        &self,
        _private: &Self::Private,
        _call: &Call<P>,
    ) -> impl Future<Output = Result<(), Diagnostic>> + Send {
        async { Ok(()) }
    }
}

/// A failure of [`Resource::create`], by what Terraform is to record.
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

/// Whether a refresh found the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// It stays in state.
    Present,
    /// It leaves the state, so the next apply creates it.
    Gone,
}

/// A data source, whose results are stored in state.
pub trait DataSource<P>: Block {
    /// The type's name in a configuration.
    const NAME: &str;

    /// Checks the arguments, of which any may still be unknown.
    fn validate(&self) -> Result<(), Diagnostic>;

    /// Sets the results.
    fn read(&mut self, call: &Call<P>) -> impl Future<Output = Result<(), Diagnostic>> + Send;
}

/// An ephemeral resource, which is opened in every plan and every apply and is never stored.
pub trait Ephemeral<P>: Block {
    /// The type's name in a configuration.
    const NAME: &str;
    /// What stays open. After a failed provisioner or Ctrl-C it is only dropped, and not closed.
    type Open: Send + 'static;

    /// Checks the arguments, of which any may still be unknown.
    fn validate(&self) -> Result<(), Diagnostic>;

    /// Opens it and sets its results. Returning `None` leaves them unknown, which only a plan
    /// allows.
    fn open(
        &mut self,
        call: &Call<P>,
    ) -> impl Future<Output = Result<Option<Self::Open>, Diagnostic>> + Send;

    /// Closes what `open` returned.
    fn close(_open: Self::Open) -> impl Future<Output = Result<(), Diagnostic>> + Send {
        async { Ok(()) }
    }
}
