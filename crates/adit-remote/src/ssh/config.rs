//! The server's side of the handshake: its name, keys and algorithms.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result};
use aws_lc_rs::agreement;
use russh::keys::PrivateKey;
use russh::keys::ssh_encoding::{Decode, Decoder, Encode};
use russh::keys::ssh_key::private::{EcdsaKeypair, Ed25519Keypair};
use russh::server::Config;
use russh::{MethodKind, MethodSet, Preferred, SshId, cipher, kex};

/// OpenSSH's client says that its output has no reader only to a server whose name starts like this.
const NAME: &str = concat!("SSH-2.0-OpenSSH_adit_", env!("CARGO_PKG_VERSION"));

/// Returns the settings of a server with these host keys and ways to log in.
pub(super) fn config(keys: Vec<PrivateKey>, methods: &[MethodKind]) -> Arc<Config> {
    // What FIPS clients need beyond russh's defaults.
    let curves = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384];
    let defaults = Preferred::DEFAULT;
    Arc::new(Config {
        server_id: SshId::Standard(NAME.into()),
        keys,
        methods: MethodSet::from(methods),
        preferred: Preferred {
            kex: [&defaults.kex[..], &curves].concat().into(),
            cipher: [&defaults.cipher[..], &[cipher::AES_128_GCM]]
                .concat()
                .into(),
            ..defaults
        },
        // Every client first asks which methods there are, and must not be made to wait for that.
        auth_rejection_time_initial: Some(Duration::ZERO),
        auth_rejection_time: Duration::from_millis(100),
        inactivity_timeout: None,
        ..Config::default()
    })
}

/// Returns the Ed25519 key that `seed` stands for.
pub(super) fn ed25519_key(seed: &[u8; 32]) -> PrivateKey {
    Ed25519Keypair::from_seed(seed).into()
}

/// Returns the P-256 key that `seed` stands for, for clients that may not use Ed25519.
pub(super) fn ecdsa_key(seed: &[u8; 32]) -> Result<PrivateKey> {
    let build = || -> Result<PrivateKey, Box<dyn std::error::Error>> {
        // Below the curve's order, and of full length as a signed number.
        let mut secret = *seed;
        secret[0] = secret[0] & 0x3f | 0x40;
        let private = agreement::PrivateKey::from_private_key(&agreement::ECDH_P256, &secret)?;
        let public = private.compute_public_key()?;
        let mut wire = Vec::new();
        for field in [&b"nistp256"[..], public.as_ref(), &secret] {
            field.encode(&mut wire)?;
        }
        Ok(EcdsaKeypair::decode(&mut Decoder::from_bytes(&wire)?)?.into())
    };
    build().map_err(|error| Error::caused("cannot make a host key", &*error))
}
