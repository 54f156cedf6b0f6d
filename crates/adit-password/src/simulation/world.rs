//! AWS and a server on a pretend clock: delayed changes, stale reads, late rejection, outages
//! and kills.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use adit_core::{Error, ErrorKind, Result, SecretString};
use parking_lot::Mutex;

use super::database::Accounts;
use crate::document::Document;
use crate::server::{
    Change, Confirmation, Description, Intent, Login, Method, Overlap, Reset, SendOutcome, Server,
};
use crate::store::{CURRENT, Clock, PENDING, PREVIOUS, STAGED, Secret, SecretStore, Version};
use crate::{Target, rules};

pub const OLD: &str = "the-old-password";
/// What the clock reads in a new world.
pub const START: Duration = Duration::from_secs(1000);

type Labels = BTreeMap<String, String>;

/// A group of calls that can fail together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Secrets,
    /// Describing and modifying a database or a cache.
    Server,
    Events,
}

/// A time during which calls are throttled or fail.
#[derive(Clone, Debug)]
pub struct Outage {
    pub apis: &'static [Api],
    pub during: Range<Duration>,
}

/// The state of the secret and the server, which all processes share.
pub struct World {
    pub now: Duration,
    wake: Option<Duration>,
    pub random: fastrand::Rng,
    pub versions: BTreeMap<String, Version>,
    /// Each version that has been parsed. The checks look at one at every moment.
    documents: Mutex<BTreeMap<String, Arc<Document>>>,
    /// Every state that the labels have been in, for stale reads.
    labels: Vec<(Duration, Labels)>,
    /// The passwords of the master user or the cache.
    pub passwords: Vec<String>,
    /// The database's own users.
    pub accounts: Accounts,
    /// When it was accepted, when it applies, and the passwords from then on.
    changing: Option<(Duration, Duration, Vec<String>)>,
    token_modified: Option<Duration>,
    events: Vec<(Duration, Reset)>,
    pub has_events: bool,
    pub rejects: Option<&'static str>,
    pub sends: usize,
    pub outage: Option<Outage>,
    /// When the server was described, or an attempt was made to.
    pub server_polls: Vec<Duration>,
    /// Each password that `AWSCURRENT` has moved to, in order.
    pub promoted: Vec<String>,
}

