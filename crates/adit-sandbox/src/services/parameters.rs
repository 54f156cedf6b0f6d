//! Parameter Store.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::STALE_FOR;
use crate::api::Refusal;
use crate::cloud::RateLimit;
use crate::{Request, Sandbox};

/// The account's default quota, which PutParameter and DeleteParameter each have.
const WRITES_PER_SECOND: f64 = 3.0;

#[derive(Default)]
pub(super) struct Parameters {
    /// Each parameter's value and when it was created, by name.
    stored: Mutex<BTreeMap<String, (String, Instant)>>,
    puts: RateLimit,
    deletes: RateLimit,
}

impl Sandbox {
    /// Every parameter's value, by name.
    pub fn parameters(&self) -> BTreeMap<String, String> {
        self.cloud
            .services
            .parameters
            .stored
            .lock()
            .iter()
            .map(|(name, (value, _))| (name.clone(), value.clone()))
            .collect()
    }
}

impl Parameters {
    pub fn call(&self, request: &Request) -> Result<Value, Refusal> {
        let operation = request.split_action().1;
        let is_admitted = match operation {
            "PutParameter" => self.puts.admit(WRITES_PER_SECOND),
            "DeleteParameter" => self.deletes.admit(WRITES_PER_SECOND),
            _ => true,
        };
        if !is_admitted {
            return Err(Refusal::throttled());
        }
        let name = request.required("Name")?;
        let mut all = self.stored.lock();
        let missing = || Refusal::new("ParameterNotFound", "");
        match operation {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_write_is_throttled_at_its_own_quota() {
        let parameters = Parameters::default();
        let started = Instant::now();
        for operation in ["PutParameter", "DeleteParameter"] {
            let head = http::Request::post("/")
                .header("x-amz-target", format!("AmazonSSM.{operation}"))
                .body(());
            let (head, ()) = head.unwrap().into_parts();
            let mut admitted = 0.0;
            for number in 0..50 {
                let body = json!({"Name": format!("/p{number}"), "Value": "v"}).to_string();
                let request = Request::read(&head, body.into(), Some("ssm"));
                if parameters.call(&request).is_ok() {
                    admitted += 1.0;
                }
            }
            let quota = 3.0 * (1.0 + started.elapsed().as_secs_f64());
            assert!((3.0..=quota).contains(&admitted), "{operation}: {admitted}");
        }
    }
}
