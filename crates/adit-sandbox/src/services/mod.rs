//! The APIs, one module for each.

pub(crate) mod databases;
pub(crate) mod documents;
mod ec2;
pub(crate) mod ecs;
pub(crate) mod eks;
mod fleet;
pub(crate) mod kms;
pub(crate) mod lambda;
mod networks;
mod parameters;
pub(crate) mod run_command;
pub(crate) mod secrets;
mod sessions;
pub(crate) mod sts;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;

use crate::Request;
use crate::api::Refusal;
use crate::cloud::{Cloud, RateLimit};

/// How far reads lag behind writes.
const STALE_FOR: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(crate) struct Services {
    pub kms: kms::Keys,
    session_starts: RateLimit,
    commands: run_command::Commands,
    databases: databases::Databases,
    documents: documents::Documents,
    clusters: eks::Clusters,
    tasks: ecs::Tasks,
    functions: lambda::Functions,
    parameters: parameters::Parameters,
    secrets: secrets::Secrets,
}

pub(crate) async fn call(
    cloud: &Arc<Cloud>,
    request: &Request,
) -> Result<Response<Bytes>, Refusal> {
    let result = match request.split_action() {
        ("ssm", "StartSession") => sessions::start(cloud, request),
        ("ssm", "ResumeSession") => sessions::resume(cloud, request),
        ("ssm", "TerminateSession") => sessions::terminate(cloud, request),
        ("ssm", "GetConnectionStatus") => sessions::connection_status(cloud, request),
        ("ssm", "GetDocument") => documents::get(cloud, request),
        ("ssm", "DescribeInstanceInformation") => fleet::information(cloud, request),
        ("ssm", "DescribeInstanceProperties") => fleet::properties(cloud, request),
        ("ssm", "PutParameter" | "GetParameter" | "DeleteParameter") => {
            cloud.services.parameters.call(request)
        }
        ("lambda", _) => {
            return cloud
                .services
                .functions
                .call(request, cloud.config.record)
                .await;
        }
        ("secretsmanager", _) => cloud.services.secrets.call(request, cloud.now()),
        ("ec2", _) => ec2::call(cloud, request),
        ("ecs", _) => ecs::call(cloud, request),
        ("eks", _) => eks::call(cloud, request),
        (_, operation) if networks::OPERATIONS.contains(&operation) => {
            networks::call(cloud, request)
        }
        ("rds" | "elasticache", _) => databases::call(cloud, request),
        ("ssm", _) => run_command::call(cloud, request),
        ("kms", "GenerateDataKey") => cloud.services.kms.generate(request),
        ("sts" | "sso", _) => sts::call(cloud, request),
        _ => Err(Refusal::unknown(request)),
    };
    Ok(request.reply(&result?))
}
