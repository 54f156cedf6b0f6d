//! Parameter Store.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::STALE_FOR;
use crate::api::Refusal;
use crate::{Request, Sandbox};

/// Each with its value, and when it was created.
#[derive(Default)]
pub(super) struct Parameters(Mutex<BTreeMap<String, (String, Instant)>>);

impl Sandbox {
    pub fn parameters(&self) -> BTreeMap<String, String> {
        self.cloud
            .services
            .parameters
            .0
            .lock()
            .iter()
            .map(|(name, (value, _))| (name.clone(), value.clone()))
            .collect()
    }
}

impl Parameters {
    pub fn call(&self, request: &Request) -> Result<Value, Refusal> {
        let (name, mut all) = (request.required("Name")?, self.0.lock());
        let missing = || Refusal::new("ParameterNotFound", "");
        match request.split_action().1 {
            "PutParameter" if all.contains_key(name) && request.parameters["Overwrite"] != true => {
                Err(Refusal::new(
                    "ParameterAlreadyExists",
                    "The parameter exists",
                ))
            }
            "PutParameter" => {
                request.required("Value")?.clone_into(
                    &mut all
                        .entry(name.to_owned())
                        .or_insert((String::new(), Instant::now()))
                        .0,
                );
                Ok(json!({"Version": 1, "Tier": "Standard"}))
            }
            "DeleteParameter" => all.remove(name).map(|_| json!({})).ok_or_else(missing),
            _ => {
                let (value, _) = all
                    .get(name)
                    .filter(|(_, created)| created.elapsed() > STALE_FOR)
                    .ok_or_else(missing)?;
                Ok(json!({"Parameter": {"Name": name, "Type": "String", "Value": value}}))
            }
        }
    }
}
