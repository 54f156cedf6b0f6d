//! The calls of RDS and ElastiCache that lead from a server to its VPC, and serverless caches.
//!
//! Each server has a subnet group of its own name, and each replication group one member.

use serde_json::{Value, json};

use super::databases::{self, MEMBER_SUFFIX};
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{DatabaseKind, Request, VPC};

pub(super) const OPERATIONS: [&str; 4] = [
    "DescribeDBSubnetGroups",
    "DescribeCacheSubnetGroups",
    "DescribeCacheClusters",
    "DescribeServerlessCaches",
];

pub(super) fn call(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let all = databases::all(cloud);
    let missing = |code| Refusal::new(code, "It was not found").status(404);
    let subnet_group = |parameter, code| {
        let name = request.required(parameter)?;
        let group = json!({parameter: name, "VpcId": VPC});
        all.contains_key(name)
            .then_some(group)
            .ok_or_else(|| missing(code))
    };
    match request.split_action().1 {
        "DescribeDBSubnetGroups" => {
            let group = subnet_group("DBSubnetGroupName", "DBSubnetGroupNotFoundFault")?;
            Ok(json!({"DBSubnetGroups": {"DBSubnetGroup": group}}))
        }
        "DescribeCacheSubnetGroups" => {
            let group = subnet_group("CacheSubnetGroupName", "CacheSubnetGroupNotFoundFault")?;
            Ok(json!({"CacheSubnetGroups": {"CacheSubnetGroup": group}}))
        }
        "DescribeCacheClusters" => {
            let id = request.required("CacheClusterId")?;
            let found = id
                .strip_suffix(MEMBER_SUFFIX)
                .and_then(|group| all.get_key_value(group));
            let (group, cache) = found.ok_or_else(|| missing("CacheClusterNotFound"))?;
            let node = json!({"Endpoint": {"Address": cache.host, "Port": cache.port}});
            let shows_nodes = request.text("ShowCacheNodeInfo") == Some("true");
            Ok(json!({"CacheClusters": {"CacheCluster": {
                "CacheClusterId": id, "CacheClusterStatus": "available", "Engine": cache.engine, "CacheSubnetGroupName": group,
                "TransitEncryptionEnabled": true, "CacheNodes": {"CacheNode": shows_nodes.then_some(node)},
            }}}))
        }
        _ => {
            let wanted = request.text("ServerlessCacheName");
            let caches: Vec<Value> = all
                .iter()
                .filter(|(_, cache)| cache.kind == DatabaseKind::CacheGroup && cache.is_serverless)
                .filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name))
                .map(|(name, cache)| json!({
                    "ServerlessCacheName": name, "Status": "available", "Engine": cache.engine,
                    "Endpoint": {"Address": cache.host, "Port": cache.port}, "SubnetIds": {"SubnetId": "subnet-00000000000000001"},
                }))
                .collect();
            if wanted.is_some() && caches.is_empty() {
                return Err(missing("ServerlessCacheNotFoundFault"));
            }
            Ok(json!({"ServerlessCaches": {"member": caches}}))
        }
    }
}
