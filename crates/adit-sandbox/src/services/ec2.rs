//! EC2, as far as finding and starting instances goes.

use std::sync::Arc;

use regex::Regex;
use serde_json::{Value, json};

use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Instance, Power, Request, VPC};

pub(super) fn call(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    match request.split_action().1 {
        "DescribeInstances" => describe(cloud, request),
        "StartInstances" => change_power(cloud, request, Power::Stopped, Instance::start),
        "StopInstances" => change_power(cloud, request, Power::Running, |instance| {
            instance.set_power(Power::Stopped)
        }),
        "DescribeSubnets" => {
            let subnet = json!({"subnetId": request.required("SubnetId.1")?, "vpcId": VPC});
            Ok(json!({"subnetSet": {"item": subnet}}))
        }
        _ => Err(Refusal::unknown(request)),
    }
}

/// Cuts a page before it filters, as EC2 does, so a page can be empty and still have a next one.
fn describe(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let number = |name, default| request.text(name).map_or(Ok(default), str::parse::<usize>);
    let (Ok(start), Ok(size @ 5..=1000)) = (number("NextToken", 0), number("MaxResults", 1000))
    else {
        return Err(Refusal::new(
            "InvalidParameterValue",
            "MaxResults or NextToken is not valid",
        ));
    };
    let mut instances = named(cloud, request)?;
    if instances.is_empty() {
        instances = cloud.all_instances();
    }
    let next = (start + size < instances.len()).then(|| (start + size).to_string());
    let mut page: Vec<_> = instances.into_iter().skip(start).take(size).collect();
    for filter in (1..).map(|number| format!("Filter.{number}")) {
        let Some(name) = request.text(&format!("{filter}.Name")) else {
            break;
        };
        let patterns: Vec<Regex> = list(request, &format!("{filter}.Value"))
            .filter_map(pattern)
            .collect();
        let mut kept = Vec::new();
        for instance in page {
            let values = values(&instance, name)?;
            if values
                .iter()
                .any(|value| patterns.iter().any(|each| each.is_match(value)))
            {
                kept.push(instance);
            }
        }
        page = kept;
    }
    let reservation =
        |instance: &Arc<Instance>| json!({"instancesSet": {"item": description(instance)}});
    let reservations: Vec<Value> = page.iter().map(reservation).collect();
    Ok(json!({"reservationSet": {"item": reservations}, "nextToken": next}))
}

/// Applies `change` to each named instance that is in the state `from`.
fn change_power(
    cloud: &Cloud,
    request: &Request,
    from: Power,
    change: fn(&Instance),
) -> Result<Value, Refusal> {
    let mut changed = Vec::new();
    for instance in named(cloud, request)? {
        if instance.power() == Power::Terminated {
            let message = format!("The instance '{}' is terminated", instance.id);
            return Err(Refusal::new("IncorrectInstanceState", message));
        }
        if instance.power() == from {
            change(&instance);
        }
        changed
            .push(json!({"instanceId": instance.id, "currentState": {"name": state(&instance)}}));
    }
    Ok(json!({"instancesSet": {"item": changed}}))
}

fn named(cloud: &Cloud, request: &Request) -> Result<Vec<Arc<Instance>>, Refusal> {
    let all = cloud.all_instances();
    let find = |id: &str| {
        let found = all.iter().find(|instance| instance.id == id).cloned();
        found.ok_or_else(|| {
            Refusal::new(
                "InvalidInstanceID.NotFound",
                format!("The instance ID '{id}' does not exist"),
            )
        })
    };
    list(request, "InstanceId").map(find).collect()
}

/// The values of `NAME.1`, `NAME.2` and so on.
fn list<'a>(request: &'a Request, name: &str) -> impl Iterator<Item = &'a str> {
    (1..usize::MAX).map_while(move |number| request.text(&format!("{name}.{number}")))
}

/// A filter's value, in which `*` and `?` are wildcards unless a backslash stands before them.
fn pattern(value: &str) -> Option<Regex> {
    let mut expression = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match character {
            '*' => expression += ".*",
            '?' => expression += ".?",
            '\\' => expression += &regex::escape(&characters.next()?.to_string()),
            plain => expression += &regex::escape(&plain.to_string()),
        }
    }
    Regex::new(&format!("^{expression}$")).ok()
}

/// What a filter of this name is held against.
fn values(instance: &Instance, filter: &str) -> Result<Vec<String>, Refusal> {
    if let Some(key) = filter.strip_prefix("tag:") {
        return Ok(Vec::from_iter(instance.tag(key)));
    }
    Ok(match filter {
        "instance-id" => vec![instance.id.clone()],
        "instance-state-name" => vec![state(instance).to_owned()],
        "private-ip-address" => vec![instance.address.clone()],
        "tag-key" => instance.tags().into_iter().map(|(key, _)| key).collect(),
        "vpc-id" => vec![instance.vpc()],
        _ => {
            let message = format!("The sandbox cannot filter by {filter}");
            return Err(Refusal::new("InvalidParameterValue", message));
        }
    })
}

fn state(instance: &Instance) -> &'static str {
    match instance.power() {
        Power::Running | Power::ConnectionLost => "running",
        Power::Stopped => "stopped",
        Power::Terminated => "terminated",
    }
}

fn description(instance: &Instance) -> Value {
    let tags = instance.tags().into_iter();
    let tags: Vec<Value> = tags
        .map(|(key, value)| json!({"key": key, "value": value}))
        .collect();
    json!({
        "instanceId": instance.id,
        "instanceState": {"name": state(instance)},
        "privateIpAddress": instance.address,
        "vpcId": instance.vpc(),
        "tagSet": {"item": tags},
    })
}
