//! The life of a managed resource, done once for all of them: which changes mean work, which
//! results become unknown, and that no write-only value is ever sent back.

use std::marker::PhantomData;

use futures_util::future::BoxFuture;

use crate::value::Value;
use crate::{Call, CreateError, Diagnostic, Found, Outlook, Resource, Schema};

/// Stands before the private data of a plan whose apply has work to do. It is never stored.
const HAS_WORK: &[u8] = b"work:";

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
    pub private: Vec<u8>,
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
    fn plan<'a>(
        &self,
        change: Change,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Plan, Diagnostic>>;
    fn moved_from(
        &self,
        source_type: &str,
        state: &serde_json::Value,
        call: &Call<P>,
    ) -> Result<Value, Diagnostic>;
    fn import<'a>(
        &self,
        id: &'a str,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Stored, Diagnostic>>;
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
        change: Change,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Plan, Diagnostic>> {
        Box::pin(plan::<P, T>(change, call))
    }

    fn moved_from(
        &self,
        source_type: &str,
        state: &serde_json::Value,
        call: &Call<P>,
    ) -> Result<Value, Diagnostic> {
        Ok(T::moved_from(source_type, state, call)?.to_value())
    }

    fn import<'a>(
        &self,
        id: &'a str,
        call: &'a Call<P>,
    ) -> BoxFuture<'a, Result<Stored, Diagnostic>> {
        Box::pin(async move {
            let mut private = T::Private::default();
            let resource = T::import(id, &mut private, call).await?;
            Ok(stored(&resource, &private, None))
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
            let has_work = private.starts_with(HAS_WORK);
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

/// Decides whether a change means work, and which results are known before it.
async fn plan<P, T: Resource<P>>(change: Change, call: &Call<P>) -> Result<Plan, Diagnostic> {
    if change.next == Value::Null {
        return Ok(Plan {
            state: Value::Null,
            replaced_by: Vec::new(),
            private: change.private,
        });
    }
    let is_known = !change.config.has_unknown();
    if is_known {
        T::from_value(change.config)?.check_among_others(&call.provider)?;
    }
    let schema = T::schema();
    let proposed = T::from_value(change.next.clone())?;
    let private = read_private(&change.private)?;
    let prior = match change.prior {
        Value::Null => None,
        _ => Some(T::from_value(change.prior.clone())?),
    };
    let mut changed = Vec::new();
    let mut has_work = true;
    if let Some(prior) = &prior {
        changed = schema
            .names(|attribute| attribute.redo || attribute.replace)
            .filter(|name| !change.next.get(name).means_same(change.prior.get(name)))
            .filter(|name| !proposed.ignores_change(name, prior))
            .collect();
        has_work = !changed.is_empty() || proposed.is_due(prior, &private).await;
    }
    // State that was moved in from another type has no value yet that could be replaced.
    let replaced_by: Vec<_> = schema
        .names(|attribute| attribute.replace && !proposed.replaces_itself())
        .filter(|name| changed.contains(name))
        .filter(|name| !is_unrecorded(&schema, &change.prior, name))
        .collect();

    let forget_results = |state: &mut Value| {
        for name in schema.names(|attribute| attribute.is_result() && has_work) {
            state.set(name, Value::Unknown);
        }
    };
    let mut state = change.next;
    forget_results(&mut state);
    let mut resource = T::from_value(state)?;
    let outlook = Outlook {
        prior: prior.as_ref(),
        private: &private,
        changed: &changed,
        has_work,
        is_replaced: !replaced_by.is_empty(),
        is_known,
    };
    resource.plan(&outlook, call).await?;
    let mut state = resource.to_value();
    for name in schema.names(|attribute| attribute.write_only) {
        state.set(name, Value::Null);
    }
    // Terraform applies nothing unless it sees a difference.
    if state == change.prior {
        forget_results(&mut state);
    }
    let mark = if has_work { HAS_WORK } else { &[] };
    Ok(Plan {
        state,
        replaced_by,
        private: [mark, unmarked(&change.private)].concat(),
    })
}

/// Returns whether `state` lacks an argument that every configuration gives.
fn is_unrecorded(schema: &Schema, state: &Value, name: &str) -> bool {
    let mut required = schema.names(|attribute| attribute.required);
    *state.get(name) == Value::Null && required.any(|other| other == name)
}

/// Returns private data as it is stored, without the mark that a plan may have put before it.
pub(crate) fn unmarked(private: &[u8]) -> &[u8] {
    private.strip_prefix(HAS_WORK).unwrap_or(private)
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
    let bytes = unmarked(bytes);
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
