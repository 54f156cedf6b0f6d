//! Reading secrets from the environment.

use std::env::{self, VarError};

use crate::{Error, Result, SecretString};

/// Reads a secret from an environment variable, which must be set and not empty. The error never
/// shows the value.
pub fn from_env(name: &str) -> Result<SecretString> {
    let problem = match env::var(name) {
        Ok(value) if !value.is_empty() => return Ok(value.into()),
        Ok(_) => "is empty",
        Err(VarError::NotPresent) => "is not set",
        Err(VarError::NotUnicode(_)) => "is not valid UTF-8",
    };
    check_variable_name(name)?;
    Err(
        Error::usage(format!("the environment variable {name} {problem}"))
            .hint(format!("Export {name} before you start this run.")),
    )
}

/// Checks that `name` can be the name of an environment variable. The error does not repeat it,
/// because the usual mistake is to give the secret itself.
pub fn check_variable_name(name: &str) -> Result<()> {
    let mut characters = name.chars();
    let starts_well = characters
        .next()
        .is_some_and(|first| first.is_ascii_alphabetic() || first == '_');
    if starts_well && characters.all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(());
    }
    Err(
        Error::usage("that is not the name of an environment variable").hint(
            "Give the name, not the value: letters, digits and _, not starting with a digit.",
        ),
    )
}
