//! What sessions need of AWS. It is a trait so that they can be tested in memory, on a paused clock.

use std::collections::BTreeMap;

use adit_aws::Stream;
use adit_core::{Error, Result};
use adit_remote::{Context, InstanceId, Target};
use adit_session::KeyRequest;
use futures_util::future::{BoxFuture, ready};
use tokio_tungstenite::WebSocketStream;

use crate::Instance;
use crate::session::{StartRequest, Ticket};

/// An open websocket to the service.
pub(crate) type WebSocket = WebSocketStream<Box<dyn Stream>>;

/// The calls of Systems Manager and KMS that sessions make, one method for each.
pub(crate) trait Api: Send + Sync {
    /// Returns the region, for messages.
    fn region(&self) -> &str;

    /// Lists the registered instances that match, in the order in which to try them.
    fn instances<'a>(&'a self, target: &'a Target) -> BoxFuture<'a, Result<Vec<Instance>>>;

    /// Returns the instances' Name tags by id, for messages. It is empty if AWS does not say.
    fn names(&self) -> BoxFuture<'_, BTreeMap<String, String>> {
        Box::pin(ready(BTreeMap::new()))
    }

    /// Adds what else AWS knows to the error for a target that matches nothing.
    fn explain_no_match<'a>(&'a self, _target: &'a Target, error: Error) -> BoxFuture<'a, Error> {
        Box::pin(ready(error))
    }

    /// Returns whether EC2 says that no instance matches, not even one that is booting or stopped.
    fn is_absent<'a>(&'a self, _target: &'a Target) -> BoxFuture<'a, bool> {
        Box::pin(ready(false))
    }

    /// Starts a stopped instance that matches, and returns it. It gives `None` if there is none.
    fn start_stopped<'a>(
        &'a self,
        _target: &'a Target,
        _context: &'a Context,
    ) -> BoxFuture<'a, Result<Option<InstanceId>>> {
        Box::pin(ready(Ok(None)))
    }

    /// Returns whether AWS says that the instance is not connected. It is `false` if AWS does not say.
    fn is_disconnected<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool>;

    /// Calls StartSession once, or ExecuteCommand for a command in a container.
    fn start<'a>(
        &'a self,
        request: &'a StartRequest,
        reason: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Ticket, Refusal>>;

    /// Calls ResumeSession. It gives no ticket for a session that is over.
    fn resume<'a>(&'a self, session_id: &'a str) -> BoxFuture<'a, Result<Option<Ticket>>>;

    /// Calls TerminateSession.
    fn terminate<'a>(&'a self, session_id: &'a str) -> BoxFuture<'a, Result<()>>;

    /// Opens the websocket of a ticket.
    fn open_socket<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<WebSocket>>;

    /// Has KMS make the key that a session's agent asked for.
    fn data_key<'a>(
        &'a self,
        request: KeyRequest,
        session_id: &'a str,
        instance: &'a InstanceId,
    ) -> BoxFuture<'a, Result<DataKey>>;
}

/// Why StartSession started no session.
pub(crate) enum Refusal {
    NotConnected,
    Throttled(Error),
    /// The service failed or was not reached, and another try may succeed.
    Transient(Error),
    Permanent(Error),
}

/// A session's key, plain and as KMS has encrypted it for the agent.
pub(crate) struct DataKey {
    pub plain: Vec<u8>,
    pub encrypted: Vec<u8>,
}
