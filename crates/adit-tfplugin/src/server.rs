//! A provider's types by name, and the answer to each of Terraform's calls.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::Stream;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::action::{self, AnyAction};
use crate::messages::{self as wire, decode};
use crate::resource::{AnyResource, Change, Erased, Stored, unmarked};
use crate::value::Value;
use crate::{
    Action, Block, Call, DataSource, Diagnostic, Ephemeral, Progress, Provider, Resource, Schema,
    Typed, Warnings,
};

/// The kind of block that a type is declared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A `resource` block.
    Resource,
    /// A `data` block.
    DataSource,
    /// An `ephemeral` block.
    Ephemeral,
    /// An `action` block.
    Action,
}

/// A provider with its types. Add the types, and then call [`serve`](Self::serve).
pub struct Server<P> {
    pub(crate) provider: Arc<P>,
    resources: BTreeMap<&'static str, Box<dyn AnyResource<P>>>,
    readers: BTreeMap<(Kind, &'static str), Reader<P>>,
    actions: BTreeMap<&'static str, AnyAction<P>>,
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
    /// Creates a server that has no types yet.
    pub fn new(provider: P) -> Self {
        Self {
            provider: Arc::new(provider),
            resources: BTreeMap::new(),
            readers: BTreeMap::new(),
            actions: BTreeMap::new(),
            open: Mutex::default(),
            opened: AtomicU64::new(0),
        }
    }

    /// Adds a resource type.
    pub fn resource<T: Resource<P>>(mut self) -> Self {
        self.resources
            .insert(T::NAME, Box::new(Erased::<T>(PhantomData)));
        self
    }

    /// Adds a data source type.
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

    /// Adds an ephemeral resource type.
    pub fn ephemeral<T: Ephemeral<P>>(mut self) -> Self {
        let reader = Reader {
            schema: T::schema,
            validate: |config| T::from_value(config)?.validate(),
            read: |config, call| {
                Box::pin(async move {
                    let mut ephemeral = T::from_value(config)?;
                    ephemeral.validate()?;
                    let open = ephemeral.open(call).await?;
                    if open.is_none() {
                        call.provider.check_unknown_results()?;
                    }
                    let mut result = ephemeral.to_value();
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

    /// Adds an action type.
    pub fn action<T: Action<P>>(mut self) -> Self {
        self.actions.insert(T::NAME, AnyAction::new::<T>());
        self
    }

    /// Returns the kind, name and schema of every type, from which the manual is made.
    pub fn types(&self) -> impl Iterator<Item = (Kind, &'static str, Schema)> {
        let resources = self
            .resources
            .iter()
            .map(|(name, resource)| (Kind::Resource, *name, resource.schema()));
        let readers = self
            .readers
            .iter()
            .map(|((kind, name), reader)| (*kind, *name, (reader.schema)()));
        let actions = self
            .actions
            .iter()
            .map(|(name, action)| (Kind::Action, *name, (action.schema)()));
        resources.chain(readers).chain(actions)
    }

    /// Answers GetProviderSchema.
    pub(crate) fn schemas(&self) -> wire::GetProviderSchemaResponse {
        let mut response = wire::GetProviderSchemaResponse {
            provider: Some(wire::Schema::new(&P::Config::schema(), 0)),
            capabilities: Some(wire::ServerCapabilities {
                move_resource_state: true,
            }),
            ..Default::default()
        };
        for (kind, name, schema) in self.types() {
            let (schemas, version) = match kind {
                Kind::Resource => (&mut response.resources, self.resources[name].version()),
                Kind::DataSource => (&mut response.data_sources, 0),
                Kind::Ephemeral => (&mut response.ephemerals, 0),
                Kind::Action => {
                    let schema = Some(wire::Schema::new(&schema, 0));
                    response
                        .actions
                        .insert(name.to_owned(), wire::ActionSchema { schema });
                    continue;
                }
            };
            schemas.insert(name.to_owned(), wire::Schema::new(&schema, version));
        }
        response
    }

    /// Answers ValidateProviderConfig.
    pub(crate) fn validate_provider(
        request: &wire::ValidateProviderConfigRequest,
    ) -> wire::ValidateProviderConfigResponse {
        let outcome = decode(request.config.as_ref())
            .and_then(P::Config::from_value)
            .and_then(|config| P::validate(&config));
        wire::ValidateProviderConfigResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers ConfigureProvider.
    pub(crate) fn configure(
        &self,
        request: &wire::ConfigureProviderRequest,
    ) -> wire::ConfigureProviderResponse {
        let outcome = decode(request.config.as_ref())
            .and_then(P::Config::from_value)
            .and_then(|config| self.provider.configure(config));
        wire::ConfigureProviderResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers ValidateResourceConfig.
    pub(crate) fn validate_resource(
        &self,
        request: &wire::ValidateResourceConfigRequest,
    ) -> wire::ValidateResourceConfigResponse {
        let write_only_allowed = request
            .capabilities
            .as_ref()
            .is_some_and(|capabilities| capabilities.write_only_allowed);
        let outcome = self.find_resource(&request.type_name).and_then(|resource| {
            resource.validate(decode(request.config.as_ref())?, write_only_allowed)
        });
        wire::ValidateResourceConfigResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers ValidateDataResourceConfig.
    pub(crate) fn validate_data_source(
        &self,
        request: &wire::ValidateDataResourceConfigRequest,
    ) -> wire::ValidateDataResourceConfigResponse {
        let outcome = self.validate_reader(
            Kind::DataSource,
            &request.type_name,
            request.config.as_ref(),
        );
        wire::ValidateDataResourceConfigResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers ValidateEphemeralResourceConfig.
    pub(crate) fn validate_ephemeral(
        &self,
        request: &wire::ValidateEphemeralResourceConfigRequest,
    ) -> wire::ValidateEphemeralResourceConfigResponse {
        let outcome =
            self.validate_reader(Kind::Ephemeral, &request.type_name, request.config.as_ref());
        wire::ValidateEphemeralResourceConfigResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers UpgradeResourceState.
    pub(crate) fn upgrade(
        &self,
        request: wire::UpgradeResourceStateRequest,
    ) -> wire::UpgradeResourceStateResponse {
        let outcome = wire::from_json(&request.raw_state.unwrap_or_default().json)
            .map_err(|why| Diagnostic::error("The state cannot be read", why))
            .and_then(|state| {
                self.find_resource(&request.type_name)?
                    .upgrade(state, request.version)
            });
        wire::UpgradeResourceStateResponse {
            upgraded_state: outcome.as_ref().ok().map(Into::into),
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers ReadResource.
    pub(crate) async fn refresh(
        &self,
        request: wire::ReadResourceRequest,
    ) -> wire::ReadResourceResponse {
        let call = self.call();
        let outcome = async {
            let resource = self.find_resource(&request.type_name)?;
            let state = decode(request.current_state.as_ref())?;
            resource
                .refresh(state, request.private.clone(), &call)
                .await
        };
        let (new_state, private, error) =
            or_prior(outcome.await, request.current_state, request.private);
        wire::ReadResourceResponse {
            new_state,
            private,
            diagnostics: diagnostics(&call.warnings, error),
        }
    }

    /// Answers PlanResourceChange.
    pub(crate) async fn plan(
        &self,
        request: wire::PlanResourceChangeRequest,
    ) -> wire::PlanResourceChangeResponse {
        let call = self.call();
        let outcome = async {
            let resource = self.find_resource(&request.type_name)?;
            let change = Change {
                prior: decode(request.prior_state.as_ref())?,
                next: decode(request.proposed_new_state.as_ref())?,
                config: decode(request.config.as_ref())?,
                private: request.prior_private.clone(),
            };
            resource.plan(change, &call).await
        };
        let mut response = wire::PlanResourceChangeResponse::default();
        let error = match outcome.await {
            Ok(plan) => {
                response.planned_state = Some((&plan.state).into());
                response.requires_replace = plan.replaced_by.into_iter().map(Into::into).collect();
                response.planned_private = plan.private;
                None
            }
            Err(error) => Some(error),
        };
        response.diagnostics = diagnostics(&call.warnings, error);
        response
    }

    /// Answers ApplyResourceChange.
    pub(crate) async fn apply(
        &self,
        request: wire::ApplyResourceChangeRequest,
    ) -> wire::ApplyResourceChangeResponse {
        let call = self.call();
        let outcome = async {
            let resource = self.find_resource(&request.type_name)?;
            let change = Change {
                prior: decode(request.prior_state.as_ref())?,
                next: decode(request.planned_state.as_ref())?,
                config: decode(request.config.as_ref())?,
                private: request.planned_private.clone(),
            };
            resource.apply(change, &call).await
        };
        let prior_private = unmarked(&request.planned_private).to_vec();
        let (new_state, private, error) =
            or_prior(outcome.await, request.prior_state, prior_private);
        wire::ApplyResourceChangeResponse {
            new_state,
            private,
            diagnostics: diagnostics(&call.warnings, error),
        }
    }

    /// Answers ImportResourceState.
    pub(crate) async fn import(
        &self,
        request: wire::ImportResourceStateRequest,
    ) -> wire::ImportResourceStateResponse {
        let call = self.call();
        let outcome = async {
            let resource = self.find_resource(&request.type_name)?;
            resource.import(&request.id, &call).await
        };
        let outcome = outcome.await;
        let imported = outcome.iter().map(|stored| wire::ImportedResource {
            type_name: request.type_name.clone(),
            state: Some((&stored.state).into()),
            private: stored.private.clone(),
        });
        wire::ImportResourceStateResponse {
            imported: imported.collect(),
            diagnostics: diagnostics(&call.warnings, outcome.err()),
        }
    }

    /// Answers MoveResourceState. The source's provider is not looked at, since Terraform and
    /// OpenTofu spell it differently.
    pub(crate) fn move_state(
        &self,
        request: wire::MoveResourceStateRequest,
    ) -> wire::MoveResourceStateResponse {
        let call = self.call();
        let outcome = serde_json::from_slice(&request.source_state.unwrap_or_default().json)
            .map_err(|error| Diagnostic::error("The state cannot be read", error.to_string()))
            .and_then(|state: serde_json::Value| {
                let resource = self.find_resource(&request.target_type_name)?;
                resource.moved_from(&request.source_type_name, &state, &call)
            });
        wire::MoveResourceStateResponse {
            target_state: outcome.as_ref().ok().map(Into::into),
            diagnostics: diagnostics(&call.warnings, outcome.err()),
        }
    }

    /// Answers ValidateActionConfig.
    pub(crate) fn validate_action(
        &self,
        request: &wire::ValidateActionConfigRequest,
    ) -> wire::ValidateActionConfigResponse {
        let outcome = self.check_action(&request.type_name, request.config.as_ref());
        wire::ValidateActionConfigResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers PlanAction, which only checks the arguments again now that more of them are known.
    pub(crate) fn plan_action(
        &self,
        request: &wire::PlanActionRequest,
    ) -> wire::PlanActionResponse {
        let outcome = self.check_action(&request.type_name, request.config.as_ref());
        wire::PlanActionResponse {
            diagnostics: errors(outcome.err()),
        }
    }

    /// Answers InvokeAction with the action's progress, and then its outcome.
    pub(crate) fn invoke_action(
        &self,
        request: wire::InvokeActionRequest,
    ) -> impl Stream<Item = wire::InvokeActionEvent> + use<P> {
        let invoke = self
            .find_action(&request.type_name)
            .map(|action| action.invoke);
        action::events(self.call(), |call| async move {
            invoke?(decode(request.config.as_ref())?, &call).await
        })
    }

    /// Answers ReadDataSource.
    pub(crate) async fn read_data_source(
        &self,
        request: wire::ReadDataSourceRequest,
    ) -> wire::ReadDataSourceResponse {
        let call = self.call();
        let outcome = self
            .read(
                Kind::DataSource,
                &request.type_name,
                request.config.as_ref(),
                &call,
            )
            .await;
        wire::ReadDataSourceResponse {
            state: outcome.as_ref().ok().map(|(state, _)| state.into()),
            diagnostics: diagnostics(&call.warnings, outcome.err()),
        }
    }

    /// Answers OpenEphemeralResource, and keeps what was opened until it is closed.
    pub(crate) async fn open(
        &self,
        request: wire::OpenEphemeralResourceRequest,
    ) -> wire::OpenEphemeralResourceResponse {
        let call = self.call();
        let outcome = self
            .read(
                Kind::Ephemeral,
                &request.type_name,
                request.config.as_ref(),
                &call,
            )
            .await;
        let mut response = wire::OpenEphemeralResourceResponse {
            diagnostics: diagnostics(&call.warnings, outcome.as_ref().err().cloned()),
            result: outcome.as_ref().ok().map(|(result, _)| result.into()),
            private: None,
        };
        if let Ok((_, Some(closing))) = outcome {
            let number = self.opened.fetch_add(1, Ordering::Relaxed);
            let handle = number.to_string().into_bytes();
            let mut open = self.open.lock().await;
            open.insert(handle.clone(), (closing, call.warnings));
            response.private = Some(handle);
        }
        response
    }

    /// Answers CloseEphemeralResource.
    pub(crate) async fn close(
        &self,
        request: wire::CloseEphemeralResourceRequest,
    ) -> wire::CloseEphemeralResourceResponse {
        let handle = request.private.unwrap_or_default();
        let open = self.open.lock().await.remove(&handle);
        let Some((closing, warnings)) = open else {
            return wire::CloseEphemeralResourceResponse::default();
        };
        let error = closing.await.err();
        wire::CloseEphemeralResourceResponse {
            diagnostics: diagnostics(&warnings, error),
        }
    }

    /// Drops what is still open, and tells the provider that the process is ending. Terraform
    /// closes no ephemeral resource after a failed provisioner or Ctrl-C.
    pub(crate) async fn shutdown(&self) {
        self.open.lock().await.clear();
        self.provider.shutdown().await;
    }

    fn validate_reader(
        &self,
        kind: Kind,
        name: &str,
        config: Option<&wire::DynamicValue>,
    ) -> Result<(), Diagnostic> {
        let reader = self.find_reader(kind, name)?;
        (reader.validate)(decode(config)?)
    }

    fn check_action(
        &self,
        name: &str,
        config: Option<&wire::DynamicValue>,
    ) -> Result<(), Diagnostic> {
        (self.find_action(name)?.validate)(decode(config)?)
    }

    async fn read(
        &self,
        kind: Kind,
        name: &str,
        config: Option<&wire::DynamicValue>,
        call: &Call<P>,
    ) -> Result<(Value, Option<Closing>), Diagnostic> {
        let reader = self.find_reader(kind, name)?;
        (reader.read)(decode(config)?, call).await
    }

    fn call(&self) -> Call<P> {
        Call {
            provider: Arc::clone(&self.provider),
            warnings: Warnings::default(),
            progress: Progress::default(),
        }
    }

    fn find_resource(&self, name: &str) -> Result<&dyn AnyResource<P>, Diagnostic> {
        self.resources
            .get(name)
            .map(Box::as_ref)
            .ok_or_else(|| unknown_type(name))
    }

    fn find_action(&self, name: &str) -> Result<&AnyAction<P>, Diagnostic> {
        self.actions.get(name).ok_or_else(|| unknown_type(name))
    }

    fn find_reader(&self, kind: Kind, name: &str) -> Result<&Reader<P>, Diagnostic> {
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

/// Returns the state, the private data and the error to reply with. After a failure the prior
/// state stands.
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

fn errors(error: Option<Diagnostic>) -> Vec<wire::Diagnostic> {
    error.into_iter().map(Into::into).collect()
}

/// Returns a call's warnings and its error, for its reply.
pub(crate) fn diagnostics(warnings: &Warnings, error: Option<Diagnostic>) -> Vec<wire::Diagnostic> {
    warnings
        .take()
        .into_iter()
        .chain(error)
        .map(Into::into)
        .collect()
}
