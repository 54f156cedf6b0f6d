//! Which instances there are.

use std::collections::BTreeMap;

use adit_aws::explain;
use adit_core::{Error, ErrorKind, Result};
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::types::{
    InstanceInformation, InstanceInformationStringFilter, InstanceProperty,
    InstancePropertyStringFilter,
};
use serde::Serialize;

use crate::{InstanceId, Remote, Target, Wait};

const PAGE: i32 = 50;
const MOST_NAMED_IN_ERRORS: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Instance {
    pub id: InstanceId,
    pub name: Option<String>,
    pub address: Option<String>,
    pub platform: Option<String>,
    pub agent_version: Option<String>,
    /// `Online`, `ConnectionLost` or `Inactive`.
    pub agent_status: String,
    #[serde(skip)]
    pub is_windows: bool,
}

impl Instance {
    pub fn is_online(&self) -> bool {
        self.agent_status == "Online"
    }

    fn from_row(row: InstanceInformation) -> Option<Self> {
        let platform: Vec<String> = [row.platform_name, row.platform_version]
            .into_iter()
            .flatten()
            .collect();
        Some(Self {
            id: InstanceId(row.instance_id?),
            name: row.name.filter(|name| !name.is_empty()),
            address: row.ip_address,
            platform: (!platform.is_empty()).then(|| platform.join(" ")),
            agent_version: row.agent_version,
            agent_status: row
                .ping_status
                .map(|status| status.as_str().to_owned())
                .unwrap_or_default(),
            is_windows: row
                .platform_type
                .is_some_and(|kind| kind.as_str() == "Windows"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Running,
    Stopped,
    /// Terminated, or not known to Systems Manager.
    Gone,
}

impl Remote {
    /// The registered instances that match, by id. AWS leaves out those that are stopped.
    pub async fn instances(&self, target: Option<&Target>) -> Result<Vec<Instance>> {
        let filter = target.and_then(|target| {
            let (key, value) = target.filter();
            InstanceInformationStringFilter::builder()
                .key(key)
                .values(value)
                .build()
                .ok()
        });
        let request = self
            .shared
            .ssm
            .describe_instance_information()
            .set_filters(filter.map(|filter| vec![filter]));
        let pages = request.max_results(PAGE).into_paginator();
        let rows = rows(
            "ssm:DescribeInstanceInformation",
            pages.items().send().try_collect().await,
        )?;
        let mut instances: Vec<_> = rows.into_iter().filter_map(Instance::from_row).collect();
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(instances)
    }

    /// Also fills in Name tags, which take another call and another permission.
    pub async fn named_instances(&self, target: Option<&Target>) -> Result<Vec<Instance>> {
        let only = match target {
            Some(Target::Id(id)) => Some(id),
            _ => None,
        };
        let (instances, properties) = tokio::join!(self.instances(target), self.properties(only));
        let mut instances = instances?;
        match properties {
            Ok(rows) => {
                let mut names: BTreeMap<_, _> = rows
                    .into_iter()
                    .filter_map(|row| row.instance_id.zip(row.name))
                    .collect();
                for instance in &mut instances {
                    instance.name = names.remove(instance.id.as_str()).or(instance.name.take());
                }
            }
            Err(error) => self.reporter.warn(&error.context("names are left out")),
        }
        Ok(instances)
    }

    /// Every match, of which there must be one at least.
    pub async fn resolve_all(&self, target: &Target, wait: Wait) -> Result<Vec<InstanceId>> {
        match target {
            Target::Id(id) => Ok(vec![id.clone()]),
            Target::Tag { .. } => Ok(self
                .matches(target, wait)
                .await?
                .into_iter()
                .map(|instance| instance.id)
                .collect()),
        }
    }

    /// The one instance that `target` names.
    pub async fn resolve(&self, target: &Target, wait: Wait) -> Result<InstanceId> {
        if let Target::Id(id) = target {
            return Ok(id.clone());
        }
        let mut found = self.matches(target, wait).await?;
        if found.len() == 1 {
            return Ok(found.remove(0).id);
        }
        let mut listed: Vec<String> = found
            .iter()
            .take(MOST_NAMED_IN_ERRORS)
            .map(|instance| format!("{} ({})", instance.id, instance.agent_status))
            .collect();
        listed.extend((found.len() > listed.len()).then(|| "…".to_owned()));
        Err(
            Error::usage(format!("{target} matches {} instances", found.len()))
                .detail(listed.join("\n"))
                .hint("Name one of them by its id. To run a command on them all, use `adit exec --all`."),
        )
    }

    /// The matches that may serve as a hop to another host, those that are online first.
    pub(crate) async fn hops(&self, target: &Target, wait: Wait) -> Result<Vec<InstanceId>> {
        if let Target::Id(id) = target {
            return Ok(vec![id.clone()]);
        }
        let mut instances = self.matches(target, wait).await?;
        instances.sort_by_key(|instance| !instance.is_online());
        Ok(instances.into_iter().map(|instance| instance.id).collect())
    }

    /// `false` also where the caller may not ask.
    pub async fn is_windows(&self, id: &InstanceId) -> bool {
        self.instances(Some(&Target::Id(id.clone())))
            .await
            .is_ok_and(|known| known.iter().any(|instance| instance.is_windows))
    }

    pub async fn presence(&self, id: &InstanceId) -> Result<Presence> {
        let rows = self.properties(Some(id)).await?;
        Ok(
            match rows
                .first()
                .map(|row| row.instance_state().unwrap_or_default().to_lowercase())
                .as_deref()
            {
                None | Some("terminated" | "shutting-down") => Presence::Gone,
                Some("stopped" | "stopping") => Presence::Stopped,
                Some(_) => Presence::Running,
            },
        )
    }

    async fn matches(&self, target: &Target, wait: Wait) -> Result<Vec<Instance>> {
        loop {
            let instances = self.interruptible(self.instances(Some(target))).await?;
            if !instances.is_empty() {
                self.reporter.progress_done();
                return Ok(instances);
            }
            let error = Error::new(ErrorKind::NotFound, format!("no instance in {} matches {target}", self.aws().region()))
                .hint("`adit ls` lists those that Systems Manager knows. Check the region and the account.");
            wait.pause(self, &format!("{target} to register"), error)
                .await?;
        }
    }

    async fn properties(&self, only: Option<&InstanceId>) -> Result<Vec<InstanceProperty>> {
        let filter = only.and_then(|id| {
            InstancePropertyStringFilter::builder()
                .key("InstanceIds")
                .values(id.as_str())
                .build()
                .ok()
        });
        let request = self
            .shared
            .ssm
            .describe_instance_properties()
            .set_filters_with_operator(filter.map(|filter| vec![filter]));
        let pages = request.max_results(PAGE).into_paginator();
        rows(
            "ssm:DescribeInstanceProperties",
            pages.items().send().try_collect().await,
        )
    }
}

/// AWS refuses a filter for an id that it does not know.
fn rows<T, E>(action: &str, reply: Result<Vec<T>, SdkError<E>>) -> Result<Vec<T>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match reply {
        Err(failure) if failure.code() == Some("InvalidInstanceId") => Ok(Vec::new()),
        other => other.map_err(|failure| explain(action, &failure)),
    }
}
