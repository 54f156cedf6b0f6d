//! A stand-in for AWS on loopback: Session Manager with its agent, and the APIs around it.
//!
//! Start at [`Config`] and [`Sandbox`]. A stand-in that is kinder than AWS proves nothing, so this
//! one keeps the agent's harsh habits. It must never share code with adit's client, which would let
//! one misreading pass on both sides, and adit never links it.

mod api;
mod cloud;
mod config;
mod fault;
mod forward;
mod iam;
mod instance;
mod server;
mod services;
mod session;
mod signature;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

pub use crate::api::Request;
use crate::cloud::Cloud;
pub use crate::config::Config;
pub use crate::fault::{Break, Fault};
pub use crate::iam::Policy;
pub use crate::instance::{Instance, Power, VPC};
pub use crate::services::databases::{Database, DatabaseKind};
pub use crate::services::documents::LOG_BUCKET;
pub use crate::services::ecs::Task;
pub use crate::services::kms::KMS_KEY;
pub use crate::services::lambda::Function;
pub use crate::services::sts::{MFA_CODE, SSO_TOKEN};
pub use crate::session::habits::SessionKind;

/// The id of the sandbox's one account.
pub const ACCOUNT: &str = "123456789012";
/// The sandbox's one region.
pub const REGION: &str = "us-east-1";

/// A running stand-in for one AWS account.
///
/// It runs on threads of its own. Dropping it ends the instances' processes and deletes their files.
pub struct Sandbox {
    cloud: Arc<Cloud>,
    runtime: Option<Runtime>,
}

impl Sandbox {
    /// Starts serving on a free loopback port.
    pub fn start(config: Config) -> io::Result<Self> {
        if config
            .forward_to
            .is_some_and(|endpoint| !endpoint.ip().is_loopback())
        {
            return Err(io::Error::other("the sandbox forwards only to loopback"));
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let cloud = Arc::new(Cloud::new(config, listener.local_addr()?.port())?);
        if let Some(endpoint) = cloud.config.forward_to {
            runtime.block_on(forward::adopt_instances(&cloud, endpoint))?;
        }
        let _context = runtime.enter();
        runtime.spawn(server::start(listener, Arc::clone(&cloud))?);
        Ok(Self {
            cloud,
            runtime: Some(runtime),
        })
    }

    /// What leads a program here, once every other `AWS_*` variable has been removed.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let cloud = &self.cloud;
        let file = |name| cloud.folder().join(name).display().to_string();
        let mut variables = vec![
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_REGION", REGION.to_owned()),
            ("AWS_DEFAULT_REGION", REGION.to_owned()),
            ("AWS_ACCESS_KEY_ID", cloud.user_key.id.clone()),
            ("AWS_SECRET_ACCESS_KEY", cloud.user_key.secret.clone()),
            ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
            // Neither exists: they keep the user's own profiles out of reach.
            ("AWS_CONFIG_FILE", file("config")),
            ("AWS_SHARED_CREDENTIALS_FILE", file("credentials")),
        ];
        variables.extend(
            cloud
                .config
                .tls
                .then(|| ("AWS_CA_BUNDLE", file(server::CA_FILE))),
        );
        variables
    }

    /// The URL of every service.
    pub fn endpoint(&self) -> String {
        self.cloud.url("http")
    }

    /// The instance with this number, counted from 1 as the ids are.
    pub fn instance(&self, number: usize) -> &Instance {
        &self.cloud.instances[number - 1]
    }

    /// Every API call and websocket upgrade so far, with [`Config::record`].
    pub fn requests(&self) -> Vec<Request> {
        self.cloud.requests.lock().clone()
    }

    /// How many of [`Self::requests`] were for this IAM action.
    pub fn count(&self, action: &str) -> usize {
        self.cloud
            .requests
            .lock()
            .iter()
            .filter(|request| request.action == action)
            .count()
    }

    /// The sessions that neither side has ended. A closed socket ends none.
    pub fn open_sessions(&self) -> usize {
        self.cloud.sessions.lock().len()
    }

    /// The output of each terminal session, whether or not it is logged, with [`Config::record`].
    pub fn session_output(&self) -> Vec<Vec<u8>> {
        self.cloud.transcripts.lock().values().cloned().collect()
    }

    /// What sessions have logged to this S3 bucket or CloudWatch log group, with [`Config::record`].
    pub fn session_log(&self, destination: &str) -> Vec<u8> {
        let logs = self.cloud.session_logs.lock();
        logs.get(destination).cloned().unwrap_or_default()
    }

    /// Adds an IAM user, whose access key id is its name.
    pub fn add_user(&self, name: &str, secret: &str, token: Option<&str>) {
        self.cloud.issued_keys.lock().push(signature::Key {
            id: name.to_owned(),
            secret: secret.to_owned(),
            token: token.map(str::to_owned),
            owner: format!("arn:aws:iam::{ACCOUNT}:user/{name}"),
            expired: false,
        });
    }

    /// Refuses an IAM action from now on.
    pub fn deny(&self, action: &str) {
        self.cloud.denied.lock().push(action.to_owned());
    }

    /// Those of [`Config::deny`] that no request has met, as a misspelt one never does.
    pub fn unused_denials(&self) -> Vec<String> {
        self.cloud.unused_denials.lock().clone()
    }

    /// Takes back every [`Self::deny`] and [`Config::deny`].
    pub fn allow_all(&self) {
        self.cloud.denied.lock().clear();
    }

    /// Lets `decide` pick a fault for each request from now on, in place of any earlier one.
    pub fn intercept(&self, decide: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.cloud.interceptor.lock() = Some(Box::new(decide));
    }

    /// The next `times` requests for this IAM action meet the fault.
    pub fn fail(&self, action: &'static str, mut times: usize, fault: Fault) {
        self.intercept(move |request| {
            times = times.checked_sub(usize::from(request.action == action))?;
            (request.action == action).then_some(fault)
        });
    }

    /// Drops every websocket, with all that is in flight.
    pub fn cut_sockets(&self) {
        self.cloud
            .sessions
            .lock()
            .values()
            .for_each(|session| session.cut());
    }

    /// Leaves every websocket open and lets nothing more through it, as a lost NAT entry does.
    pub fn silence_sockets(&self) {
        self.cloud
            .sessions
            .lock()
            .values()
            .for_each(|session| session.silence());
    }

    /// Ends every session, as an administrator's TerminateSession would.
    pub fn end_sessions(&self) {
        self.cloud
            .sessions
            .lock()
            .values()
            .for_each(|session| session.end(""));
    }

    /// Moves AWS's clock on, by which leases, the age of secrets and Run Command's expiry are
    /// judged. Instances that are booting, or whose agent is asleep, get that much nearer to connecting.
    pub fn skip_time(&self, time: Duration) {
        *self.cloud.time_skipped.lock() += time;
        for instance in self.cloud.all_instances() {
            instance.skip_time(time);
        }
    }

    /// Makes all temporary credentials that were issued so far expire.
    pub fn expire_credentials(&self) {
        self.cloud
            .issued_keys
            .lock()
            .iter_mut()
            .for_each(|key| key.expired = true);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(2));
        }
        self.cloud.clean_up();
    }
}
