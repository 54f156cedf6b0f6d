//! STS and the SSO portal. Any role can be assumed; one with `mfa` in its name wants a code.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::api::{Refusal, iso_time};
use crate::cloud::{Cloud, random_hex};
use crate::iam::user_id;
use crate::signature::Key;
use crate::{ACCOUNT, Request};

pub const MFA_CODE: &str = "123456";
pub const SSO_TOKEN: &str = "sandbox-sso-token";

pub(super) fn call(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let expiry = SystemTime::now() + Duration::from_hours(1);
    match request.split_action().1 {
        "GetCallerIdentity" => Ok(
            json!({"Account": ACCOUNT, "Arn": request.caller, "UserId": user_id(&request.caller)}),
        ),
        "AssumeRole" | "AssumeRoleWithWebIdentity" => {
            let role = request
                .required("RoleArn")?
                .rsplit('/')
                .next()
                .unwrap_or_default();
            if role.contains("mfa") && request.text("TokenCode") != Some(MFA_CODE) {
                return Err(Refusal::denied(request));
            }
            let key = issue(cloud, role, request.required("RoleSessionName")?);
            Ok(json!({
                "Credentials": {
                    "AccessKeyId": key.id, "SecretAccessKey": key.secret,
                    "SessionToken": key.token, "Expiration": iso_time(expiry),
                },
                "AssumedRoleUser": {"Arn": key.owner, "AssumedRoleId": user_id(&key.owner)},
            }))
        }
        "GetRoleCredentials" if request.header("x-amz-sso_bearer_token") == Some(SSO_TOKEN) => {
            let key = issue(cloud, request.required("role_name")?, "sso");
            Ok(json!({"roleCredentials": {
                "accessKeyId": key.id, "secretAccessKey": key.secret,
                "sessionToken": key.token, "expiration": SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| (now.as_secs() + 3600) * 1000),
            }}))
        }
        "GetRoleCredentials" => {
            Err(Refusal::new("UnauthorizedException", "The SSO token is not valid").status(401))
        }
        _ => Err(Refusal::unknown(request)),
    }
}

fn issue(cloud: &Cloud, role: &str, session: &str) -> Key {
    let key = Key {
        token: Some(random_hex(64)),
        ..Key::new(format!(
            "arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{session}"
        ))
    };
    cloud.issued_keys.lock().push(key.clone());
    key
}
