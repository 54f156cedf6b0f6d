//! Signing a request that the SDK does not send itself.

use std::time::SystemTime;

use adit_core::{Error, Result};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;

use crate::{Aws, Service};

impl Aws {
    /// Adds SigV4 headers to a GET without a body. Of its own headers only `host` is signed.
    pub async fn sign(&self, service: Service, request: &mut http::Request<()>) -> Result<()> {
        let failed = |error: &dyn std::error::Error| Error::caused("cannot sign a request", error);
        let identity = match self.credentials.current().await {
            Err(error) if self.options().credentials_optional => {
                tracing::info!("the request is not signed: {error}");
                return Ok(());
            }
            found => found?.into(),
        };
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region())
            .name(service.name())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| failed(&error))?
            .into();
        let host = request
            .headers()
            .get(http::header::HOST)
            .and_then(|host| host.to_str().ok())
            .map(|host| ("host", host));
        let url = request.uri().to_string();
        let signed = SignableRequest::new("GET", url, host.into_iter(), SignableBody::empty())
            .and_then(|signable| sign(signable, &parameters))
            .map_err(|error| failed(&error))?;
        signed.into_parts().0.apply_to_request_http1x(request);
        Ok(())
    }
}
