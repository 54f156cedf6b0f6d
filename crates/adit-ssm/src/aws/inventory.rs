//! The calls that ask which instances there are.

use std::collections::BTreeMap;

use adit_aws::explain;
use adit_core::Result;
use adit_remote::{InstanceId, Target};
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::types::{
    InstanceInformation, InstanceInformationStringFilter, InstanceProperty,
    InstancePropertyStringFilter,
};

use super::Client;
use crate::{Instance, Presence};

const PAGE_SIZE: i32 = 50;

impl Client {
    /// Lists the registered instances that match, by id.
    pub async fn describe(&self, target: Option<&Target>) -> Result<Vec<Instance>> {
        let filter = target.and_then(|target| {
            let (key, value) = filter(target);
            InstanceInformationStringFilter::builder()
                .key(key)
                .values(value)
                .build()
                .ok()
        });
        let call = self
            .ssm
            .describe_instance_information()
            .set_filters(filter.map(|filter| vec![filter]))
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
        let rows = self.properties(Some(instance)).await?;
        let Some(row) = rows.first() else {
            return Ok(Presence::Gone);
        };
        let state = row.instance_state().unwrap_or_default().to_lowercase();
        Ok(match state.as_str() {
            "terminated" | "shutting-down" => Presence::Gone,
            "stopped" | "stopping" => Presence::Stopped,
            _ => Presence::Running,
        })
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

/// Returns the key and the value by which Systems Manager selects a target.
pub(crate) fn filter(target: &Target) -> (String, &str) {
    match target {
        Target::Id(id) => ("InstanceIds".to_owned(), id.as_str()),
        Target::Tag { key, value } => (format!("tag:{key}"), value),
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
