//! A provider's types by name, and the answer to each of Terraform's calls.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::messages::{self as wire, decode};
use crate::resource::{AnyResource, Change, Erased, Stored};
use crate::value::Value;
use crate::{
    Block, Call, DataSource, Diagnostic, Ephemeral, Provider, Resource, Schema, Typed, Warnings,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Resource,
    DataSource,
    Ephemeral,
}

pub struct Server<P> {
    pub(crate) provider: Arc<P>,
    resources: BTreeMap<&'static str, Box<dyn AnyResource<P>>>,
    readers: BTreeMap<(Kind, &'static str), Reader<P>>,
    /// The ephemerals that are open, with the warnings that they have gathered since.
    open: Mutex<BTreeMap<Vec<u8>, (Closing, Warnings)>>,
    opened: AtomicU64,
}

/// Holds what is open, and closes it when awaited.
type Closing = BoxFuture<'static, Result<(), Diagnostic>>;
type Reading<'a> = BoxFuture<'a, Result<(Value, Option<Closing>), Diagnostic>>;

/// A data source or an ephemeral, without its type.
struct Reader<P> {
    schema: fn() -> Schema,
    validate: fn(Value) -> Result<(), Diagnostic>,
    read: fn(Value, &Call<P>) -> Reading<'_>,
}

impl<P: Provider> Server<P> {
    pub fn new(provider: P) -> Self {
        Self {
            provider: Arc::new(provider),
            resources: BTreeMap::new(),
            readers: BTreeMap::new(),
            open: Mutex::default(),
            opened: AtomicU64::new(0),
        }
    }

    pub fn resource<T: Resource<P>>(mut self) -> Self {
        self.resources
            .insert(T::NAME, Box::new(Erased::<T>(PhantomData)));
        self
    }

    pub fn data_source<T: DataSource<P>>(mut self) -> Self {
        let reader = Reader {
            schema: T::schema,
            validate: |config| T::from_value(config)?.validate(),
            read: |config, call| {
                Box::pin(async move {
                    let mut source = T::from_value(config)?;
                    source.validate()?;
                    source.read(call).await?;
                    Ok((source.to_value(), None))
                })
            },
        };
        self.readers.insert((Kind::DataSource, T::NAME), reader);
        self
    }

    pub fn ephemeral<T: Ephemeral<P>>(mut self) -> Self {
        let reader = Reader {
            schema: T::schema,
            validate: |config| T::from_value(config)?.validate(),
            read: |config, call| {
                Box::pin(async move {
                    let mut ephemeral = T::from_value(config)?;
                    ephemeral.validate()?;
                    let (open, mut result) = (ephemeral.open(call).await?, ephemeral.to_value());
                    for name in T::schema().names(|attribute| attribute.computed && open.is_none())
                    {
                        if *result.get(name) == Value::Null {
                            result.set(name, Value::Unknown);
                        }
                    }
                    Ok((
                        result,
                        open.map(|open| Box::pin(async move { T::close(open).await }) as Closing),
                    ))
                })
            },
        };
        self.readers.insert((Kind::Ephemeral, T::NAME), reader);
        self
    }

    pub fn types(&self) -> impl Iterator<Item = (Kind, &'static str, Schema)> {
        let resources = self
            .resources
            .iter()
            .map(|(name, resource)| (Kind::Resource, *name, resource.schema()));
        resources.chain(
            self.readers
                .iter()
                .map(|((kind, name), reader)| (*kind, *name, (reader.schema)())),
        )
    }

    pub(crate) fn schemas(&self) -> wire::SchemaResponse {
        let mut response = wire::SchemaResponse {
            provider: Some(wire::Schema::new(&P::Config::schema(), 0)),
            ..Default::default()
        };
        for (kind, name, schema) in self.types() {
            let (schemas, version) = match kind {
                Kind::Resource => (&mut response.resources, self.resources[name].version()),
                Kind::DataSource => (&mut response.data_sources, 0),
                Kind::Ephemeral => (&mut response.ephemerals, 0),
            };
            schemas.insert(name.to_owned(), wire::Schema::new(&schema, version));
        }
        response
    }

