//! RDS instances and clusters.

use adit_aws::{Aws, Service};
use adit_core::Result;
use aws_sdk_rds::Client;

use super::{Details, Network, Server, described, first_found};

/// Finds a cluster's writer or an instance. A cluster and its member may share their name.
pub(super) async fn find(aws: &Aws, name: &str) -> Result<Option<Server>> {
    let client = client(aws);
    match name.split(':').nth(5) {
        Some("db") => instance(&client, name).await,
        Some(_) => cluster(&client, name).await,
        None => {
            let (cluster, instance) = tokio::join!(cluster(&client, name), instance(&client, name));
            first_found([cluster, instance])
        }
    }
}

/// Lists the names of instances and clusters, as far as the caller may.
pub(super) async fn names(aws: &Aws) -> Vec<String> {
    let client = client(aws);
    let instances = client.describe_db_instances().into_paginator().items();
    let clusters = client.describe_db_clusters().into_paginator().items();
    let (instances, clusters) = tokio::join!(
        instances.send().try_collect(),
        clusters.send().try_collect()
    );
    let instances = instances.into_iter().flatten();
    let clusters = clusters.into_iter().flatten();
    instances
        .filter_map(|instance| instance.db_instance_identifier)
        .chain(clusters.filter_map(|cluster| cluster.db_cluster_identifier))
        .collect()
}

pub(super) async fn vpc_of_subnet_group(aws: &Aws, name: &str) -> Result<Option<String>> {
    let call = client(aws).describe_db_subnet_groups();
    let reply = call.db_subnet_group_name(name).send().await;
    let reply = described("rds:DescribeDBSubnetGroups", reply)?;
    Ok(reply.and_then(|reply| reply.db_subnet_groups?.pop()?.vpc_id))
}

fn client(aws: &Aws) -> Client {
    Client::new(&aws.config(Service::Rds))
}

async fn instance(client: &Client, name: &str) -> Result<Option<Server>> {
    let call = client.describe_db_instances().db_instance_identifier(name);
    let reply = described("rds:DescribeDBInstances", Box::pin(call.send()).await)?;
    let Some(found) = reply.and_then(|reply| reply.db_instances?.pop()) else {
        return Ok(None);
    };
    let details = Details::Database {
        engine: found.engine().unwrap_or_default().to_owned(),
        master_user: found.master_username.clone(),
        database: found.db_name.clone(),
        has_iam_login: found.iam_database_authentication_enabled != Some(false),
    };
    let address = found.endpoint().map(|each| (each.address(), each.port));
    let vpc = found.db_subnet_group().and_then(|group| group.vpc_id());
    let network = Network::of(Network::Vpc, vpc);
    Server::new(
        address.unwrap_or_default(),
        found.db_instance_status(),
        details,
        network,
    )
    .map(Some)
}

async fn cluster(client: &Client, name: &str) -> Result<Option<Server>> {
    let call = client.describe_db_clusters().db_cluster_identifier(name);
    let reply = described("rds:DescribeDBClusters", Box::pin(call.send()).await)?;
    let Some(found) = reply.and_then(|reply| reply.db_clusters?.pop()) else {
        return Ok(None);
    };
    let details = Details::Database {
        engine: found.engine().unwrap_or_default().to_owned(),
        master_user: found.master_username.clone(),
        database: found.database_name.clone(),
        has_iam_login: found.iam_database_authentication_enabled != Some(false),
    };
    let network = Network::of(Network::DatabaseSubnetGroup, found.db_subnet_group());
    Server::new(
        (found.endpoint(), found.port),
        found.status(),
        details,
        network,
    )
    .map(Some)
}
