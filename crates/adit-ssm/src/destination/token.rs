//! The tokens with which IAM identities log in. Each is a presigned URL, and making one calls nothing.

use std::time::Duration;

use adit_aws::{Aws, Service};
use adit_core::{ExposeSecret, Result, SecretString};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// The longest that RDS and ElastiCache accept.
const LOGIN_LIFETIME: Duration = Duration::from_mins(15);
/// What AWS's tools sign for. EKS ignores it, and accepts a token for 15 minutes.
const EKS_LIFETIME: Duration = Duration::from_mins(1);

/// Returns the password for an IAM login to RDS. `host` must be RDS's own name for the server.
pub async fn rds(aws: &Aws, host: &str, port: u16, username: &str) -> Result<SecretString> {
    let query = [("Action", "connect"), ("DBUser", username)];
    login(aws, "rds-db", &format!("{host}:{port}"), &query).await
}

/// Returns the password for an IAM login to the cache of this name.
pub async fn cache(
    aws: &Aws,
    name: &str,
    username: &str,
    is_serverless: bool,
) -> Result<SecretString> {
    let mut query = vec![("Action", "connect"), ("User", username)];
    if is_serverless {
        query.push(("ResourceType", "ServerlessCache"));
    }
    login(aws, Service::ElastiCache.name(), name, &query).await
}

/// Returns the bearer token for the EKS cluster of this name.
pub async fn eks(aws: &Aws, name: &str) -> Result<SecretString> {
    let url = aws.endpoint(Service::Sts).await? + "/";
    let query = [("Action", "GetCallerIdentity"), ("Version", "2011-06-15")];
    let headers = [("x-k8s-aws-id", name)];
    let signed = aws
        .presign(Service::Sts.name(), &url, &query, &headers, EKS_LIFETIME)
        .await?;
    let encoded = URL_SAFE_NO_PAD.encode(signed.expose_secret());
    Ok(format!("k8s-aws-v1.{encoded}").into())
}

/// Signs for a host in lower case, as the servers check it, and leaves the scheme off.
async fn login(
    aws: &Aws,
    signing_name: &str,
    authority: &str,
    query: &[(&str, &str)],
) -> Result<SecretString> {
    const SCHEME: &str = "https://";
    let url = format!("{SCHEME}{}/", authority.to_ascii_lowercase());
    let signed = aws
        .presign(signing_name, &url, query, &[], LOGIN_LIFETIME)
        .await?;
    Ok(signed.expose_secret()[SCHEME.len()..].into())
}
