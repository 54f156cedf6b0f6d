//! What each engine accepts as a password.

use std::fmt::Display;
use std::ops::RangeInclusive;

use adit_core::{Error, Result};

use crate::Target;

/// The length of a generated password. Oracle takes 30 at most, and a cache 16 at least.
const GENERATED_LENGTH: usize = 30;

/// Refuses a password that the engine would not take. The error never shows the password, or which
/// character is at fault.
pub(crate) fn check(target: &Target, engine: &str, password: &str) -> Result<()> {
    let (min_length, max_length, forbidden) = match target {
        Target::CacheGroup(_) => (16, 128, "/\"@% "),
        Target::CacheUser(_) => (16, 128, ",/\"@ "),
        _ if engine.contains("oracle") => (8, 30, "/\"@&'"),
        _ if engine.starts_with("db2") => (8, 255, "/\"@"),
        _ if engine == "docdb" => (8, 100, "/\"@"),
        Target::RdsCluster(_) if engine.contains("postgres") => (8, 99, "/\"@"),
        _ if engine.contains("postgres") || engine.contains("sqlserver") => (8, 128, "/\"@"),
        _ => (8, 41, "/\"@"),
    };
    check_within(target, engine, min_length..=max_length, forbidden, password)
}

/// Refuses a password that not every client of a database user could send.
pub(crate) fn check_for_user(user: &dyn Display, engine: &str, password: &str) -> Result<()> {
    check_within(user, engine, 8..=256, "", password)
}

fn check_within(
    target: &dyn Display,
    engine: &str,
    lengths: RangeInclusive<usize>,
    forbidden: &str,
    password: &str,
) -> Result<()> {
    let why = if !password.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        "it may hold only printable ASCII".to_owned()
    } else if !lengths.contains(&password.len()) {
        format!(
            "it must have {} to {} characters",
            lengths.start(),
            lengths.end()
        )
    } else if password.contains(|c| forbidden.contains(c)) {
        let listed: Vec<String> = forbidden
            .chars()
            .map(|c| {
                if c == ' ' {
                    "a space".to_owned()
                } else {
                    c.to_string()
                }
            })
            .collect();
        format!("it may not hold any of {}", listed.join(" "))
    } else {
        return Ok(());
    };
    Err(Error::usage(format!(
        "{target} ({engine}) does not accept this password: {why}"
    )))
}

/// Fills `bytes` from the system's source of randomness.
pub(crate) fn system_random(bytes: &mut [u8]) {
    aws_lc_rs::rand::fill(bytes).expect("the system has randomness");
}

/// Generates a password of about 170 bits. It starts with a letter and has each class of character,
/// which validation plugins ask for, and needs no escaping in a URL or a shell.
pub(crate) fn generate(random: impl Fn(&mut [u8])) -> String {
    let mut password = String::new();
    while password.len() < GENERATED_LENGTH {
        let mut byte = [0];
        random(&mut byte);
        let fits = match password.len() {
            0 => byte[0].is_ascii_uppercase(),
            1 => byte[0].is_ascii_lowercase(),
            2 => byte[0].is_ascii_digit(),
            3 => byte[0] == b'-',
            _ => byte[0].is_ascii_alphanumeric(),
        };
        if fits {
            password.push(char::from(byte[0]));
        }
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_engine_has_its_limits_and_takes_a_generated_password() {
        let instance = Target::RdsInstance("x".into());
        let cluster = Target::RdsCluster("x".into());
        for (target, engine, min_length, max_length, forbidden) in [
            (&instance, "postgres", 8, 128, '@'),
            (&instance, "mysql", 8, 41, '/'),
            (&instance, "mariadb", 8, 41, '"'),
            (&instance, "oracle-ee", 8, 30, '&'),
            (&instance, "sqlserver-se", 8, 128, 'é'),
            (&instance, "db2-se", 8, 255, '\n'),
            (&cluster, "docdb", 8, 100, '/'),
            (&cluster, "aurora-mysql", 8, 41, '@'),
            (&Target::CacheGroup("x".into()), "valkey", 16, 128, '%'),
            (&Target::CacheUser("x".into()), "valkey", 16, 128, ','),
        ] {
            let accepts = |password: &str| check(target, engine, password).is_ok();
            let lengths = [min_length - 1, min_length, max_length, max_length + 1]
                .map(|length| accepts(&"a".repeat(length)));
            assert_eq!(lengths, [false, true, true, false], "{engine}");
            assert!(
                !accepts(&format!("{}{forbidden}", "a".repeat(16))),
                "{engine}"
            );
            assert!(accepts(&generate(fastrand::fill)), "{engine}");
        }
    }
}
