//! Session Manager's API.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::Refusal;
use crate::cloud::Cloud;
use crate::session::{Document, Session};
use crate::{Instance, Request};

const STARTS_PER_SECOND: f64 = 3.0;
/// A container that ECS does not list, which runs on the first instance.
const CONTAINER: &str = "ecs:sandbox_task_runtime";

pub(super) fn start(cloud: &Arc<Cloud>, request: &Request) -> Result<Value, Refusal> {
    if !cloud.services.session_starts.admit(STARTS_PER_SECOND) {
        return Err(Refusal::throttled());
    }
    let target = request.required("Target")?;
    if request
        .text("Reason")
        .is_some_and(|reason| !(1..=256).contains(&reason.chars().count()))
    {
        return Err(Refusal::invalid("Reason must have 1 to 256 characters"));
    }
    let document = Document::read(cloud, request)?;
    // A mistyped id looks just like an instance that is booting.
    let connected =
        instance(cloud, target).and_then(|instance| Some((instance.connection()?, instance)));
    let (boot, instance) = connected
        .ok_or_else(|| Refusal::new("TargetNotConnected", format!("{target} is not connected.")))?;
    Ok(ticket(
        cloud,
        &Session::start(cloud, &request.caller, target, &instance, boot, document),
    ))
}

pub(super) fn resume(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let id = request.required("SessionId")?;
    match cloud.sessions.lock().get(id) {
        Some(session) => Ok(ticket(cloud, session)),
        // Both ways of saying that it is over.
        None if fastrand::bool() => Ok(json!({"SessionId": id})),
        None => Err(Refusal::new(
            "DoesNotExistException",
            format!("Session {id} does not exist"),
        )),
    }
}

pub(super) fn terminate(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let id = request.required("SessionId")?;
    if let Some(session) = cloud.sessions.lock().remove(id) {
        session.end("");
    }
    Ok(json!({"SessionId": id}))
}

pub(super) fn connection_status(cloud: &Cloud, request: &Request) -> Result<Value, Refusal> {
    let target = request.required("Target")?;
    let connected = instance(cloud, target).is_some_and(|instance| instance.connection().is_some());
    Ok(json!({"Target": target, "Status": if connected { "connected" } else { "notconnected" }}))
}

fn instance(cloud: &Cloud, target: &str) -> Option<Arc<Instance>> {
    if let Some(host) = super::ecs::host_of(cloud, target) {
        return Some(host);
    }
    let mut instances = cloud.all_instances().into_iter();
    instances.find(|instance| instance.id == target || target == CONTAINER)
}

pub(super) fn ticket(cloud: &Cloud, session: &Session) -> Value {
    // The raw + and / are as AWS sends them.
    let query = "role=publish_subscribe&cell-number=AAEAAS+b/c0==";
    let url = format!("{}/v1/data-channel/{}?{query}", cloud.url("ws"), session.id);
    json!({"SessionId": session.id, "TokenValue": session.new_token(), "StreamUrl": url})
}
