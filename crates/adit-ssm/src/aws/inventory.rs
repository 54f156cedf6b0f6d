//! The calls that ask which instances there are.

use std::collections::BTreeMap;

use adit_aws::explain;
use adit_core::{Error, Result};
use adit_remote::{InstanceId, Target};
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::types::{
    InstanceInformation, InstanceInformationStringFilter, InstanceProperty,
    InstancePropertyStringFilter,
};

use super::Client;
use super::ec2::Ec2Instance;
use crate::{Instance, Presence};

const PAGE_SIZE: i32 = 50;
/// The tag that Auto Scaling puts on each of a group's instances.
pub(super) const GROUP_TAG: &str = "aws:autoscaling:groupName";

impl Client {
    /// Lists the registered instances that match. They are ordered by id, except where any will do:
    /// then the best comes first.
    pub async fn describe(&self, target: Option<&Target>) -> Result<Vec<Instance>> {
        let Some(target) = target else {
            return self.registered(Vec::new()).await;
        };
        if let Some((_, instances)) = self.match_as_one_tag(target).await {
            return Ok(instances);
        }
        match target {
            Target::Address(address) => {
                let mut instances = self.registered(Vec::new()).await?;
                instances.retain(|instance| instance.address == Some(address.to_string()));
                Ok(instances)
            }
            Target::Containers(name) => Box::pin(self.ready_containers(name)).await,
            Target::Vpc(id) => Box::pin(self.jump_hosts(id)).await,
            _ => self.registered(filters(target)).await,
        }
    }

    /// Returns the keys and values by which Run Command selects a target.
    pub async fn run_command_filters(&self, target: &Target) -> Result<Vec<(String, String)>> {
        if target.is_container() {
            return Err(
                Error::usage("Run Command does not reach containers").hint("Leave --via out.")
            );
        }
        if let Some((tag, _)) = self.match_as_one_tag(target).await {
            return Ok(filters(&tag));
        }
        if !matches!(target, Target::Address(_)) {
            return Ok(filters(target));
        }
        match &self.describe(Some(target)).await?[..] {
            [only] => Ok(filters(&Target::Id(only.id.clone()))),
            _ => Err(Error::usage(format!(
                "{target} is not the address of exactly one instance"
            ))
            .hint("Name the instances by a tag.")),
        }
    }

    /// Returns the target's reading as one tag and its instances, if that reading matches any.
    async fn match_as_one_tag(&self, target: &Target) -> Option<(Target, Vec<Instance>)> {
        let tag = target.as_one_tag()?;
        let instances = self.registered(filters(&tag)).await.ok()?;
        (!instances.is_empty()).then_some((tag, instances))
    }

    /// Lists the registered instances that pass every filter, by id.
    pub(super) async fn registered(&self, filters: Vec<(String, String)>) -> Result<Vec<Instance>> {
        let filters: Vec<_> = filters
            .into_iter()
            .filter_map(|(key, value)| {
                InstanceInformationStringFilter::builder()
                    .key(key)
                    .values(value)
                    .build()
                    .ok()
            })
            .collect();
        let call = self
            .ssm
            .describe_instance_information()
            .set_filters((!filters.is_empty()).then_some(filters))
            .max_results(PAGE_SIZE);
        let reply = self
            .send(|| call.clone().into_paginator().items().send().try_collect())
            .await;
        let rows = rows("ssm:DescribeInstanceInformation", reply)?;
        let mut instances: Vec<_> = rows.into_iter().filter_map(instance).collect();
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(instances)
    }

    /// Returns the Name tags of one instance or of all, by id.
    pub async fn names(&self, only: Option<&InstanceId>) -> Result<BTreeMap<String, String>> {
        let rows = self.properties(only).await?.into_iter();
        Ok(rows
            .filter_map(|row| row.instance_id.zip(row.name))
            .collect())
    }

    /// Asks whether an instance is running, stopped or gone.
    pub async fn presence(&self, instance: &InstanceId) -> Result<Presence> {
        let listed = self.listed_presence(instance).await?;
        Ok(listed.unwrap_or(Presence::Gone))
    }

    /// Asks the same of a target, where the best of its instances counts. It gives `None` if AWS
    /// lists none, as it also does for a few seconds after a launch.
    pub async fn presence_of(&self, target: &Target) -> Result<Option<Presence>> {
        if let Target::Id(id) = target {
            return self.listed_presence(id).await;
        }
        Ok(match self.ec2_instances(target).await? {
            Some(instances) if instances.is_empty() => None,
            Some(instances) if instances.iter().all(Ec2Instance::is_off) => Some(Presence::Stopped),
            _ => Some(Presence::Running),
        })
    }

    async fn listed_presence(&self, instance: &InstanceId) -> Result<Option<Presence>> {
        if instance.container_parts().is_some() {
            return Ok(Some(match Box::pin(self.container(instance)).await? {
                Some(container) if !container.is_gone() => Presence::Running,
                _ => Presence::Gone,
            }));
        }
        let rows = self.properties(Some(instance)).await?;
        let Some(row) = rows.first() else {
            return Ok(None);
        };
        let state = row.instance_state().unwrap_or_default().to_lowercase();
        Ok(Some(match state.as_str() {
            "terminated" | "shutting-down" => Presence::Gone,
            "stopped" | "stopping" => Presence::Stopped,
            _ => Presence::Running,
        }))
    }

    async fn properties(&self, only: Option<&InstanceId>) -> Result<Vec<InstanceProperty>> {
        let filter = only.and_then(|id| {
            InstancePropertyStringFilter::builder()
                .key("InstanceIds")
                .values(id.as_str())
                .build()
                .ok()
        });
        let call = self
            .ssm
            .describe_instance_properties()
            .set_filters_with_operator(filter.map(|filter| vec![filter]))
            .max_results(PAGE_SIZE);
        let reply = self
            .send(|| call.clone().into_paginator().items().send().try_collect())
            .await;
        rows("ssm:DescribeInstanceProperties", reply)
    }
}

/// Returns the keys and values by which Systems Manager selects a target. It has none for an
/// address, a container or a VPC.
pub(super) fn filters(target: &Target) -> Vec<(String, String)> {
    let tag = |key: &str, value: &str| (format!("tag:{key}"), value.to_owned());
    match target {
        Target::Id(id) => vec![("InstanceIds".to_owned(), id.to_string())],
        Target::Tag { key, value } => vec![tag(key, value)],
        Target::Tags(tags) => tags.iter().map(|(key, value)| tag(key, value)).collect(),
        Target::Group(name) => vec![tag(GROUP_TAG, name)],
        Target::Address(_) | Target::Containers(_) | Target::Vpc(_) => Vec::new(),
    }
}

fn instance(row: InstanceInformation) -> Option<Instance> {
    let platform: Vec<String> = [row.platform_name, row.platform_version]
        .into_iter()
        .flatten()
        .collect();
    Some(Instance {
        id: InstanceId::new(row.instance_id?),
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

/// Returns a listing's rows. AWS refuses a filter for an id that it does not know, which means none.
fn rows<T, E>(action: &str, reply: Result<Vec<T>, SdkError<E>>) -> Result<Vec<T>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match reply {
        Err(failure) if failure.code() == Some("InvalidInstanceId") => Ok(Vec::new()),
        other => other.map_err(|failure| explain(action, &failure)),
    }
}