    pub(crate) fn validate_provider(
        request: &wire::ValidateProviderRequest,
    ) -> wire::StateResponse {
        let outcome = decode(request.config.as_ref())
            .and_then(P::Config::from_value)
            .and_then(|config| P::validate(&config));
        wire::StateResponse {
            diagnostics: diagnostics(&Warnings::default(), outcome.err()),
            ..Default::default()
        }
    }

    pub(crate) fn configure(&self, request: &wire::ConfigRequest) -> wire::DiagnosticsResponse {
        verdict(
            decode(request.config.as_ref())
                .and_then(P::Config::from_value)
                .and_then(|config| self.provider.configure(config)),
        )
    }

    pub(crate) fn validate_resource(
        &self,
        request: &wire::ValidateResourceRequest,
    ) -> wire::DiagnosticsResponse {
        let write_only_allowed = request
            .capabilities
            .as_ref()
            .is_some_and(|capabilities| capabilities.write_only_allowed);
        verdict(self.named(&request.name).and_then(|resource| {
            resource.validate(decode(request.config.as_ref())?, write_only_allowed)
        }))
    }

    pub(crate) fn validate_reader(
        &self,
        kind: Kind,
        request: &wire::ConfigRequest,
    ) -> wire::DiagnosticsResponse {
        verdict(
            self.reader(kind, &request.name)
                .and_then(|reader| (reader.validate)(decode(request.config.as_ref())?)),
        )
    }

    pub(crate) fn upgrade(&self, request: wire::UpgradeRequest) -> wire::StateResponse {
        let state = wire::from_json(&request.raw.unwrap_or_default().json)
            .map_err(|why| Diagnostic::error("The state cannot be read", why));
        let (state, error) = split(
            state.and_then(|state| self.named(&request.name)?.upgrade(state, request.version)),
        );
        wire::StateResponse {
            state: state.as_ref().map(Into::into),
            diagnostics: diagnostics(&Warnings::default(), error),
            private: Vec::new(),
        }
    }

    pub(crate) async fn refresh(&self, request: wire::ReadRequest) -> wire::StateResponse {
        let call = self.call();
        let outcome = async {
            self.named(&request.name)?
                .refresh(
                    decode(request.state.as_ref())?,
                    request.private.clone(),
                    &call,
                )
                .await
        };
        let (state, private, error) = or_prior(outcome.await, request.state, request.private);
        wire::StateResponse {
            state,
            private,
            diagnostics: diagnostics(&call.warnings, error),
        }
    }

    pub(crate) async fn plan(&self, request: wire::ChangeRequest) -> wire::PlanResponse {
        let provider = self.call().provider;
        let plan = async {
            self.named(&request.name)?
                .plan(change(&request)?, &provider)
                .await
        };
        let (plan, error) = split(plan.await);
        wire::PlanResponse {
            planned: plan.as_ref().map(|plan| (&plan.state).into()),
            requires_replace: plan
                .into_iter()
                .flat_map(|plan| plan.replaced_by)
                .map(Into::into)
                .collect(),
            private: request.private,
            diagnostics: diagnostics(&Warnings::default(), error),
        }
    }

    pub(crate) async fn apply(&self, request: wire::ChangeRequest) -> wire::ApplyResponse {
        let call = self.call();
        let outcome = async {
            self.named(&request.name)?
                .apply(change(&request)?, &call)
                .await
        };
        let (state, private, error) = or_prior(outcome.await, request.prior, request.private);
        wire::ApplyResponse {
            state,
            private,
            diagnostics: diagnostics(&call.warnings, error),
        }
    }

    pub(crate) fn import() -> wire::StateResponse {
        let error = Diagnostic::error(
            "This resource cannot be imported",
            "It stands for work that was done, not for an object. Declare it, and apply.",
        );
        wire::StateResponse {
            diagnostics: vec![error.into()],
            ..Default::default()
        }
    }