impl World {
    pub fn new(seed: u64, stored: &str) -> Mutex<Self> {
        // `Backoff` takes its jitter from this thread's generator.
        fastrand::seed(seed);
        let text = format!(r#"{{"username":"master","password":"{stored}","kept":"yes"}}"#).into();
        Mutex::new(Self {
            now: START,
            wake: None,
            random: fastrand::Rng::with_seed(seed),
            versions: [(
                "first".to_owned(),
                Version {
                    text,
                    created: date(Duration::ZERO),
                },
            )]
            .into(),
            documents: Mutex::default(),
            labels: vec![(
                Duration::ZERO,
                [(CURRENT.to_owned(), "first".to_owned())].into(),
            )],
            passwords: vec![OLD.to_owned()],
            accounts: Accounts::default(),
            changing: None,
            token_modified: None,
            events: Vec::new(),
            has_events: true,
            rejects: None,
            sends: 0,
            outage: None,
            server_polls: Vec::new(),
            promoted: Vec::new(),
        })
    }

    pub fn labelled(&self, label: &str) -> Option<Arc<Document>> {
        let version = self.labels.last()?.1.get(label)?;
        let parse = || Arc::new(Document::parse(&self.versions[version].text).unwrap());
        let mut documents = self.documents.lock();
        Some(Arc::clone(
            documents.entry(version.clone()).or_insert_with(parse),
        ))
    }

    pub fn stored(&self, label: &str) -> Option<String> {
        Some(self.labelled(label)?.password()?.to_owned())
    }

    pub fn set_label(&mut self, label: &str, version: Option<&str>) {
        let mut labels = self.labels.last().unwrap().1.clone();
        if let Some(before) = labels.remove(label).filter(|_| label == CURRENT) {
            labels.insert(PREVIOUS.to_owned(), before);
        }
        labels.extend(version.map(|version| (label.to_owned(), version.to_owned())));
        self.labels.push((self.now, labels));
        if label == CURRENT {
            self.promoted.extend(self.stored(CURRENT));
        }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        if let Some((_, due, passwords)) = self.changing.take_if(|(_, due, _)| *due <= self.now) {
            let is_rejected = passwords
                .iter()
                .any(|password| Some(password.as_str()) == self.rejects);
            self.events.push((
                due,
                if is_rejected {
                    Reset::Failed("Unable to reset".into())
                } else {
                    Reset::Done
                },
            ));
            if !is_rejected {
                self.passwords = passwords;
            }
        }
    }

    fn is_down(&self, api: Api) -> bool {
        self.outage
            .as_ref()
            .is_some_and(|outage| outage.apis.contains(&api) && outage.during.contains(&self.now))
    }

    fn a_moment_ago(&mut self) -> Duration {
        self.now
            .saturating_sub(Duration::from_millis(self.random.u64(..900)))
    }

    fn receive(&mut self, target: &Target, change: Change<'_>) -> SendOutcome {
        if self.is_down(Api::Server) {
            return SendOutcome::Busy(throttled());
        }
        if self.changing.is_some() {
            return SendOutcome::Busy(Error::failed("busy"));
        }
        let newest = self.passwords.last().map(String::as_str);
        let passwords = match (change, target) {
            (Change::Introduce { new, .. }, Target::CacheGroup(_)) => [newest, Some(new.password)],
            (Change::Introduce { new, old, .. }, Target::CacheUser(_)) => [old, Some(new.password)],
            (Change::Retire { keep }, Target::CacheGroup(_))
                if self.passwords.len() != 2 || newest != Some(keep) =>
            {
                return SendOutcome::Refused(Error::failed(
                    "SET must follow a ROTATE of the same token",
                ));
            }
            (Change::Introduce { new, .. }, _) => [None, Some(new.password)],
            (Change::Retire { keep }, _) => [None, Some(keep)],
        };
        let passwords = passwords.into_iter().flatten().map(str::to_owned).collect();
        self.changing = Some((
            self.now,
            self.now + Duration::from_millis(self.random.u64(..40_000)),
            passwords,
        ));
        self.token_modified = matches!(target, Target::CacheGroup(_)).then_some(self.now);
        self.sends += 1;
        SendOutcome::Accepted
    }
}

fn throttled() -> Error {
    Error::new(ErrorKind::Unreachable, "AWS is throttling")
}

fn date(time: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_hours(500_000) + time
}

/// One process.
pub struct Process<'w> {
    pub world: &'w Mutex<World>,
    pub can_log_in: bool,
    /// Counts down before and after each call. At zero the process is dead.
    pub life: Mutex<usize>,
    /// How long its sends take to arrive, beyond the usual.
    pub send_delay: Duration,
    pub loses_replies: bool,
}

impl Process<'_> {
    /// Makes a call, before and after which the process can die.
    pub async fn call<T>(&self, effect: impl FnOnce(&mut World) -> T) -> T {
        self.travel().await;
        let reply = effect(&mut self.world.lock());
        self.travel().await;
        reply
    }

    /// Makes a call that fails during an outage. Half of those calls are carried out all the same,
    /// as when only the reply is lost.
    async fn call_api<T>(&self, api: Api, effect: impl FnOnce(&mut World) -> T) -> Result<T> {
        self.call(|world| {
            if !world.is_down(api) {
                return Ok(effect(world));
            }
            if world.random.bool() {
                effect(world);
            }
            Err(throttled())
        })
        .await
    }

    async fn travel(&self) {
        let life = self.life.lock().checked_sub(1);
        let Some(life) = life else {
            return std::future::pending().await;
        };
        *self.life.lock() = life;
        let latency = self.world.lock().random.u64(1..400);
        self.sleep(Duration::from_millis(latency)).await;
    }
}

impl Clock for Process<'_> {
    fn clock(&self) -> Duration {
        self.world.lock().now
    }

    async fn sleep(&self, time: Duration) {
        let until = self.clock() + time;
        std::future::poll_fn(|_| {
            let mut world = self.world.lock();
            if world.now >= until {
                return Poll::Ready(());
            }
            world.wake = Some(world.wake.map_or(until, |wake| wake.min(until)));
            Poll::Pending
        })
        .await;
    }

    fn random(&self, bytes: &mut [u8]) {
        self.world.lock().random.fill(bytes);
    }
}

