//! ElastiCache's AUTH tokens and users.

use adit_aws::{Aws, Service, explain};
use adit_core::{Error, Result};
use aws_sdk_elasticache::Client;
use aws_sdk_elasticache::types::{AuthTokenUpdateStrategyType, ReplicationGroup};

use super::{address, check_status, classify_reply, single_item};
use crate::server::{Change, Confirmation, Description, Overlap, SendOutcome};
use crate::store::is_transient;

/// Describes a replication group, and refuses one that cannot have an AUTH token.
pub(super) async fn describe_group(aws: &Aws, id: &str) -> Result<Description> {
    let reply = Client::new(&aws.config(Service::ElastiCache))
        .describe_replication_groups()
        .replication_group_id(id)
        .send()
        .await;
    let found = single_item(
        aws,
        "elasticache:DescribeReplicationGroups",
        reply.map(|reply| reply.replication_groups),
    )?;
    if found.transit_encryption_enabled != Some(true) {
        return Err(Error::failed(
            "an AUTH token needs in-transit encryption, which it does not have",
        ));
    }
    if !found.user_group_ids().is_empty() {
        return Err(
            Error::failed("it has users, and no AUTH token").hint("Name one of its users instead.")
        );
    }
    let status = found.status().unwrap_or_default().to_owned();
    check_status(&status)?;
    Ok(Description {
        overlap: Overlap::TwoPasswords,
        confirmation: Confirmation::Status,
        engine: found.engine().unwrap_or("redis").to_lowercase(),
        user: None,
        address: endpoint(&found),
        aliases: other_hosts(&found),
        has_queued_changes: false,
        is_usable: status == "available",
        status,
        is_changing: found
            .pending_modified_values()
            .is_some_and(|pending| pending.auth_token_status.is_some()),
        token_modified: found
            .auth_token_last_modified_date
            .and_then(|date| date.try_into().ok()),
    })
}

/// Describes a user. With `wants_address` it also looks for a group that the user can log in to.
pub(super) async fn describe_user(aws: &Aws, id: &str, wants_address: bool) -> Result<Description> {
    let client = Client::new(&aws.config(Service::ElastiCache));
    let found = single_item(
        aws,
        "elasticache:DescribeUsers",
        client
            .describe_users()
            .user_id(id)
            .send()
            .await
            .map(|reply| reply.users),
    )?;
    if found
        .authentication()
        .and_then(|authentication| authentication.r#type())
        .is_some_and(|kind| kind.as_str() == "iam")
    {
        return Err(Error::failed("it logs in with IAM, and has no password"));
    }
    let status = found.status().unwrap_or_default().to_owned();
    check_status(&status)?;
    let groups = if wants_address {
        list_groups(&client).await?
    } else {
        Vec::new()
    };
    let group = groups.iter().find(|group| {
        group
            .user_group_ids()
            .iter()
            .any(|id| found.user_group_ids().contains(id))
    });
    Ok(Description {
        overlap: Overlap::TwoPasswords,
        confirmation: Confirmation::Status,
        engine: found.engine().unwrap_or("redis").to_lowercase(),
        user: found.user_name.clone(),
        address: group.and_then(endpoint),
        is_usable: status == "active",
        is_changing: status == "modifying",
        status,
        ..Description::default()
    })
}

/// Lists the replication groups, or none without that permission: the secret's own host and port
/// serve then.
async fn list_groups(client: &Client) -> Result<Vec<ReplicationGroup>> {
    let pages = client.describe_replication_groups().into_paginator();
    let listed = pages.items().send().try_collect().await;
    match listed.map_err(|failure| explain("elasticache:DescribeReplicationGroups", &failure)) {
        Err(error) if !is_transient(&error) => Ok(Vec::new()),
        outcome => outcome,
    }
}

fn endpoint(group: &ReplicationGroup) -> Option<(String, u16)> {
    let endpoint = group
        .configuration_endpoint()
        .or_else(|| group.node_groups().first()?.primary_endpoint())?;
    address(endpoint.address(), endpoint.port)
}

/// Returns the names of a group's reader endpoints and nodes.
fn other_hosts(group: &ReplicationGroup) -> Vec<String> {
    let endpoints = group.node_groups().iter().flat_map(|shard| {
        let nodes = shard.node_group_members().iter();
        nodes
            .map(|node| node.read_endpoint())
            .chain([shard.reader_endpoint()])
    });
    endpoints
        .filter_map(|endpoint| endpoint?.address.clone())
        .collect()
}

/// Adds a token with `ROTATE`, or makes it the only one with `SET`.
pub(super) async fn modify_group(aws: &Aws, id: &str, change: Change<'_>) -> SendOutcome {
    let (strategy, token) = match change {
        Change::Introduce { new, .. } => (AuthTokenUpdateStrategyType::Rotate, new.password),
        Change::Retire { keep } => (AuthTokenUpdateStrategyType::Set, keep),
    };
    let call = Client::new(&aws.config_without_retries(Service::ElastiCache))
        .modify_replication_group()
        .replication_group_id(id);
    classify_reply(
        "elasticache:ModifyReplicationGroup",
        call.auth_token(token)
            .auth_token_update_strategy(strategy)
            .apply_immediately(true)
            .send()
            .await,
    )
}

/// Replaces a user's list of passwords.
pub(super) async fn modify_user(aws: &Aws, id: &str, change: Change<'_>) -> SendOutcome {
    let passwords = match change {
        Change::Introduce { new, old, .. } => [old, Some(new.password)],
        Change::Retire { keep } => [None, Some(keep)],
    };
    let call = Client::new(&aws.config_without_retries(Service::ElastiCache))
        .modify_user()
        .user_id(id);
    classify_reply(
        "elasticache:ModifyUser",
        call.set_passwords(Some(
            passwords.into_iter().flatten().map(str::to_owned).collect(),
        ))
        .send()
        .await,
    )
}
