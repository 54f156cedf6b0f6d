//! IAM: who a caller is, and whether the sandbox's policies allow a request.
//!
//! [`policy`] reads and evaluates a policy, and [`resources`] says what a request acts on.

mod policy;
mod resources;
mod syntax;

use std::collections::BTreeMap;

use parking_lot::Mutex;

use self::policy::Effect;
pub use self::policy::Policy;
use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::{Request, Sandbox};

/// The values that conditions and policy variables read. The keys are in lower case.
type Context = BTreeMap<String, String>;

/// The policies in force, and what is needed to apply them.
pub(crate) struct Iam {
    policies: Mutex<Vec<Policy>>,
    /// The tags that AWS gives each session, by its id. They outlast the session.
    session_tags: Mutex<BTreeMap<String, [(&'static str, String); 2]>>,
    denials: Mutex<Vec<String>>,
}

impl Sandbox {
    /// From now on, allows only what these policies allow, in place of [`crate::Config::policies`].
    pub fn set_policies(&self, policies: impl IntoIterator<Item = Policy>) {
        *self.cloud.iam.policies.lock() = policies.into_iter().collect();
    }

    /// What the policies have denied so far, as `ACTION on RESOURCE`, once each.
    pub fn policy_denials(&self) -> Vec<String> {
        self.cloud.iam.denials.lock().clone()
    }
}

impl Iam {
    pub fn new(policies: Vec<Policy>) -> Self {
        Self {
            policies: Mutex::new(policies),
            session_tags: Mutex::default(),
            denials: Mutex::default(),
        }
    }

    /// Tags a new session with the caller that started it, and with its target.
    pub fn tag_session(&self, id: &str, caller: &str, target: &str) {
        let tags = [
            ("aws:ssmmessages:session-id", user_id(caller)),
            ("aws:ssmmessages:target-id", target.to_owned()),
        ];
        self.session_tags.lock().insert(id.to_owned(), tags);
    }
}

/// Refuses a request unless the policies allow it on every resource that it acts on.
///
/// Getting credentials is left outside them, so that one policy can stand for a user or for a role.
pub(crate) fn authorize(cloud: &Cloud, request: &Request) -> Result<(), Refusal> {
    let policies = cloud.iam.policies.lock();
    let is_exempt = request.caller.is_empty() || matches!(request.split_action().0, "sts" | "sso");
    if policies.is_empty() || is_exempt {
        return Ok(());
    }
    let action = &request.action;
    for resource in resources::of(cloud, request) {
        let context = context(&request.caller, &resource.tags);
        let effects = policies
            .iter()
            .filter_map(|policy| policy.evaluate(action, &resource.arn, &context));
        let why = match effects.max() {
            Some(Effect::Allow) => continue,
            Some(Effect::Deny) => "with an explicit deny in an identity-based policy".to_owned(),
            None => format!("because no identity-based policy allows the {action} action"),
        };
        let denial = format!("{action} on {}", resource.arn);
        let mut denials = cloud.iam.denials.lock();
        if !denials.contains(&denial) {
            denials.push(denial);
        }
        let detail = format!(" on resource: {} {why}", resource.arn);
        return Err(Refusal::denied(request).with_detail(&detail));
    }
    Ok(())
}

/// The `aws:userid` of a caller's ARN. A role's is its own id and the role session's name.
pub(crate) fn user_id(caller: &str) -> String {
    let unique_id = |prefix: &str, name: &str| format!("{prefix}{}", hex::encode_upper(name));
    match caller.split('/').collect::<Vec<_>>()[..] {
        [_, role, session] => format!("{}:{session}", unique_id("AROA", role)),
        [_, user] => unique_id("AIDA", user),
        _ => String::new(),
    }
}

fn context(caller: &str, tags: &[(String, String)]) -> Context {
    let mut context = Context::from([("aws:userid".to_owned(), user_id(caller))]);
    // A role has no user name, so a statement that uses this variable never applies to one.
    if let Some((_, name)) = caller.split_once(":user/") {
        context.insert("aws:username".to_owned(), name.to_owned());
    }
    for (key, value) in tags {
        for prefix in syntax::TAG_PREFIXES {
            context.insert(format!("{prefix}{}", key.to_lowercase()), value.clone());
        }
    }
    context
}
