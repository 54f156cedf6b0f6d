//! A home whose commands reach a sandbox.

use std::time::Duration;

use adit_sandbox::{Config, Sandbox};

use super::home::Home;
use super::{leaks, poll, tools};

pub const WEB_1: &str = "i-00000000000000001";
pub const WEB_2: &str = "i-00000000000000002";
pub const RTT: Duration = Duration::from_millis(20);

pub fn start() -> (Home, Sandbox) {
    start_with(Config::default())
}

pub fn start_with(config: Config) -> (Home, Sandbox) {
    let (mut home, aws) = (Home::new(), Sandbox::start(config).unwrap());
    for (name, value) in aws.environment() {
        home.set_env(name, value);
    }
    (home, aws)
}

/// What an instance has on its PATH. Neither has scp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Userland {
    Dash,
    Bash,
    Busybox,
}

impl Userland {
    pub fn start(self, config: Config) -> (Home, Sandbox) {
        self.start_without(&[], config)
    }

    pub fn start_without(self, missing: &[&str], config: Config) -> (Home, Sandbox) {
        const TOOLS: &str = "sh stty dd base64 cat id setsid sleep gzip sha256sum stat chmod chown chgrp mv rm mkdir ln find readlink \
                             tee env seq wc head tr yes true false printf echo test ls touch od rmdir sync";
        let mut home = Home::new();
        std::fs::create_dir(home.join("userland")).unwrap();
        for name in TOOLS
            .split_whitespace()
            .filter(|name| !missing.contains(name))
        {
            let program = match (self, name) {
                (Self::Busybox, _) => tools::program("busybox", "busybox"),
                (Self::Dash, "sh") => "/bin/dash".into(),
                (Self::Bash, "sh") => "/bin/bash".into(),
                _ => ["/usr/bin", "/bin"]
                    .map(|folder| std::path::Path::new(folder).join(name))
                    .into_iter()
                    .find(|path| path.exists())
                    .unwrap(),
            };
            std::os::unix::fs::symlink(program, home.join("userland").join(name)).unwrap();
        }
        let aws = Sandbox::start(Config {
            path: home.join("userland").into(),
            ..config
        })
        .unwrap();
        for (name, value) in aws.environment() {
            home.set_env(name, value);
        }
        (home, aws)
    }
}

/// Makes a test for each userland out of `fn NAME(userland: Userland)`.
macro_rules! on_userlands {
    ($test:ident) => {
        mod $test {
            use $crate::support::aws::Userland;
            #[test]
            fn dash() {
                super::$test(Userland::Dash);
            }
            #[test]
            fn bash() {
                super::$test(Userland::Bash);
            }
            #[test]
            fn busybox() {
                super::$test(Userland::Busybox);
            }
        }
    };
}
pub(crate) use on_userlands;

#[track_caller]
pub fn assert_nothing_left(home: &Home, aws: &Sandbox) {
    home.assert_no_adit_left();
    assert!(
        poll(Duration::from_secs(5), || (aws.open_sessions() == 0)
            .then_some(()))
        .is_some(),
        "a session is still open"
    );
}

/// Searches what CloudTrail and session logging would keep. `carriers` are the actions whose body
/// must hold the secret, and which CloudTrail leaves it out of.
#[track_caller]
pub fn assert_aws_keeps_no(secret: &str, aws: &Sandbox, carriers: &[&str]) {
    for request in aws
        .requests()
        .iter()
        .filter(|request| !carriers.contains(&request.action.as_str()))
    {
        leaks::assert_absent(
            secret,
            &request.action,
            format!(
                "{} {:?} {}",
                request.path, request.headers, request.parameters
            ),
        );
    }
    for output in aws.session_output() {
        leaks::assert_absent(secret, "a session's output", output);
    }
}

/// Seeded, and incompressible.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
