//! The two listings of instances.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Instance, Power, Request};

/// Leaves out stopped and terminated instances, and gives no EC2 instance's name. One that is
/// rebooting still shows as online.
pub(super) fn information(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let describe = |instance: &Arc<Instance>| {
        let power = instance.registered_power()?;
        matches!(power, Power::Running | Power::ConnectionLost)
            .then(|| common_fields(cloud, instance, power))
    };
    let rows = matching(cloud, &request.parameters["Filters"])?
        .iter()
        .filter_map(describe)
        .collect();
    request.page("InstanceInformationList", rows, 10)
}

pub(super) fn properties(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let describe = |instance: &Arc<Instance>| {
        let power = instance
            .registered_power()
            .filter(|power| *power != Power::Terminated)?;
        let mut row = common_fields(cloud, instance, power);
        row["Name"] = instance.tag("Name").into();
        row["InstanceState"] = if power == Power::Stopped {
            "stopped"
        } else {
            "running"
        }
        .into();
        Some(row)
    };
    let rows = matching(cloud, &request.parameters["FiltersWithOperator"])?
        .iter()
        .filter_map(describe)
        .collect();
    request.page("InstanceProperties", rows, 10)
}

/// The instances that pass every filter of `[{"Key", "Values"}]`.
pub(super) fn matching(cloud: &Cloud, filters: &Value) -> Result<Vec<Arc<Instance>>, Refusal> {
    let filters = filters.as_array().map_or(&[][..], Vec::as_slice);
    let key = |filter: &Value| filter["Key"].as_str().unwrap_or_default().to_owned();
    let tag_filters = filters
        .iter()
        .filter(|filter| key(filter).starts_with("tag:"))
        .count();
    if tag_filters > 0 && tag_filters < filters.len() {
        return Err(Refusal::invalid(
            "A tag filter cannot be combined with another kind",
        ));
    }
    let mut instances = cloud.all_instances();
    for filter in filters {
        let (key, values) = (
            key(filter),
            filter["Values"].as_array().cloned().unwrap_or_default(),
        );
        if key != "InstanceIds" && !key.starts_with("tag:") {
            return Err(Refusal::new(
                "InvalidInstanceInformationFilterValue",
                format!("The sandbox cannot filter by {key}"),
            ));
        }
        instances.retain(|instance| {
            let value = key
                .strip_prefix("tag:")
                .map_or(Some(instance.id.clone()), |tag| instance.tag(tag));
            values.contains(&json!(value))
        });
    }
    Ok(instances)
}

fn common_fields(cloud: &Cloud, instance: &Instance, power: Power) -> Value {
    let (kind, name) = if instance.is_windows() {
        ("Windows", "Windows Server")
    } else {
        ("Linux", "Sandbox Linux")
    };
    json!({
        "InstanceId": instance.id,
        "PingStatus": if power == Power::Running { "Online" } else { "ConnectionLost" },
        "AgentVersion": cloud.config.agent_version,
        "PlatformType": kind,
        "PlatformName": name,
        "ResourceType": "EC2Instance",
        "IPAddress": instance.address,
        "ComputerName": format!("ip-{}.ec2.internal", instance.address.replace('.', "-")),
    })
}
