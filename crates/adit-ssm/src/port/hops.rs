//! Which instance a route's next session goes through.

use std::net::IpAddr;
use std::sync::Arc;

use adit_core::{Cause, Error, ErrorKind, Result};
use adit_remote::transport::Connections;
use adit_remote::{Context, InstanceId, Route, Target, Wait};
use parking_lot::Mutex;

use super::{Mux, PORT_DOCUMENT, REMOTE_HOST_DOCUMENT, SSH_DOCUMENT};
use crate::instance::{ABSENCE_TIME, BOOT_TIME, label};
use crate::session::{PortMode, Session, StartRequest};
use crate::{Sessions, lookup};

const MAX_HOPS: usize = 5;

/// Starts the sessions of one route.
pub(super) struct Hops {
    sessions: Sessions,
    route: Route,
    context: Context,
    /// The instance of the newest session.
    last: Mutex<Option<InstanceId>>,
}

/// A session that can take a connection.
pub(super) enum Carrier {
    Shared(Arc<Mux>),
    Whole(Box<Session>),
}

/// An instance to try.
struct Hop {
    id: InstanceId,
    /// Its name and id, for messages.
    label: String,
}

impl Hop {
    fn unnamed(id: InstanceId) -> Self {
        Self {
            label: id.to_string(),
            id,
        }
    }
}

impl Hops {
    pub fn new(sessions: Sessions, route: Route, context: Context) -> Self {
        Self {
            sessions,
            route,
            context,
            last: Mutex::default(),
        }
    }

    /// Returns the instance of the newest session.
    pub fn last(&self) -> Option<InstanceId> {
        self.last.lock().clone()
    }

    /// Starts a session. If no instance serves and the route allows it, a stopped one is started.
    pub async fn connect(&self, wait: Wait) -> Result<Carrier> {
        if self.route.start_instance {
            let error = match self.connect_running(Wait::none()).await {
                Err(error) if is_about_the_instance(&error) => error,
                outcome => return outcome,
            };
            let api = self.sessions.api();
            if let Some(id) = api.start_stopped(&self.route.target, &self.context).await? {
                let wait = Wait::new(wait.left().max(BOOT_TIME));
                return self.connect_any(vec![Hop::unnamed(id)], wait).await;
            }
            // One that another run has just started may be booting still.
            if error.cause() != Some(Cause::NotConnected) || wait.left().is_zero() {
                return Err(error);
            }
        }
        self.connect_running(wait).await
    }

    async fn connect_running(&self, wait: Wait) -> Result<Carrier> {
        let hops = self.find_unless_absent(wait).await?;
        Box::pin(self.connect_any(hops, wait)).await
    }

    /// Goes through the first of `hops` that answers and, for a named destination, can connect.
    async fn connect_any(&self, mut hops: Vec<Hop>, wait: Wait) -> Result<Carrier> {
        let mut failures: Vec<(String, Error)> = Vec::new();
        while !hops.is_empty() {
            let (place, session) = match Box::pin(self.start(&hops, wait)).await {
                Ok(started) => started,
                Err(error) if failures.is_empty() => return Err(error),
                Err(error) => {
                    failures.push((hops.remove(0).label, error));
                    break;
                }
            };
            let hop = hops.remove(place);
            let carrier = self.carrier(session)?;
            let is_new = self.last().as_ref() != Some(&hop.id);
            if let (Carrier::Shared(mux), Some(_), true) = (&carrier, &self.route.name, is_new)
                && let Err(error) = mux.check().await
            {
                tracing::info!("{} does not serve: {error}", hop.label);
                failures.push((hop.label, error));
                continue;
            }
            if is_new && let (Some(name), Target::Vpc(_)) = (&self.route.name, &self.route.target) {
                for (label, error) in failures {
                    self.context.note(&format!("Passed over {label}: {error}."));
                }
                self.context
                    .note(&format!("Reaching {name} through {}.", hop.label));
            }
            *self.last.lock() = Some(hop.id);
            return Ok(carrier);
        }
        Err(self.none_serves(&failures))
    }

