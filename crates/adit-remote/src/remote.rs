//! The starting point of all work on other machines.

use std::sync::Arc;

use adit_core::{Result, SharedReporter};

use crate::runner::Pool;
use crate::{Context, Host, InstanceId, Login, Target, Transport, Wait};

/// A transport, with the runners that are kept open through it. Clones share both.
#[derive(Clone)]
pub struct Remote {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) runners: Arc<Pool>,
    context: Context,
}

impl Remote {
    /// Creates a remote that sends progress and warnings to `reporter`.
    pub fn new(transport: Arc<dyn Transport>, reporter: SharedReporter) -> Self {
        Self {
            transport,
            runners: Arc::default(),
            context: Context::new(reporter),
        }
    }

    /// Returns the same remote with another listener for progress and warnings.
    pub fn reporting_to(&self, reporter: SharedReporter) -> Self {
        Self {
            context: self.context.reporting_to(reporter),
            ..self.clone()
        }
    }

    /// Returns the same remote out of an interruption's reach, for clean-up.
    pub fn uninterrupted(&self) -> Self {
        Self {
            context: self.context.uninterrupted(),
            ..self.clone()
        }
    }

    /// Returns the context in which its work is reported and interrupted.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Finds the one instance that `target` names.
    pub async fn resolve(&self, target: &Target, wait: Wait) -> Result<InstanceId> {
        self.transport.resolve(target, wait, &self.context).await
    }

    /// Finds the host of a login. `wait` covers finding it now and connecting to it later.
    pub async fn host(&self, login: &Login, wait: Wait) -> Result<Host> {
        let instance = self.resolve(&login.target, wait).await?;
        Ok(self.host_by_id(instance, login.user.clone(), wait))
    }

    /// Returns the host of an instance that is already known.
    pub fn host_by_id(&self, instance: InstanceId, user: Option<String>, wait: Wait) -> Host {
        Host {
            remote: self.clone(),
            instance,
            user,
            wait,
        }
    }
}
