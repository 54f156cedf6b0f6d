//! Passing a login on to another process, which has no terminal to ask on.

use std::time::SystemTime;

use adit_core::{ExposeSecret, Result};
use aws_credential_types::Credentials;
use serde::{Deserialize, Serialize};

use crate::{Aws, Keys, Options};

/// Holds secrets in the clear once it is serialized: send it through a pipe, and nowhere else.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    /// For renewing the credentials.
    options: Options,
    keys: Keys,
    expiry: Option<SystemTime>,
}

impl Aws {
    pub async fn hand_over(&self) -> Result<Handover> {
        let credentials = self.credentials.current().await?;
        let keys = Keys {
            access_key: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(Into::into),
        };
        Ok(Handover {
            options: self.credentials.options().clone(),
            keys,
            expiry: credentials.expiry(),
        })
    }

    pub async fn take_over(
        Handover {
            options,
            keys,
            expiry,
        }: Handover,
    ) -> Result<Self> {
        let token = keys.token.map(|token| token.expose_secret().to_owned());
        let credentials = Credentials::new(
            keys.access_key,
            keys.secret_key.expose_secret(),
            token,
            expiry,
            "handover",
        );
        Box::pin(Self::load_with(options, Some(credentials))).await
    }
}

pub(crate) mod exposed {
    use adit_core::{ExposeSecret, SecretString};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(secret: &SecretString, to: S) -> Result<S::Ok, S::Error> {
        secret.expose_secret().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SecretString, D::Error> {
        String::deserialize(from).map(Into::into)
    }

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