    /// Starts a session on the first instance that answers, and returns that instance's place. Each
    /// is tried in every round, since an instance shows as online for minutes after it has gone.
    async fn start(&self, hops: &[Hop], wait: Wait) -> Result<(usize, Session)> {
        let instances: Vec<InstanceId> = hops.iter().map(|hop| hop.id.clone()).collect();
        let is_search = matches!(self.route.target, Target::Vpc(_));
        let mut retries = wait.retries(&self.context);
        loop {
            let mut errors = Vec::new();
            for (place, instance) in instances.iter().enumerate() {
                let request = self.request(instance);
                match self.sessions.start(&request, &self.context).await {
                    Ok(session) => return Ok((place, session)),
                    Err(error) if error.kind() == ErrorKind::Unreachable => errors.push(error),
                    // A policy may allow only some of a VPC's instances.
                    Err(error) if error.kind() == ErrorKind::Denied && is_search => {
                        errors.push(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            let most_hopeful = errors.into_iter().min_by_key(|error| match error.cause() {
                Some(Cause::NoAnswer) => 0,
                Some(Cause::NotConnected) => 1,
                _ => 2,
            });
            let error = most_hopeful.expect("a look-up finds at least one instance");
            self.sessions.pause(&instances, error, &mut retries).await?;
        }
    }

    fn carrier(&self, session: Session) -> Result<Carrier> {
        match session.established.port_mode() {
            Some(PortMode::Mux { .. }) => {
                Ok(Carrier::Shared(Mux::new(session, self.destination())))
            }
            Some(PortMode::Stream | PortMode::Basic) => Ok(Carrier::Whole(Box::new(session))),
            None => Err(Error::usage("the document does not start a port session")),
        }
    }

    /// Describes the far end of a session, for messages.
    fn destination(&self) -> String {
        match (&self.route.name, &self.route.host) {
            (Some(name), Some(host)) => format!("{name} ({host}:{})", self.route.port),
            _ => self.route.destination(),
        }
    }

    /// Finds the instances to try, without waiting for a target that is mistyped.
    async fn find_unless_absent(&self, wait: Wait) -> Result<Vec<Hop>> {
        if !self.route.needs_existing_instance || wait.left() <= ABSENCE_TIME {
            return self.find(wait).await;
        }
        match self.find(wait.at_most(ABSENCE_TIME)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if self.sessions.api().is_absent(&self.route.target).await {
                    return Err(error
                        .without_hints()
                        .detail("EC2 has no such instance either, so none is booting.")
                        .hint("Check the target, the region and the account. To wait for an instance that does not exist yet, set `wait`."));
                }
                self.find(wait).await
            }
            outcome => outcome,
        }
    }

    /// Finds the instances to try. Any match can serve as a hop to another host, but a port of the
    /// instance itself needs the one instance that is meant.
    async fn find(&self, wait: Wait) -> Result<Vec<Hop>> {
        let api = self.sessions.api();
        let target = &self.route.target;
        let is_loopback = |host: &str| {
            host.parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback())
        };
        let is_hop = self.route.name.is_some() || !self.route.remote_host().is_none_or(is_loopback);
        if !is_hop || matches!(target, Target::Id(_)) {
            let id = lookup::one(api, target, wait, &self.context).await?;
            return Ok(vec![Hop::unnamed(id)]);
        }
        let mut instances = lookup::matches(api, target, wait, &self.context).await?;
        let last = self.last();
        instances.sort_by_key(|each| (!each.is_online(), last.as_ref() != Some(&each.id)));
        let hops = instances.into_iter().take(MAX_HOPS).map(|instance| Hop {
            label: label(&instance.id, instance.name.as_deref()),
            id: instance.id,
        });
        Ok(hops.collect())
    }

    /// Returns one error for all the instances that were tried. It has the first one's cause.
    fn none_serves(&self, failures: &[(String, Error)]) -> Error {
        let (label, first) = &failures[0];
        let mut error = first.clone().context(format!("through {label}"));
        for (label, failure) in &failures[1..] {
            error = error.detail(format!("Through {label}: {failure}."));
        }
        if matches!(self.route.target, Target::Vpc(_)) {
            error = error.hint("To choose the instance, tag it adit:jump or name it.");
        }
        error
    }

    fn request(&self, instance: &InstanceId) -> StartRequest {
        let host = self.route.remote_host();
        let default_document = match (host, self.route.connections) {
            (Some(_), _) => REMOTE_HOST_DOCUMENT,
            (None, Connections::One) => SSH_DOCUMENT,
            (None, Connections::Many) => PORT_DOCUMENT,
        };
        let document = self.route.document.as_deref().unwrap_or(default_document);
        let request = StartRequest::new(instance.clone(), Some(document))
            .parameter("portNumber", self.route.port.to_string());
        match host {
            Some(host) => request.parameter("host", host),
            None => request,
        }
    }
}

/// Returns whether another instance could succeed where this error was met.
fn is_about_the_instance(error: &Error) -> bool {
    matches!(
        error.cause(),
        Some(Cause::NotConnected | Cause::Refused | Cause::Filtered)
    )
}
