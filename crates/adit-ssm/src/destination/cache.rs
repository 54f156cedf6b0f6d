//! ElastiCache's replication groups, serverless caches and single clusters.

use adit_aws::{Aws, Service};
use adit_core::Result;
use aws_sdk_elasticache::Client;
use aws_sdk_elasticache::types::{CacheCluster, Endpoint};

use super::{Details, Network, Server, described, first_found};

/// Finds a cache of any of the three kinds. The commonest takes one call.
pub(super) async fn find(aws: &Aws, name: &str) -> Result<Option<Server>> {
    let client = client(aws);
    let group = group(&client, name).await;
    if let Ok(Some(_)) = group {
        return group;
    }
    let (serverless, node) = tokio::join!(serverless(&client, name), node(&client, name));
    first_found([group, serverless, node])
}

/// Lists the names of replication groups and serverless caches, as far as the caller may.
pub(super) async fn names(aws: &Aws) -> Vec<String> {
    let client = client(aws);
    let groups = client
        .describe_replication_groups()
        .into_paginator()
        .items();
    let caches = client.describe_serverless_caches().into_paginator().items();
    let (groups, caches) = tokio::join!(groups.send().try_collect(), caches.send().try_collect());
    let groups = groups.into_iter().flatten();
    let caches = caches.into_iter().flatten();
    groups
        .filter_map(|group| group.replication_group_id)
        .chain(caches.filter_map(|cache| cache.serverless_cache_name))
        .collect()
}

/// Returns the VPC of a cache cluster, which only its subnet group knows.
pub(super) async fn vpc_of_node(aws: &Aws, id: &str) -> Result<Option<String>> {
    let client = client(aws);
    let node = describe_node(&client, id).await?;
    let Some(name) = node.and_then(|node| node.cache_subnet_group_name) else {
        return Ok(None);
    };
    let call = client.describe_cache_subnet_groups();
    let reply = call.cache_subnet_group_name(name).send().await;
    let reply = described("elasticache:DescribeCacheSubnetGroups", reply)?;
    Ok(reply.and_then(|reply| reply.cache_subnet_groups?.pop()?.vpc_id))
}

fn client(aws: &Aws) -> Client {
    Client::new(&aws.config(Service::ElastiCache))
}

async fn group(client: &Client, name: &str) -> Result<Option<Server>> {
    let call = client
        .describe_replication_groups()
        .replication_group_id(name);
    let reply = described(
        "elasticache:DescribeReplicationGroups",
        Box::pin(call.send()).await,
    )?;
    let Some(found) = reply.and_then(|reply| reply.replication_groups?.pop()) else {
        return Ok(None);
    };
    let primary = found
        .node_groups()
        .first()
        .and_then(|each| each.primary_endpoint());
    let endpoint = found.configuration_endpoint().or(primary);
    let details = details(found.engine(), found.transit_encryption_enabled, false);
    let member = found.member_clusters().first().map(String::as_str);
    let network = Network::of(Network::CacheNode, member);
    Server::new(address(endpoint), found.status(), details, network).map(Some)
}

async fn serverless(client: &Client, name: &str) -> Result<Option<Server>> {
    let call = client
        .describe_serverless_caches()
        .serverless_cache_name(name);
    let reply = described(
        "elasticache:DescribeServerlessCaches",
        Box::pin(call.send()).await,
    )?;
    let Some(found) = reply.and_then(|reply| reply.serverless_caches?.pop()) else {
        return Ok(None);
    };
    let details = details(found.engine(), Some(true), true);
    let network = Network::of(
        Network::Subnet,
        found.subnet_ids().first().map(String::as_str),
    );
    Server::new(address(found.endpoint()), found.status(), details, network).map(Some)
}

async fn node(client: &Client, name: &str) -> Result<Option<Server>> {
    let Some(found) = describe_node(client, name).await? else {
        return Ok(None);
    };
    let first = found.cache_nodes().first().and_then(|node| node.endpoint());
    let endpoint = found.configuration_endpoint().or(first);
    let details = details(found.engine(), found.transit_encryption_enabled, false);
    let network = Network::CacheNode(name.to_owned());
    Server::new(
        address(endpoint),
        found.cache_cluster_status(),
        details,
        network,
    )
    .map(Some)
}

async fn describe_node(client: &Client, id: &str) -> Result<Option<CacheCluster>> {
    let call = client.describe_cache_clusters().cache_cluster_id(id);
    let reply = Box::pin(call.show_cache_node_info(true).send()).await;
    let reply = described("elasticache:DescribeCacheClusters", reply)?;
    Ok(reply.and_then(|reply| reply.cache_clusters?.pop()))
}

fn details(engine: Option<&str>, has_tls: Option<bool>, is_serverless: bool) -> Details {
    Details::Cache {
        engine: engine.unwrap_or("redis").to_lowercase(),
        has_tls: has_tls == Some(true),
        is_serverless,
    }
}

fn address(endpoint: Option<&Endpoint>) -> (Option<&str>, Option<i32>) {
    endpoint.map_or((None, None), |endpoint| (endpoint.address(), endpoint.port))
}
