//! The API servers of EKS clusters.

use adit_aws::{Aws, Service};
use adit_core::Result;
use aws_sdk_eks::Client;
use http::Uri;

use super::{Details, Network, Server, described};

pub(super) async fn find(aws: &Aws, name: &str) -> Result<Option<Server>> {
    let reply = client(aws).describe_cluster().name(name).send().await;
    let reply = described("eks:DescribeCluster", reply)?;
    let Some(found) = reply.and_then(|reply| reply.cluster) else {
        return Ok(None);
    };
    let url: Uri = found
        .endpoint()
        .and_then(|url| url.parse().ok())
        .unwrap_or_default();
    let address = (url.host(), Some(url.port_u16().unwrap_or(443).into()));
    let details = Details::Kubernetes {
        certificate_authority: found
            .certificate_authority()
            .and_then(|each| each.data.clone()),
    };
    let vpc = found.resources_vpc_config().and_then(|each| each.vpc_id());
    let status = found.status().map(|status| status.as_str());
    Server::new(address, status, details, Network::of(Network::Vpc, vpc)).map(Some)
}

/// Lists the clusters' names, or none if the caller may not.
pub(super) async fn names(aws: &Aws) -> Vec<String> {
    let pages = client(aws).list_clusters().into_paginator().items();
    pages.send().try_collect().await.unwrap_or_default()
}

fn client(aws: &Aws) -> Client {
    Client::new(&aws.config(Service::Eks))
}