    pub(crate) async fn read_data_source(
        &self,
        request: wire::ConfigRequest,
    ) -> wire::StateResponse {
        let wire::OpenResponse {
            diagnostics,
            result,
            ..
        } = self.read(Kind::DataSource, request).await;
        wire::StateResponse {
            state: result,
            diagnostics,
            private: Vec::new(),
        }
    }

    pub(crate) async fn read(
        &self,
        kind: Kind,
        request: wire::ConfigRequest,
    ) -> wire::OpenResponse {
        let call = self.call();
        let (read, error) = split(
            async {
                (self.reader(kind, &request.name)?.read)(decode(request.config.as_ref())?, &call)
                    .await
            }
            .await,
        );
        let result = read.as_ref().map(|(result, _)| result.into());
        let mut response = wire::OpenResponse {
            diagnostics: diagnostics(&call.warnings, error),
            result,
            private: None,
        };
        if let Some((_, Some(closing))) = read {
            let handle = self
                .opened
                .fetch_add(1, Ordering::Relaxed)
                .to_string()
                .into_bytes();
            self.open
                .lock()
                .await
                .insert(handle.clone(), (closing, call.warnings));
            response.private = Some(handle);
        }
        response
    }

    pub(crate) async fn close(&self, request: wire::CloseRequest) -> wire::DiagnosticsResponse {
        let open = self
            .open
            .lock()
            .await
            .remove(&request.private.unwrap_or_default());
        let Some((closing, warnings)) = open else {
            return verdict(Ok(()));
        };
        let error = closing.await.err();
        wire::DiagnosticsResponse {
            diagnostics: diagnostics(&warnings, error),
        }
    }

    /// Close never comes after a failed provisioner or Ctrl-C.
    pub(crate) async fn shutdown(&self) {
        self.open.lock().await.clear();
        self.provider.shutdown().await;
    }

    fn call(&self) -> Call<P> {
        Call {
            provider: Arc::clone(&self.provider),
            warnings: Warnings::default(),
        }
    }

    fn named(&self, name: &str) -> Result<&dyn AnyResource<P>, Diagnostic> {
        self.resources
            .get(name)
            .map(Box::as_ref)
            .ok_or_else(|| unknown_type(name))
    }

    fn reader(&self, kind: Kind, name: &str) -> Result<&Reader<P>, Diagnostic> {
        self.readers
            .iter()
            .find(|(key, _)| **key == (kind, name))
            .map(|(_, reader)| reader)
            .ok_or_else(|| unknown_type(name))
    }
}

fn unknown_type(name: &str) -> Diagnostic {
    Diagnostic::error(
        format!("This provider has no type {name}"),
        "A newer version of it may.",
    )
}

fn change(request: &wire::ChangeRequest) -> Result<Change, Diagnostic> {
    Ok(Change {
        prior: decode(request.prior.as_ref())?,
        next: decode(request.next.as_ref())?,
        config: decode(request.config.as_ref())?,
        private: request.private.clone(),
    })
}

fn or_prior(
    outcome: Result<Stored, Diagnostic>,
    prior: Option<wire::DynamicValue>,
    private: Vec<u8>,
) -> (Option<wire::DynamicValue>, Vec<u8>, Option<Diagnostic>) {
    match outcome {
        Ok(stored) => (Some((&stored.state).into()), stored.private, stored.error),
        Err(error) => (prior, private, Some(error)),
    }
}

fn split<T>(outcome: Result<T, Diagnostic>) -> (Option<T>, Option<Diagnostic>) {
    outcome.map_or_else(|error| (None, Some(error)), |value| (Some(value), None))
}

fn verdict(outcome: Result<(), Diagnostic>) -> wire::DiagnosticsResponse {
    wire::DiagnosticsResponse {
        diagnostics: diagnostics(&Warnings::default(), outcome.err()),
    }
}

fn diagnostics(warnings: &Warnings, error: Option<Diagnostic>) -> Vec<wire::Diagnostic> {
    warnings
        .take()
        .into_iter()
        .chain(error)
        .map(Into::into)
        .collect()
}
