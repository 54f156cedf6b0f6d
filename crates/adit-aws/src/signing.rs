//! Signing what the SDK does not send itself.

use std::fmt::Write as _;
use std::time::{Duration, SystemTime};

use adit_core::{Error, Result, SecretString};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Aws, Service};

/// What SigV4 escapes in a query.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

impl Aws {
    /// Adds SigV4 headers to a GET without a body. Of its own headers only `host` is signed.
    pub async fn sign(&self, service: Service, request: &mut http::Request<()>) -> Result<()> {
        self.sign_with_body(service, request, &[]).await
    }

    /// Does the same for a request of any method, whose body is `body`.
    pub(crate) async fn sign_with_body<B>(
        &self,
        service: Service,
        request: &mut http::Request<B>,
        body: &[u8],
    ) -> Result<()> {
        let credentials = match self.credentials.current().await {
            Err(error) if self.options().credentials_optional => {
                tracing::info!("the request is not signed: {error}");
                return Ok(());
            }
            found => found?,
        };
        let host = request
            .headers()
            .get(http::header::HOST)
            .and_then(|host| host.to_str().ok())
            .map(|host| ("host", host));
        let signable = SignableRequest::new(
            request.method().as_str(),
            request.uri().to_string(),
            host.into_iter(),
            SignableBody::Bytes(body),
        );
        let signable = signable.map_err(|error| cannot_sign(&error))?;
        self.signature(
            credentials,
            service.name(),
            signable,
            SigningSettings::default(),
        )?
        .apply_to_request_http1x(request);
        Ok(())
    }

    /// Returns the URL of a GET with its signature in the query, spelt as the aws CLI spells it.
    ///
    /// `url` has no query yet. Whoever sends the request must send `headers` too. Nothing is called.
    pub async fn presign(
        &self,
        signing_name: &str,
        url: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
        lifetime: Duration,
    ) -> Result<SecretString> {
        let credentials = self.credentials.current().await?;
        let mut url = url.to_owned();
        append_query(&mut url, query.iter().copied());
        let signable =
            SignableRequest::new("GET", &url, headers.iter().copied(), SignableBody::empty());
        let signable = signable.map_err(|error| cannot_sign(&error))?;
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(lifetime);
        let signature = self.signature(credentials, signing_name, signable, settings)?;
        let mut added = signature.params().to_vec();
        added.sort_by_key(|(name, _)| *name == "X-Amz-Signature");
        append_query(
            &mut url,
            added.iter().map(|(name, value)| (*name, &**value)),
        );
        Ok(url.into())
    }

    fn signature(
        &self,
        credentials: Credentials,
        signing_name: &str,
        request: SignableRequest<'_>,
        settings: SigningSettings,
    ) -> Result<SigningInstructions> {
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region())
            .name(signing_name)
            .time(SystemTime::now())
            .settings(settings)
            .build()
            .map_err(|error| cannot_sign(&error))?
            .into();
        let signed = sign(request, &parameters).map_err(|error| cannot_sign(&error))?;
        Ok(signed.into_parts().0)
    }
}

fn append_query<'a>(url: &mut String, pairs: impl Iterator<Item = (&'a str, &'a str)>) {
    for (name, value) in pairs {
        let separator = if url.contains('?') { '&' } else { '?' };
        let value = utf8_percent_encode(value, RESERVED);
        let _ = write!(url, "{separator}{name}={value}");
    }
}

fn cannot_sign(error: &dyn std::error::Error) -> Error {
    Error::caused("cannot sign a request", error)
}
