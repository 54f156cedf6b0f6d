//! RDS instances and clusters.

use std::time::SystemTime;

use adit_aws::{Aws, Service, explain};
use adit_core::{Error, Result};
use aws_sdk_rds::Client;
use aws_sdk_rds::types::{ClusterPendingModifiedValues, SourceType};

use super::{address, check_status, classify_reply, single_item};
use crate::Target;
use crate::server::{Description, Reset, SendOutcome};

/// The statuses in which the database runs and a change is worth trying. They can last for hours.
const USABLE_STATUSES: [&str; 3] = ["available", "backing-up", "storage-optimization"];

/// An instance or a cluster, with what decides whether its password is its own to change.
pub(crate) struct Found {
    pub description: Description,
    /// The cluster that this instance is a member of.
    cluster: Option<String>,
    /// The database that it is a replica of.
    source: Option<String>,
    is_managed: bool,
}

/// Describes an instance or a cluster.
pub(crate) async fn find(aws: &Aws, target: &Target) -> Result<Found> {
    let mut found = match target {
        Target::RdsCluster(id) => Box::pin(find_cluster(aws, id)).await?,
        _ => Box::pin(find_instance(aws, target.id())).await?,
    };
    found.description.is_usable = USABLE_STATUSES.contains(&found.description.status.as_str());
    found.source.take_if(|source| source.is_empty());
    Ok(found)
}

async fn find_instance(aws: &Aws, id: &str) -> Result<Found> {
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
    let source = found
        .read_replica_source_db_instance_identifier()
        .or(found.read_replica_source_db_cluster_identifier());
    let endpoint = found.endpoint();
    Ok(Found {
        description: Description {
            engine: found.engine().unwrap_or_default().to_owned(),
            user: found.master_username.clone(),
            address: endpoint.and_then(|endpoint| address(endpoint.address(), endpoint.port)),
            status: found.db_instance_status().unwrap_or_default().to_owned(),
            is_changing: found
                .pending_modified_values()
                .is_some_and(|pending| pending.master_user_password.is_some()),
            aliases: found.read_replica_db_instance_identifiers().to_vec(),
            ..Description::default()
        },
        cluster: found.db_cluster_identifier.clone(),
        source: source.map(str::to_owned),
        is_managed: found.master_user_secret.is_some(),
    })
}

async fn find_cluster(aws: &Aws, id: &str) -> Result<Found> {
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
    let members = found.db_cluster_members().iter();
    let aliases = members
        .filter_map(|member| member.db_instance_identifier.clone())
        .chain(found.reader_endpoint.clone())
        .chain(found.custom_endpoints().iter().cloned());
    let has_queued_changes = found
        .pending_modified_values
        .clone()
        .is_some_and(|mut pending| {
            pending.master_user_password = None;
            pending != ClusterPendingModifiedValues::builder().build()
        });
    Ok(Found {
        description: Description {
            engine: found.engine().unwrap_or_default().to_owned(),
            user: found.master_username.clone(),
            address: address(found.endpoint(), found.port),
            status: found.status().unwrap_or_default().to_owned(),
            is_changing: found
                .pending_modified_values()
                .is_some_and(|pending| pending.master_user_password.is_some()),
            aliases: aliases.collect(),
            has_queued_changes,
            ..Description::default()
        },
        cluster: None,
        source: found.replication_source_identifier.clone(),
        is_managed: found.master_user_secret.is_some(),
    })
}

impl Found {
    /// Returns the description, unless the password cannot be changed there.
    pub fn into_changeable(self) -> Result<Description> {
        if let Some(cluster) = self.cluster {
            return Err(
                Error::failed(format!("it is a member of the cluster {cluster}"))
                    .hint("Name that cluster instead."),
            );
        }
        if let Some(source) = self.source {
            return Err(Error::failed(format!("it is a replica of {source}"))
                .hint("Name that database instead: its replicas follow."));
        }
        if self.is_managed {
            return Err(
                Error::failed("RDS manages its password (manage_master_user_password)")
                    .hint("Leave the rotation to RDS, or turn that setting off."),
            );
        }
        if self.description.engine.starts_with("custom-") {
            return Err(Error::failed(
                "RDS Custom does not take a password through the API",
            ));
        }
        check_status(&self.description.status)?;
        Ok(self.description)
    }
}

/// Returns whether the server keeps a password for its maintenance window unless it is told not to.
/// DocumentDB, which answers on RDS's API, does.
pub(super) fn needs_apply_immediately(server: &Description) -> bool {
    server.engine == "docdb"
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
pub(super) async fn modify_cluster(
    aws: &Aws,
    id: &str,
    server: &Description,
    password: &str,
) -> SendOutcome {
    let call = Client::new(&aws.config_without_retries(Service::Rds)).modify_db_cluster();
    classify_reply(
        "rds:ModifyDBCluster",
        call.db_cluster_identifier(id)
            .set_apply_immediately(needs_apply_immediately(server).then_some(true))
            .master_user_password(password)
            .send()
            .await,
    )
}

/// Returns the password resets that RDS has logged from `since` on.
pub(crate) async fn resets(aws: &Aws, target: &Target, since: SystemTime) -> Result<Vec<Reset>> {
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
