//! What a provider and its types implement. A type is its own arguments and results.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Block, Diagnostic, Progress, Warnings};

/// The state that a provider's types share. Terraform starts the provider anew for each phase, so
/// nothing in it lasts from plan to apply.
pub trait Provider: Send + Sync + 'static {
    /// The arguments of the `provider` block.
    type Config: Block;

    /// Checks the `provider` block, of which any part may be unknown.
    fn validate(config: &Self::Config) -> Result<(), Diagnostic>;

    /// Takes the `provider` block. During a plan, parts of it may be unknown.
    fn configure(&self, config: Self::Config) -> Result<(), Diagnostic>;

    /// Returns an error if an ephemeral resource may not leave its results unknown in this run.
    fn check_unknown_results(&self) -> Result<(), Diagnostic> {
        Ok(())
    }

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
    /// The lines that Terraform shows at once, which it does only for an action.
    pub progress: Progress,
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

    /// Returns whether the change of a `redo` or `replace` argument only spells the same thing in
    /// another way, so that it needs no work.
    fn ignores_change(&self, _argument: &str, _prior: &Self) -> bool {
        false
    }

    /// Completes a plan: sets the results that are known already, warns, or refuses. It must change
    /// nothing remote.
    ///
    /// If there is work, the results arrive unknown. Terraform plans again just before the apply,
    /// and a result that was known the first time must then be the same.
    fn plan(
        &mut self,
        _outlook: &Outlook<'_, Self, Self::Private>,
        _call: &Call<P>,
    ) -> impl Future<Output = Result<(), Diagnostic>> + Send {
        async { Ok(()) }
    }

    /// Returns the state that takes over from a resource of another type, for a `moved` block.
    ///
    /// The new configuration is not known, and the provider may not be configured. The next plan
    /// shows each argument that is left null as a change.
    fn moved_from(
        source_type: &str,
        _state: &serde_json::Value,
        _call: &Call<P>,
    ) -> Result<Self, Diagnostic> {
        Err(Diagnostic::error(
            format!("{source_type} cannot be moved to {}", Self::NAME),
            "Take the old resource out of the state with a `removed` block instead.",
        ))
    }

    /// Returns the state of the existing object that `id` names.
    fn import(
        _id: &str,
        _private: &mut Self::Private,
        _call: &Call<P>,
    ) -> impl Future<Output = Result<Self, Diagnostic>> + Send {
        async {
            Err(Diagnostic::error(
                "This resource cannot be imported",
                "It stands for work that was done, not for an object. Declare it, and apply.",
            ))
        }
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

/// What a plan has found out, for [`Resource::plan`].
pub struct Outlook<'a, T, Private> {
    /// The state before the change, unless the resource is to be created.
    pub prior: Option<&'a T>,
    /// The private data of that state.
    pub private: &'a Private,
    /// The `redo` and `replace` arguments that have changed, or are not known yet.
    pub changed: &'a [&'static str],
    /// Whether the apply will call `create` or `redo`.
    pub has_work: bool,
    /// Whether the resource is to be destroyed, and another planned in its place.
    pub is_replaced: bool,
    /// Whether all of the configuration is known.
    pub is_known: bool,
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
