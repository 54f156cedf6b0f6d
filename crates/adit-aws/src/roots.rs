//! The certificate authorities that servers are checked against.

use std::path::Path;
use std::sync::Arc;

use adit_core::{Error, Result, text};
use rustls::{ClientConfig, RootCertStore};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

/// Returns the certificates to trust: those of the PEM file `bundle` if it is given, else the
/// system's, else the built-in ones, since a minimal container often has none.
pub fn certificates(bundle: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let mut found = match bundle {
        Some(path) => read_bundle(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    found.retain(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok());
    if !found.is_empty() {
        return Ok(found);
    }
    match bundle {
        None => {
            tracing::debug!("the system has no CA certificates, so the built-in ones are used");
            Ok(webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec())
        }
        Some(path) => Err(Error::usage(format!(
            "the CA bundle {} holds no certificate",
            path.display()
        ))
        .hint("It must be a PEM file, with -----BEGIN CERTIFICATE----- lines.")),
    }
}

/// Returns a TLS configuration that trusts these certificates and no others.
pub fn client_config(trusted: Vec<CertificateDer<'static>>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::caused("cannot set up TLS", &error))?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

fn read_bundle(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let what = format!("the CA bundle {}", path.display());
    let bytes = crate::files::read(path)
        .map_err(|error| Error::usage(format!("cannot read the CA bundle: {error}")))?;
    // Comments between certificates may be in any encoding.
    let decoded = text::decode(&bytes, &what);
    let pem = decoded.as_ref().map_or(&bytes[..], |text| text.as_bytes());
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|error| Error::usage(format!("{what} is damaged: {error}")))
}
