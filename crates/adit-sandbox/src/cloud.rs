//! All that the pretend account holds.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::forward::Adopted;
use crate::iam::Iam;
use crate::services::Services;
use crate::session::Session;
use crate::session::container::Containers;
use crate::session::habits::Habits;
use crate::signature::Key;
use crate::{ACCOUNT, Config, Fault, Instance, Request};

type Interceptor = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

pub(crate) struct Cloud {
    pub config: Config,
    pub user_key: Key,
    pub issued_keys: Mutex<Vec<Key>>,
    pub denied: Mutex<Vec<String>>,
    pub unused_denials: Mutex<Vec<String>>,
    pub iam: Iam,
    pub interceptor: Mutex<Option<Interceptor>>,
    pub requests: Mutex<Vec<Request>>,
    /// The instances that the sandbox starts with.
    pub instances: Vec<Arc<Instance>>,
    pub adopted: Adopted,
    /// The sessions that have not ended.
    pub sessions: Mutex<BTreeMap<String, Arc<Session>>>,
    /// Each terminal session's output, by session id.
    pub transcripts: Mutex<BTreeMap<String, Vec<u8>>>,
    /// The output that was logged, by bucket or log group.
    pub session_logs: Mutex<BTreeMap<String, Vec<u8>>>,
    pub habits: Habits,
    pub containers: Containers,
    pub services: Services,
    pub time_skipped: Mutex<Duration>,
    port: u16,
    folder: TempDir,
}

impl Cloud {
    pub fn new(config: Config, port: u16) -> io::Result<Self> {
        let folder = TempDir::with_prefix("adit-sandbox-")?;
        let instance = |number| Arc::new(Instance::new(number, folder.path(), &config));
        Ok(Self {
            instances: (1..=config.instances).map(instance).collect(),
            adopted: Adopted::default(),
            user_key: Key::new(format!("arn:aws:iam::{ACCOUNT}:user/sandbox")),
            issued_keys: Mutex::default(),
            denied: Mutex::new(config.deny.clone()),
            unused_denials: Mutex::new(config.deny.clone()),
            iam: Iam::new(config.policies.clone()),
            interceptor: Mutex::default(),
            requests: Mutex::default(),
            sessions: Mutex::default(),
            transcripts: Mutex::default(),
            session_logs: Mutex::default(),
            habits: Habits::default(),
            containers: Containers::default(),
            services: Services::default(),
            time_skipped: Mutex::default(),
            config,
            port,
            folder,
        })
    }

    /// The instances that the sandbox started with, and then those that it has adopted.
    pub fn all_instances(&self) -> Vec<Arc<Instance>> {
        [self.instances.clone(), self.adopted.all()].concat()
    }

    /// AWS's clock.
    pub fn now(&self) -> SystemTime {
        SystemTime::now() + *self.time_skipped.lock()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `scheme` is `http` or `ws`.
    pub fn url(&self, scheme: &str) -> String {
        let secure = if self.config.tls { "s" } else { "" };
        format!("{scheme}{secure}://127.0.0.1:{}", self.port)
    }

    pub fn denies(&self, action: &str) -> bool {
        let matches = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => action.starts_with(prefix),
            None => action.eq_ignore_ascii_case(pattern),
        };
        self.unused_denials
            .lock()
            .retain(|pattern| !matches(pattern));
        self.denied.lock().iter().any(matches)
    }

    /// Ends the instances' processes and deletes their files.
    ///
    /// This is not left to `Drop`, because sessions and the cloud refer to each other.
    pub fn clean_up(&self) {
        crate::instance::end_processes(self.folder());
        for instance in self.all_instances() {
            instance.unlock_home();
        }
        // A command may have left files that cannot be removed.
        let _ = std::fs::remove_dir_all(self.folder());
    }
}

/// A token bucket that holds one second's worth.
#[derive(Default)]
pub(crate) struct RateLimit(Mutex<Option<(Instant, f64)>>);

impl RateLimit {
    pub fn admit(&self, per_second: f64) -> bool {
        let mut state = self.0.lock();
        let refilled =
            |(at, tokens): (Instant, f64)| tokens + at.elapsed().as_secs_f64() * per_second;
        let tokens = state.map_or(per_second, refilled).min(per_second);
        let admitted = tokens >= 1.0;
        *state = Some((Instant::now(), if admitted { tokens - 1.0 } else { tokens }));
        admitted
    }
}

pub(crate) fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    bytes
}

pub(crate) fn random_hex(digits: usize) -> String {
    hex::encode(random_bytes(digits.div_ceil(2)))[..digits].to_owned()
}
