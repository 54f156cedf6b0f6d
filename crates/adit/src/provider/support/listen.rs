//! The arguments `local_host` and `local_port`, which are also results.

use std::net::SocketAddr;

use adit_remote::tunnel::{Listen, reachable};
use adit_tfplugin::{Attr, Diagnostic};

use super::Checked;

/// Reads where to listen.
pub fn listen(host: &Attr<String>, port: &Attr<u16>) -> Checked<Listen> {
    if *port == Attr::Known(0) {
        // Terraform would not let the result differ from the argument.
        return Err(Diagnostic::error(
            "local_port must not be 0",
            "Leave it out, or set it to null, to get a free port.",
        )
        .at("local_port"));
    }
    let default = Listen::default();
    Ok(Listen {
        host: host.cloned().unwrap_or(default.host),
        port: port.cloned().unwrap_or(0),
        ..default
    })
}

/// Fills in whichever of the two was left out.
pub fn listening_on(address: SocketAddr, host: &mut Attr<String>, port: &mut Attr<u16>) {
    if host.known().is_none() {
        *host = Attr::Known(reachable(address).ip().to_string());
    }
    *port = Attr::Known(address.port());
}
