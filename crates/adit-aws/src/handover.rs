//! Passing a login on to another process, which has no terminal to ask on.

use std::time::SystemTime;

use adit_core::Result;
use serde::{Deserialize, Serialize};

use crate::{Aws, Keys, Options};

/// A login that another process can continue with [`Aws::take_over`].
///
/// It holds secrets in the clear once it is serialized: send it through a pipe, and nowhere else.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    /// What the other process needs to renew the credentials.
    options: Options,
    /// The role session name, which its renewals must keep.
    session_name: String,
    keys: Keys,
    expiry: Option<SystemTime>,
}

impl Aws {
    /// Returns the current credentials, and all that is needed to renew them.
    pub async fn hand_over(&self) -> Result<Handover> {
        let credentials = self.credentials.current().await?;
        let keys = Keys {
            access_key: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(Into::into),
        };
        Ok(Handover {
            options: self.options().clone(),
            session_name: self.credentials.resolver().session_name.clone(),
            keys,
            expiry: credentials.expiry(),
        })
    }

    /// Continues another process's login, without looking for credentials until those expire.
    pub async fn take_over(handover: Handover) -> Result<Self> {
        let credentials = handover.keys.to_credentials(handover.expiry);
        let load = Self::load_with(handover.options, handover.session_name, Some(credentials));
        Box::pin(load).await
    }
}

/// Serializes a secret in the clear, for `#[serde(with = "exposed")]`.
pub(crate) mod exposed {
    use adit_core::{ExposeSecret, SecretString};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(secret: &SecretString, to: S) -> Result<S::Ok, S::Error> {
        secret.expose_secret().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SecretString, D::Error> {
        String::deserialize(from).map(Into::into)
    }

    /// Does the same for a secret that may be absent.
    pub mod optional {
        use super::{Deserialize, Deserializer, ExposeSecret, SecretString, Serialize, Serializer};

        #[expect(clippy::ref_option, reason = "serde's signature")]
        pub fn serialize<S: Serializer>(
            secret: &Option<SecretString>,
            to: S,
        ) -> Result<S::Ok, S::Error> {
            secret
                .as_ref()
                .map(ExposeSecret::expose_secret)
                .serialize(to)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Option<SecretString>, D::Error> {
            Ok(Option::<String>::deserialize(from)?.map(Into::into))
        }
    }
}