impl SecretStore for Process<'_> {
    async fn describe_secret(&self) -> Result<Secret> {
        self.call_api(Api::Secrets, |world| {
            let then = world.a_moment_ago();
            let (_, labels) = world.labels.iter().rfind(|(at, _)| *at <= then).unwrap();
            Secret {
                current: labels.get(CURRENT).cloned(),
                pending: labels.get(PENDING).cloned(),
                previous: labels.get(PREVIOUS).cloned(),
                now: date(Duration::from_secs(world.now.as_secs())),
            }
        })
        .await
    }

    async fn read(&self, version: &str) -> Result<Option<Version>> {
        self.call_api(Api::Secrets, |world| {
            let then = date(world.a_moment_ago());
            let found = world.versions.get(version);
            found.filter(|version| version.created <= then).cloned()
        })
        .await
    }

    async fn put(&self, version: &str, text: &SecretString) -> Result<()> {
        self.call_api(Api::Secrets, |world| {
            let new = Version {
                text: text.clone(),
                created: date(world.now),
            };
            // A repeat does nothing, so the lease still runs from the first attempt that arrived.
            if !world.versions.contains_key(version) {
                world.versions.insert(version.to_owned(), new);
                world.set_label(STAGED, Some(version));
            }
        })
        .await
    }

    async fn move_label(&self, label: &str, from: Option<&str>, to: Option<&str>) -> Result<bool> {
        self.call_api(Api::Secrets, |world| {
            let (_, labels) = world.labels.last().unwrap();
            if labels.get(label).map(String::as_str) != from {
                return false;
            }
            world.set_label(label, to);
            // After a lost reply the SDK's retry finds the label moved.
            !(self.loses_replies && from.is_some() && world.random.bool())
        })
        .await
    }
}

/// A process's way to a server behind AWS's API.
pub struct Managed<'p, 'w> {
    pub process: &'p Process<'w>,
    pub target: Target,
}

impl Server for Managed<'_, '_> {
    type Target = Target;

    async fn locate(&self, _: &Document) -> Result<(Target, Description)> {
        Ok((self.target.clone(), self.describe(&self.target).await?))
    }

    fn check_password(&self, target: &Target, server: &Description, password: &str) -> Result<()> {
        rules::check(target, &server.engine, password)
    }

    async fn prepare(&self, _: &Target, server: &Description, _: Intent<'_>) -> Result<Method> {
        Ok(Method::of(server))
    }

    async fn describe(&self, target: &Target) -> Result<Description> {
        let (overlap, confirmation) = if target.is_cache() {
            (Overlap::TwoPasswords, Confirmation::Status)
        } else {
            (Overlap::None, Confirmation::Event)
        };
        let now = self.process.clock();
        self.process.world.lock().server_polls.push(now);
        self.process
            .call_api(Api::Server, |world| {
                let then = world.a_moment_ago();
                Description {
                    overlap,
                    confirmation,
                    engine: "postgres".to_owned(),
                    user: Some("master".to_owned()),
                    is_usable: true,
                    is_changing: world
                        .changing
                        .as_ref()
                        .is_some_and(|(accepted, ..)| *accepted <= then),
                    token_modified: world.token_modified.map(date),
                    ..Description::default()
                }
            })
            .await
    }

    async fn send(
        &self,
        target: &Target,
        _: &Description,
        change: Change<'_>,
        _: &(dyn Fn() -> bool + Sync),
    ) -> SendOutcome {
        self.process.sleep(self.process.send_delay).await;
        match self
            .process
            .call(|world| world.receive(target, change))
            .await
        {
            _ if self.process.loses_replies => SendOutcome::Unknown(Error::failed("reset")),
            sent => sent,
        }
    }

    async fn resets(&self, _: &Target, since: SystemTime) -> Result<Vec<Reset>> {
        self.process
            .call_api(Api::Events, |world| {
                let recent = world
                    .events
                    .iter()
                    .filter(|(at, _)| world.has_events && date(*at) >= since);
                recent.map(|(_, reset)| reset.clone()).collect()
            })
            .await
    }

    fn can_log_in(&self) -> bool {
        self.process.can_log_in
    }

    async fn log_in(&self, _: &Target, _: &Description, login: Login<'_>) -> Result<bool> {
        self.process
            .call(|world| Ok(world.passwords.iter().any(|held| held == login.password)))
            .await
    }
}

/// Runs them side by side until each has finished or is dead, calling `check` at every moment.
pub fn run_all<T>(
    world: &Mutex<World>,
    mut tasks: Vec<Pin<Box<dyn Future<Output = T> + '_>>>,
    check: impl Fn(&World),
) -> Vec<Option<T>> {
    let mut results: Vec<Option<T>> = tasks.iter().map(|_| None).collect();
    for _ in 0..100_000 {
        for (task, result) in tasks
            .iter_mut()
            .zip(&mut results)
            .filter(|(_, result)| result.is_none())
        {
            if let Poll::Ready(value) = task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                *result = Some(value);
            }
        }
        let mut world = world.lock();
        check(&world);
        let Some(wake) = world.wake.take() else {
            return results;
        };
        let time = wake.saturating_sub(world.now);
        world.pass(time);
    }
    panic!("the runs never ended");
}
