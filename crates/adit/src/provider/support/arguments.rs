//! Reading arguments.

use std::time::Duration;

use adit_core::{Result, duration, secret};
use adit_remote::Login;
use adit_tfplugin::{Attr, Diagnostic};

use super::{Checked, Diagnose};

/// Long enough for an agent whose first call failed, which then sleeps for over five minutes.
const DEFAULT_WAIT: Duration = Duration::from_mins(10);

/// Parses an argument. It gives `None` if that is left out or not known yet.
pub fn parse<T>(
    value: &Attr<String>,
    name: &'static str,
    read: impl FnOnce(&str) -> Result<T>,
) -> Checked<Option<T>> {
    value.text().map(read).transpose().at(name)
}

/// Unwraps an argument that must be known by now.
pub fn required<T>(value: Option<T>, name: &'static str) -> Checked<T> {
    value.ok_or_else(|| Diagnostic::error(format!("{name} must not be null"), "").at(name))
}

/// Parses `wait`.
pub fn wait(value: &Attr<String>) -> Checked<Duration> {
    Ok(parse(value, "wait", duration::parse)?.unwrap_or(DEFAULT_WAIT))
}

/// Parses `target` together with `user`.
pub fn login(target: &Attr<String>, user: &Attr<String>) -> Checked<Option<Login>> {
    parse(target, "target", str::parse::<Login>)?
        .map(|login| login.with_user(user.text()))
        .transpose()
        .at("user")
}

/// Refuses two arguments that exclude each other.
///
/// An argument that is not known yet may still turn out null, so it counts for neither side.
pub fn at_most_one(arguments: &[(&'static str, bool)]) -> Checked {
    let given: Vec<_> = arguments
        .iter()
        .filter(|(_, is_given)| *is_given)
        .map(|(name, _)| *name)
        .collect();
    match given[..] {
        [first, second, ..] => Err(Diagnostic::error(
            format!("{first} and {second} exclude each other"),
            "Give only one of them.",
        )
        .at(second)),
        _ => Ok(()),
    }
}

/// Refuses a name that no environment variable can have.
pub fn check_variable_names<'a>(
    mut names: impl Iterator<Item = &'a String>,
    attribute: &'static str,
) -> Checked {
    names
        .try_for_each(|name| secret::check_variable_name(name))
        .at(attribute)
}
