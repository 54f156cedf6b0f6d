//! ElastiCache's AUTH tokens and users.

use adit_aws::{Aws, Service};
use adit_core::{Error, Result};
use aws_sdk_elasticache::Client;
use aws_sdk_elasticache::types::{AuthTokenUpdateStrategyType, ReplicationGroup};

use super::{address, check_status, judge, only};
use crate::backend::{Change, Sent, Server};

pub(super) async fn describe_group(aws: &Aws, id: &str) -> Result<Server> {
    let reply = Client::new(&aws.config(Service::ElastiCache))
        .describe_replication_groups()
        .replication_group_id(id)
        .send()
        .await;
    let found = only(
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
    Ok(Server {
        engine: found.engine().unwrap_or("redis").to_lowercase(),
        user: None,
        address: endpoint(&found),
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

pub(super) async fn describe_user(aws: &Aws, id: &str, wants_address: bool) -> Result<Server> {
    let client = Client::new(&aws.config(Service::ElastiCache));
    let found = only(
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
    let mut groups = Vec::new();
    if wants_address {
        // Without this permission the secret's own host and port serve.
        groups = client
            .describe_replication_groups()
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await
            .unwrap_or_default();
    }
    let group = groups.iter().find(|group| {
        group
            .user_group_ids()
            .iter()
            .any(|id| found.user_group_ids().contains(id))
    });
    Ok(Server {
        engine: found.engine().unwrap_or("redis").to_lowercase(),
        user: found.user_name.clone(),
        address: group.and_then(endpoint),
        is_usable: status == "active",
        is_changing: status == "modifying",
        status,
        token_modified: None,
    })
}

fn endpoint(group: &ReplicationGroup) -> Option<(String, u16)> {
    let endpoint = group
        .configuration_endpoint()
        .or_else(|| group.node_groups().first()?.primary_endpoint())?;
    address(endpoint.address(), endpoint.port)
}

pub(super) async fn modify_group(aws: &Aws, id: &str, change: Change<'_>) -> Sent {
    let (strategy, token) = match change {
        Change::Introduce { new, .. } => (AuthTokenUpdateStrategyType::Rotate, new),
        Change::Retire { keep } => (AuthTokenUpdateStrategyType::Set, keep),
    };
    let call = Client::new(&aws.config_without_retries(Service::ElastiCache))
        .modify_replication_group()
        .replication_group_id(id);
    judge(
        "elasticache:ModifyReplicationGroup",
        call.auth_token(token)
            .auth_token_update_strategy(strategy)
            .apply_immediately(true)
            .send()
            .await,
    )
}

pub(super) async fn modify_user(aws: &Aws, id: &str, change: Change<'_>) -> Sent {
    let passwords = match change {
        Change::Introduce { new, old } => [old, Some(new)],
        Change::Retire { keep } => [None, Some(keep)],
    };
    let call = Client::new(&aws.config_without_retries(Service::ElastiCache))
        .modify_user()
        .user_id(id);
    judge(
        "elasticache:ModifyUser",
        call.set_passwords(Some(
            passwords.into_iter().flatten().map(str::to_owned).collect(),
        ))
        .send()
        .await,
    )
}
