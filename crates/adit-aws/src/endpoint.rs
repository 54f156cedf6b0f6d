//! The URLs of the calls that the SDK does not make.

use adit_core::{Error, Result};
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_types::SdkConfig;
use aws_types::service_config::ServiceConfigKey;

use crate::{Aws, Service};

impl Aws {
    /// Returns the URL of EC2 or STS, with no slash at its end. It is chosen as the SDK would
    /// choose it: the user's own, or else the region's.
    pub async fn endpoint(&self, service: Service) -> Result<String> {
        let config = self.config(service);
        let own = self
            .endpoint_override(service)
            .map(str::to_owned)
            .or_else(|| configured(&config, service))
            .or_else(|| config.endpoint_url().map(str::to_owned));
        if let Some(url) = own {
            return Ok(url.trim_end_matches('/').to_owned());
        }
        let is_fips = config.use_fips().unwrap_or(false);
        let is_dual_stack = config.use_dual_stack().unwrap_or(false);
        regional(service, self.region(), is_fips, is_dual_stack).await
    }
}

/// Reads `AWS_ENDPOINT_URL_EC2` and the like, and the profile's `services` section.
fn configured(config: &SdkConfig, service: Service) -> Option<String> {
    let id = service.name().to_ascii_uppercase();
    let key = ServiceConfigKey::builder()
        .service_id(&id)
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build();
    config.service_config()?.load_config(key.ok()?)
}

/// EC2's hosts are STS's under another first word, in every partition. So the SDK's rules for STS
/// serve, and adit keeps no table of partitions.
async fn regional(
    service: Service,
    region: &str,
    is_fips: bool,
    is_dual_stack: bool,
) -> Result<String> {
    let name = service.name();
    let failed = |error: &dyn std::error::Error| {
        Error::caused(format!("there is no {name} endpoint in {region}"), error)
    };
    let parameters = Params::builder()
        .region(region)
        .use_fips(is_fips)
        .use_dual_stack(is_dual_stack)
        .build()
        .map_err(|error| failed(&error))?;
    let resolver = DefaultResolver::new();
    let endpoint = resolver.resolve_endpoint(&parameters).await;
    let endpoint = endpoint.map_err(|error| failed(&*error))?;
    Ok(endpoint.url().replacen("//sts", &format!("//{name}"), 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts are those that botocore's rules for EC2 give.
    #[tokio::test]
    async fn each_partition_has_its_own_host() {
        for (region, is_fips, is_dual_stack, host) in [
            ("eu-west-1", false, false, "ec2.eu-west-1.amazonaws.com"),
            ("us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            ("us-east-1", false, true, "ec2.us-east-1.api.aws"),
            (
                "cn-north-1",
                false,
                false,
                "ec2.cn-north-1.amazonaws.com.cn",
            ),
            (
                "us-gov-west-1",
                false,
                false,
                "ec2.us-gov-west-1.amazonaws.com",
            ),
            (
                "us-gov-west-1",
                true,
                false,
                "ec2.us-gov-west-1.amazonaws.com",
            ),
            (
                "us-iso-east-1",
                false,
                false,
                "ec2.us-iso-east-1.c2s.ic.gov",
            ),
        ] {
            let url = regional(Service::Ec2, region, is_fips, is_dual_stack).await;
            assert_eq!(url, Ok(format!("https://{host}")));
        }
    }
}
