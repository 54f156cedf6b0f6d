//! EKS, which only says where a cluster's API server is.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{ACCOUNT, REGION, Request, Sandbox, VPC};

/// Each cluster's description, by name.
#[derive(Default)]
pub(super) struct Clusters(Mutex<BTreeMap<String, Value>>);

impl Sandbox {
    /// Adds a cluster whose API server is `https://NAME.eks.localhost:PORT`, under this authority's PEM.
    pub fn add_eks_cluster(&self, name: &str, port: u16, authority: &str) {
        let description = json!({
            "name": name,
            "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}"),
            "status": "ACTIVE",
            "endpoint": format!("https://{name}.eks.localhost:{port}"),
            "certificateAuthority": {"data": STANDARD.encode(authority)},
            "resourcesVpcConfig": {"vpcId": VPC, "endpointPrivateAccess": true, "endpointPublicAccess": false},
        });
        let mut clusters = self.cloud.services.clusters.0.lock();
        clusters.insert(name.to_owned(), description);
    }
}

pub(crate) fn has_clusters(cloud: &Cloud) -> bool {
    !cloud.services.clusters.0.lock().is_empty()
}

pub(super) fn call(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let clusters = cloud.services.clusters.0.lock();
    let Some(name) = request.path.strip_prefix("/clusters/") else {
        return Ok(json!({"clusters": clusters.keys().collect::<Vec<_>>()}));
    };
    let cluster = clusters.get(name).ok_or_else(|| {
        Refusal::new(
            "ResourceNotFoundException",
            format!("No cluster found for name: {name}."),
        )
        .status(404)
    })?;
    Ok(json!({"cluster": cluster}))
}
