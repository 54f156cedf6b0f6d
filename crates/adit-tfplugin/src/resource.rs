//! The life of a managed resource, done once for all of them: which changes mean work, which
//! results become unknown, and that no write-only value is ever sent back.

use std::marker::PhantomData;

use futures_util::future::BoxFuture;

use crate::value::Value;
use crate::{Attribute, Call, CreateError, Diagnostic, Found, Resource, Schema};

/// A resource's state before a change, the state that is proposed or planned, and its
/// configuration.
pub(crate) struct Change {
    pub prior: Value,
    pub next: Value,
    pub config: Value,
    pub private: Vec<u8>,
}

/// What Terraform is to record. State can come back together with an error.
pub(crate) struct Stored {
    pub state: Value,
    pub private: Vec<u8>,
    pub error: Option<Diagnostic>,
}

/// The planned state, and the arguments whose change replaces the resource.
pub(crate) struct Plan {
    pub state: Value,
    pub replaced_by: Vec<&'static str>,
}

/// A [`Resource`] without its type.
pub(crate) trait AnyResource<P>: Send + Sync {
    fn schema(&self) -> Schema;
    fn version(&self) -> i64;
    fn validate(&self, config: Value, write_only_allowed: bool) -> Result<(), Diagnostic>;
    fn upgrade(&self, state: Value, version: i64) -> Result<Value, Diagnostic>;
    fn refresh<'a>(
        &self,
        state: Value,
        private: Vec<u8>,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Stored, Diagnostic>>;
    fn plan<'a>(&self, change: Change, provider: &'a P) -> BoxFuture<'a, Result<Plan, Diagnostic>>;
    /// Creates, updates or deletes the resource. After an error the prior state stands.
    fn apply<'a>(
        &self,
        change: Change,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Stored, Diagnostic>>;
}

/// Implements [`AnyResource`] for the resource type `T`.
pub(crate) struct Erased<T>(pub PhantomData<T>);

impl<P: Send + Sync, T: Resource<P>> AnyResource<P> for Erased<T> {
    fn schema(&self) -> Schema {
        T::schema()
    }

    fn version(&self) -> i64 {
        T::VERSION
    }

    fn validate(&self, config: Value, write_only_allowed: bool) -> Result<(), Diagnostic> {
        // Later, an old Terraform would print the value in its complaint that the plan lacks it.
        let schema = T::schema();
        if let Some(name) = schema
            .names(|attribute| attribute.write_only)
            .find(|name| !write_only_allowed && *config.get(name) != Value::Null)
        {
            let detail = "Older versions would keep it in state. Upgrade, or use the argument that names an environment variable.";
            return Err(Diagnostic::error(
                format!("{name} needs Terraform or OpenTofu 1.11 or later"),
                detail,
            )
            .at(name));
        }
        T::from_value(config)?.validate()
    }

    fn upgrade(&self, state: Value, version: i64) -> Result<Value, Diagnostic> {
        if version > T::VERSION {
            return Err(Diagnostic::error(
                format!("The state of {} was written by a newer provider", T::NAME),
                "Upgrade the provider.",
            ));
        }
        Ok(T::from_value(state)?.to_value())
    }

    fn refresh<'a>(
        &self,
        state: Value,
        private: Vec<u8>,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Stored, Diagnostic>> {
        Box::pin(async move {
            let mut resource = T::from_value(state)?;
            let mut private = read_private(&private)?;
            Ok(match resource.refresh(&mut private, call).await? {
                Found::Present => stored(&resource, &private, None),
                Found::Gone => nothing(),
            })
        })
    }

    fn plan<'a>(
        &self,
        Change {
            prior,
            mut next,
            config,
            private,
        }: Change,
        provider: &'a P,
    ) -> BoxFuture<'a, Result<Plan, Diagnostic>> {
        Box::pin(async move {
            if config != Value::Null && !config.has_unknown() {
                T::from_value(config)?.check_among_others(provider)?;
            }
            let schema = T::schema();
            let changed = |flag: fn(&Attribute) -> bool| -> Vec<_> {
                schema
                    .names(flag)
                    .filter(|name| {
                        prior != Value::Null && !next.get(name).means_same(prior.get(name))
                    })
                    .collect()
            };
            let mut replaced_by = changed(|attribute| attribute.replace);
            let has_work = prior == Value::Null
                || next == Value::Null
                || !replaced_by.is_empty()
                || !changed(|attribute| attribute.redo).is_empty()
                || T::from_value(next.clone())?
                    .is_due(&T::from_value(prior)?, &read_private(&private)?)
                    .await;
            if next != Value::Null && T::from_value(next.clone())?.replaces_itself() {
                replaced_by.clear();
            }
            if has_work {
                for name in schema.names(Attribute::is_result) {
                    next.set(name, Value::Unknown);
                }
            }
            for name in schema.names(|attribute| attribute.write_only) {
                next.set(name, Value::Null);
            }
            Ok(Plan {
                state: next,
                replaced_by,
            })
        })
    }

    fn apply<'a>(
        &self,
        Change {
            prior,
            mut next,
            config,
            private,
        }: Change,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Stored, Diagnostic>> {
        Box::pin(async move {
            if next == Value::Null {
                T::from_value(prior)?
                    .delete(&read_private(&private)?, call)
                    .await?;
                return Ok(nothing());
            }
            // The plan left the results unknown exactly when there is work to do.
            let has_work = next.has_unknown();
            for name in T::schema().names(|attribute| attribute.write_only) {
                next.set(name, config.get(name).clone());
            }
            let mut resource = T::from_value(next)?;
            resource.validate()?;
            if prior == Value::Null {
                let mut private = T::Private::default();
                return match resource.create(&mut private, call).await {
                    Ok(()) => Ok(stored(&resource, &private, None)),
                    Err(CreateError::Tainted(error)) => {
                        Ok(stored(&resource, &private, Some(error)))
                    }
                    Err(CreateError::NothingDone(error)) => Err(error),
                };
            }
            let mut private = read_private(&private)?;
            let prior = T::from_value(prior)?;
            if has_work && let Err(error) = resource.redo(&prior, &mut private, call).await {
                return Ok(stored(&prior, &private, Some(error)));
            }
            Ok(stored(&resource, &private, None))
        })
    }
}

fn stored<T: crate::Block>(
    resource: &T,
    private: &impl serde::Serialize,
    error: Option<Diagnostic>,
) -> Stored {
    let mut state = resource.to_value();
    for attribute in T::schema().attributes {
        if attribute.write_only || *state.get(attribute.name) == Value::Unknown {
            state.set(attribute.name, Value::Null);
        }
    }
    Stored {
        state,
        private: serde_json::to_vec(private).unwrap_or_default(),
        error,
    }
}

fn nothing() -> Stored {
    Stored {
        state: Value::Null,
        private: Vec::new(),
        error: None,
    }
}

fn read_private<T: Default + serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Diagnostic> {
    if bytes.is_empty() || bytes == b"null" {
        return Ok(T::default());
    }
    serde_json::from_slice(bytes).map_err(|error| {
        Diagnostic::error(
            "The resource's private state cannot be read",
            error.to_string(),
        )
    })
}
