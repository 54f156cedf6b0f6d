//! RDS instances and clusters.

use std::time::SystemTime;

use adit_aws::{Aws, Service, explain};
use adit_core::{Error, Result};
use aws_sdk_rds::Client;
use aws_sdk_rds::types::SourceType;

use super::{address, check_status, classify_reply, single_item};
use crate::Target;
use crate::backend::{Reset, SendOutcome, Server};

/// The statuses in which the database runs and a change is worth trying. They can last for hours.
const USABLE_STATUSES: [&str; 3] = ["available", "backing-up", "storage-optimization"];

/// Describes an instance, and refuses one whose password is not its own to change.
pub(super) async fn describe_instance(aws: &Aws, id: &str) -> Result<Server> {
    let reply = Client::new(&aws.config(Service::Rds))
        .describe_db_instances()
        .db_instance_identifier(id)
        .send()
        .await;
    let found = single_item(
        aws,
        "rds:DescribeDBInstances",
        reply.map(|reply| reply.db_instances),
    )?;
    if let Some(cluster) = found.db_cluster_identifier() {
        return Err(
            Error::failed(format!("it is a member of the cluster {cluster}"))
                .hint("Name that cluster instead."),
        );
    }
    let source = found
        .read_replica_source_db_instance_identifier()
        .or(found.read_replica_source_db_cluster_identifier());
    let endpoint = found.endpoint();
    check_changeable(
        Server {
            engine: found.engine().unwrap_or_default().to_owned(),
            user: found.master_username.clone(),
            address: endpoint.and_then(|endpoint| address(endpoint.address(), endpoint.port)),
            status: found.db_instance_status().unwrap_or_default().to_owned(),
            is_changing: found
                .pending_modified_values()
                .is_some_and(|pending| pending.master_user_password.is_some()),
            ..Server::default()
        },
        source,
        found.master_user_secret.is_some(),
    )
}

/// Describes a cluster, and refuses one whose password is not its own to change.
pub(super) async fn describe_cluster(aws: &Aws, id: &str) -> Result<Server> {
    let reply = Client::new(&aws.config(Service::Rds))
        .describe_db_clusters()
        .db_cluster_identifier(id)
        .send()
        .await;
    let found = single_item(
        aws,
        "rds:DescribeDBClusters",
        reply.map(|reply| reply.db_clusters),
    )?;
    check_changeable(
        Server {
            engine: found.engine().unwrap_or_default().to_owned(),
            user: found.master_username.clone(),
            address: address(found.endpoint(), found.port),
            status: found.status().unwrap_or_default().to_owned(),
            is_changing: found
                .pending_modified_values()
                .is_some_and(|pending| pending.master_user_password.is_some()),
            ..Server::default()
        },
        found.replication_source_identifier(),
        found.master_user_secret.is_some(),
    )
}

fn check_changeable(server: Server, replica_of: Option<&str>, is_managed: bool) -> Result<Server> {
    if let Some(source) = replica_of.filter(|source| !source.is_empty()) {
        return Err(Error::failed(format!("it is a replica of {source}"))
            .hint("Name that database instead: its replicas follow."));
    }
    if is_managed {
        return Err(
            Error::failed("RDS manages its password (manage_master_user_password)")
                .hint("Leave the rotation to RDS, or turn that setting off."),
        );
    }
    if server.engine.starts_with("custom-") {
        return Err(Error::failed(
            "RDS Custom does not take a password through the API",
        ));
    }
    check_status(&server.status)?;
    Ok(Server {
        is_usable: USABLE_STATUSES.contains(&server.status.as_str()),
        ..server
    })
}

/// Sets an instance's master password. ApplyImmediately is left off: a password does not need it,
/// and it would start every queued change.
pub(super) async fn modify_instance(aws: &Aws, id: &str, password: &str) -> SendOutcome {
    let call = Client::new(&aws.config_without_retries(Service::Rds)).modify_db_instance();
    classify_reply(
        "rds:ModifyDBInstance",
        call.db_instance_identifier(id)
            .master_user_password(password)
            .send()
            .await,
    )
}

/// Sets a cluster's master password.
pub(super) async fn modify_cluster(aws: &Aws, id: &str, password: &str) -> SendOutcome {
    let call = Client::new(&aws.config_without_retries(Service::Rds)).modify_db_cluster();
    classify_reply(
        "rds:ModifyDBCluster",
        call.db_cluster_identifier(id)
            .master_user_password(password)
            .send()
            .await,
    )
}

/// Returns the password resets that RDS has logged from `since` on.
pub(super) async fn resets(aws: &Aws, target: &Target, since: SystemTime) -> Result<Vec<Reset>> {
    let (kind, id) = match target {
        Target::RdsInstance(id) => (SourceType::DbInstance, id),
        Target::RdsCluster(id) => (SourceType::DbCluster, id),
        _ => return Ok(Vec::new()),
    };
    let call = Client::new(&aws.config(Service::Rds))
        .describe_events()
        .source_type(kind)
        .source_identifier(id)
        .start_time(since.into());
    let events = call
        .into_paginator()
        .items()
        .send()
        .try_collect()
        .await
        .map_err(|failure| explain("rds:DescribeEvents", &failure))?;
    let recent = events
        .iter()
        .filter(|event| event.date.is_some_and(|date| date >= since.into()));
    Ok(recent
        .filter_map(|event| parse_reset(event.message()?))
        .collect())
}

/// Recognises a reset by its message, because the API does not give an event's id.
fn parse_reset(message: &str) -> Option<Reset> {
    let lower = message.to_lowercase();
    if !lower.contains("reset") || !(lower.contains("password") || lower.contains("credentials")) {
        None
    } else if ["unable", "fail", "error"]
        .iter()
        .any(|word| lower.contains(word))
    {
        Some(Reset::Failed(message.to_owned()))
    } else {
        lower.contains("reset master").then_some(Reset::Done)
    }
}
