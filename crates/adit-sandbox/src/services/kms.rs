//! Data keys, which open only under the encryption context that they were made with.

use std::collections::HashMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::Request;
use crate::api::Refusal;
use crate::cloud::random_bytes;

/// The sandbox's one KMS key.
pub const KMS_KEY: &str = "alias/sandbox-sessions";

#[derive(Default)]
pub(crate) struct Keys(Mutex<HashMap<String, (Vec<u8>, Value)>>);

impl Keys {
    pub(super) fn generate(&self, request: &Request) -> Result<Value, Refusal> {
        if request.required("KeyId")? != KMS_KEY {
            return Err(Refusal::new("NotFoundException", "There is no such key"));
        }
        let length = request.parameters["NumberOfBytes"]
            .as_u64()
            .and_then(|length| length.try_into().ok());
        let Some(length @ 1..=1024) = length else {
            return Err(Refusal::invalid("NumberOfBytes must be between 1 and 1024"));
        };
        let (key, blob) = (random_bytes(length), STANDARD.encode(random_bytes(48)));
        let reply =
            json!({"KeyId": KMS_KEY, "Plaintext": STANDARD.encode(&key), "CiphertextBlob": blob});
        self.0
            .lock()
            .insert(blob, (key, request.parameters["EncryptionContext"].clone()));
        Ok(reply)
    }

    pub fn decrypt(&self, blob: &str, context: &Value) -> Option<Vec<u8>> {
        let (key, made_with) = self.0.lock().remove(blob)?;
        (made_with == *context).then_some(key)
    }
}
