//! One AWS account and region, as the front ends use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use adit_aws::Aws;
use adit_core::{Cause, Error, ErrorKind, Result, SharedReporter};
use adit_remote::{ContainerName, Context, InstanceId, Remote, Target, Wait};

use crate::api::Api;
use crate::aws::Client;
use crate::instance::{ABSENCE_TIME, BOOT_TIME};
use crate::{Container, Instance, Presence, Sessions, Settings, lookup};

/// An account's instances, and the [`Remote`] that reaches them. Clones share their sessions.
///
/// Call [`shutdown`](Self::shutdown) before the process exits.
#[derive(Clone)]
pub struct Account {
    pub(crate) client: Arc<Client>,
    sessions: Sessions,
    remote: Remote,
}

impl Account {
    /// Checks the settings. Nothing is asked of AWS yet.
    pub fn new(aws: Aws, settings: Settings, reporter: SharedReporter) -> Result<Self> {
        settings.validate()?;
        let client = Arc::new(Client::new(aws));
        let sessions = Sessions::new(client.clone(), settings);
        let remote = Remote::new(Arc::new(sessions.clone()), reporter);
        Ok(Self {
            client,
            sessions,
            remote,
        })
    }

    /// Returns the same account with another listener for progress and warnings.
    pub fn reporting_to(&self, reporter: SharedReporter) -> Self {
        Self {
            remote: self.remote.reporting_to(reporter),
            ..self.clone()
        }
    }

    /// Returns the credentials and the region.
    pub fn aws(&self) -> &Aws {
        &self.client.aws
    }

    /// Returns the way to commands, files and tunnels.
    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    /// Returns the way to bare sessions.
    pub fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    /// Returns the context in which its work is reported and interrupted.
    pub fn context(&self) -> &Context {
        self.remote.context()
    }

    /// Lists the registered instances that match, by id. AWS leaves out those that are stopped.
    pub async fn instances(&self, target: Option<&Target>) -> Result<Vec<Instance>> {
        self.client.describe(target).await
    }

    /// Lists instances with their Name tags, which take another call and another permission.
    pub async fn named_instances(&self, target: Option<&Target>) -> Result<Vec<Instance>> {
        let only = match target {
            Some(Target::Id(id)) => Some(id),
            _ => None,
        };
        let (instances, names) =
            tokio::join!(self.instances(target), Client::names(&self.client, only));
        let mut instances = instances?;
        match names {
            Ok(mut names) => {
                for instance in &mut instances {
                    instance.name = names.remove(instance.id.as_str()).or(instance.name.take());
                }
            }
            Err(error) => self.context().warn(&error.context("names are left out")),
        }
        Ok(instances)
    }

    /// Returns the instances' Name tags by id, or none if the caller may not read them.
    pub async fn names(&self) -> BTreeMap<String, String> {
        Api::names(&*self.client).await
    }

    /// Returns the error for a target that matches nothing, with whatever nearly does.
    pub async fn no_match(&self, target: &Target) -> Error {
        let error = lookup::no_match(self.aws().region(), target);
        self.client.explain_no_match(target, error).await
    }

    /// Lists the containers that match, or those of every cluster, whether they are ready or not.
    pub async fn containers(&self, name: Option<&ContainerName>) -> Result<Vec<Container>> {
        match name {
            None => self.client.all_containers().await,
            Some(name) if name.container.is_some() => self.client.named_containers(name).await,
            Some(name) => self.client.task_containers(name).await,
        }
    }

    /// Starts a stopped instance of a target, unless one is connected, and waits for it to boot.
    pub async fn start_if_stopped(&self, target: &Target, wait: Wait) -> Result<()> {
        match self.await_connected(target, Wait::none()).await {
            Err(error) if error.cause() == Some(Cause::NotConnected) => {}
            outcome => return outcome,
        }
        let Some(id) = self.client.start_stopped(target, self.context()).await? else {
            return Ok(());
        };
        let wait = Wait::new(wait.left().max(BOOT_TIME));
        self.await_connected(&Target::Id(id), wait).await
    }

    /// Waits until one of a target's instances is connected, as far as that shows without a session.
    pub async fn await_connected(&self, target: &Target, wait: Wait) -> Result<()> {
        let instances = lookup::all(&*self.client, target, wait, self.context()).await?;
        self.sessions
            .await_connected(&instances, wait, self.context())
            .await
    }

    /// Finds every instance that `target` names, of which there must be one at least.
    pub async fn resolve_all(&self, target: &Target, wait: Wait) -> Result<Vec<InstanceId>> {
        let mut instances = lookup::all(&*self.client, target, wait, self.context()).await?;
        instances.sort();
        Ok(instances)
    }

    /// Asks whether an instance is running, stopped or gone.
    pub async fn presence(&self, instance: &InstanceId) -> Result<Presence> {
        self.client.presence(instance).await
    }

    /// Fails if a target is stopped or gone, so that waiting for it is of no use. What cannot be
    /// found out is no failure. With `may_be_launched`, nor is a name that no instance has yet.
    pub async fn check_not_off(&self, target: &Target, may_be_launched: bool) -> Result<()> {
        let off = |how: &str| Error::new(ErrorKind::Unreachable, format!("{target} is {how}"));
        let gone = || {
            off(&format!(
                "gone from {}, or was never there",
                self.aws().region()
            ))
        };
        let mut retries = Wait::new(ABSENCE_TIME).retries(self.context());
        loop {
            match self.client.presence_of(target).await {
                Ok(Some(Presence::Stopped)) => return Err(off("stopped")),
                Ok(Some(Presence::Gone)) => return Err(gone()),
                Ok(None) if !may_be_launched || matches!(target, Target::Id(_)) => {
                    retries
                        .pause(&format!("{target} to be listed"), gone())
                        .await?;
                }
                _ => return Ok(()),
            }
        }
    }

    /// Returns the content of a document, which is JSON.
    pub async fn document(&self, name: &str) -> Result<serde_json::Value> {
        self.client.document(name).await
    }

    /// Interrupts all work, ends every session, and returns when AWS has been told.
    pub async fn shutdown(&self) {
        self.context().interrupt();
        self.sessions.shutdown(self.context()).await;
    }
}
