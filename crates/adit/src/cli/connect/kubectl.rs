//! kubectl, with a kubeconfig for this one command.

use adit_core::Result;
use adit_remote::Context;
use adit_ssm::destination::Details;
use serde_json::json;

use super::client::{Connection, Invocation};

/// Writes a kubeconfig that dials the tunnel, and checks the certificate under the cluster's own name.
pub fn configure(
    invocation: &mut Invocation,
    connection: &Connection<'_>,
    _: &Context,
) -> Result<()> {
    let name = connection.name;
    let mut cluster = json!({
        "server": format!("https://{}", connection.local),
        "tls-server-name": connection.server.host,
    });
    if let Details::Kubernetes {
        certificate_authority,
    } = &connection.server.details
    {
        cluster["certificate-authority-data"] = json!(certificate_authority);
    }
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": connection.password()}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    });
    let path = invocation.write_file(&config.to_string())?;
    invocation.command.env("KUBECONFIG", path);
    Ok(())
}
