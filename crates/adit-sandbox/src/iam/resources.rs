//! The resources that IAM checks for each action.

use crate::cloud::Cloud;
use crate::services::documents::{self, PREFERENCES};
use crate::services::{ecs, lambda, run_command, secrets};
use crate::{ACCOUNT, Instance, REGION, Request};

/// Something that a request acts on.
pub(super) struct Resource {
    pub arn: String,
    pub tags: Vec<(String, String)>,
}

/// Every resource that a policy must allow this request on.
pub(super) fn of(cloud: &Cloud, request: &Request) -> Vec<Resource> {
    let text = |name| request.text(name).unwrap_or_default();
    let one = match request.split_action() {
        ("ssm", "StartSession") => {
            let name = request.text("DocumentName").unwrap_or(PREFERENCES);
            return vec![target(cloud, text("Target")), document(name)];
        }
        ("ssm", "SendCommand") => {
            let instances = run_command::targets(cloud, request).unwrap_or_default();
            let instances = instances.iter().map(|each| instance(each));
            return instances.chain([document(text("DocumentName"))]).collect();
        }
        ("ecs", "ExecuteCommand") => {
            let cluster = ecs::last_part(text("cluster"));
            return vec![
                named("ecs", "cluster/", cluster),
                task(request, text("task")),
            ];
        }
        ("ecs", "DescribeTasks") => {
            let tasks = request.parameters["tasks"].as_array().into_iter().flatten();
            return tasks
                .filter_map(|each| Some(task(request, each.as_str()?)))
                .collect();
        }
        ("ec2", "StartInstances" | "StopInstances") => target(cloud, text("InstanceId.1")),
        ("eks", "DescribeCluster") => named("eks", "cluster/", ecs::last_part(&request.path)),
        ("rds", "DescribeDBSubnetGroups") => named("rds", "subgrp:", text("DBSubnetGroupName")),
        ("ssm", "GetConnectionStatus") => target(cloud, text("Target")),
        ("ssm", "GetDocument") => document(text("Name")),
        ("ssm", "ResumeSession" | "TerminateSession") => session(cloud, text("SessionId")),
        // AWS documents no tag condition for this action, so none is met.
        ("ssmmessages", _) => {
            let id = request.path.rsplit('/').next().unwrap_or_default();
            named("ssm", "session/", id)
        }
        ("ssm", "GetParameter" | "PutParameter" | "DeleteParameter") => {
            named("ssm", "parameter/", text("Name").trim_start_matches('/'))
        }
        ("kms", _) => named("kms", "key/", text("KeyId").trim_start_matches("alias/")),
        ("lambda", _) => {
            let mut name = lambda::function_name(request);
            if let Some(qualifier) = request.text("Qualifier") {
                name = format!("{name}:{qualifier}");
            }
            named("lambda", "function:", &name)
        }
        ("secretsmanager", "CreateSecret") => untagged(secrets::arn(text("Name"))),
        ("secretsmanager", _) => untagged(secrets::arn(secrets::name_of(text("SecretId")))),
        ("rds", "DescribeDBInstances" | "ModifyDBInstance") => {
            named("rds", "db:", text("DBInstanceIdentifier"))
        }
        ("rds", "DescribeDBClusters" | "ModifyDBCluster") => {
            named("rds", "cluster:", text("DBClusterIdentifier"))
        }
        ("elasticache", "DescribeReplicationGroups" | "ModifyReplicationGroup") => named(
            "elasticache",
            "replicationgroup:",
            text("ReplicationGroupId"),
        ),
        ("elasticache", "DescribeCacheClusters") => {
            named("elasticache", "cluster:", text("CacheClusterId"))
        }
        ("elasticache", "DescribeServerlessCaches") => named(
            "elasticache",
            "serverlesscache:",
            text("ServerlessCacheName"),
        ),
        ("elasticache", "DescribeUsers" | "ModifyUser") => {
            named("elasticache", "user:", text("UserId"))
        }
        _ => untagged("*".to_owned()),
    };
    vec![one]
}

fn target(cloud: &Cloud, target: &str) -> Resource {
    if let Some(container) = target.strip_prefix("ecs:") {
        let cluster_and_task: Vec<&str> = container.split('_').take(2).collect();
        return named("ecs", "task/", &cluster_and_task.join("/"));
    }
    match cloud.all_instances().iter().find(|each| each.id == target) {
        Some(known) => instance(known),
        None => named("ec2", "instance/", target),
    }
}

fn task(request: &Request, reference: &str) -> Resource {
    let cluster = ecs::last_part(request.text("cluster").unwrap_or("default"));
    named(
        "ecs",
        "task/",
        &format!("{cluster}/{}", ecs::last_part(reference)),
    )
}

fn instance(instance: &Instance) -> Resource {
    Resource {
        tags: instance.tags(),
        ..named("ec2", "instance/", &instance.id)
    }
}

/// The ARN of a document that AWS owns has no account in it.
fn document(reference: &str) -> Resource {
    let name = documents::name_of(reference);
    if name.starts_with("AWS-") {
        return untagged(format!("arn:aws:ssm:{REGION}::document/{name}"));
    }
    named("ssm", "document/", name)
}

fn session(cloud: &Cloud, id: &str) -> Resource {
    let tags = cloud.iam.session_tags.lock().get(id).cloned();
    let tags = tags.into_iter().flatten();
    Resource {
        tags: tags.map(|(key, value)| (key.to_owned(), value)).collect(),
        ..named("ssm", "session/", id)
    }
}

/// A call that names no resource, such as a listing, needs the right to all of that kind.
fn named(service: &str, kind: &str, name: &str) -> Resource {
    let name = if name.is_empty() { "*" } else { name };
    untagged(format!("arn:aws:{service}:{REGION}:{ACCOUNT}:{kind}{name}"))
}

fn untagged(arn: String) -> Resource {
    Resource {
        arn,
        tags: Vec::new(),
    }
}
