//! The user's files and variables, as every source of credentials reads them.

use std::env;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use adit_core::{Error, ErrorKind, Result, text};

/// Room for tens of thousands of profiles.
const MAX_FILE_SIZE: u64 = 16 << 20;

/// Reads a config file, a token or a CA bundle, and refuses one that is past the limit.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = fs_err::File::open(path)?;
    file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other(format!(
            "{} is larger than the limit of {} MiB",
            path.display(),
            MAX_FILE_SIZE >> 20
        )));
    }
    Ok(bytes)
}

/// Returns a file's text with Unix line endings, or `None` if there is no such file. `what` names
/// it in an error.
pub(crate) fn read_text(path: &Path, what: &str) -> Result<Option<String>> {
    let bytes = match read(path) {
        Ok(bytes) => bytes,
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => return Ok(None),
            _ => {
                let error = Error::caused(format!("cannot read {what}"), &error);
                return Err(error.with_kind(ErrorKind::Credentials));
            }
        },
    };
    let text = text::decode(&bytes, &path.display().to_string())
        .map_err(|error| error.with_kind(ErrorKind::Credentials))?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // A line that was copied from a web page has no-break spaces.
    Ok(Some(text.replace('\u{a0}', " ")))
}

/// Returns an environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the path in an environment variable, unless that is unset or empty.
pub(crate) fn path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// Replaces `$NAME` and `${NAME}` by those variables that are set, and a leading `~` by the home.
pub(crate) fn expand(path: &Path) -> PathBuf {
    let look_up = |name: &str| env::var(name).ok();
    let path = match path.to_str().map(|text| expand_variables(text, look_up)) {
        Some(text) if cfg!(windows) => crate::windows::expand_variables(&text, look_up).into(),
        Some(text) => PathBuf::from(text),
        None => path.to_owned(),
    };
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

fn expand_variables(text: &str, look_up: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| {
            let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            part.split_at(end.unwrap_or(part.len()))
        });
        match look_up(name) {
            Some(value) => expanded.extend([&value, rest]),
            None => expanded.extend(["$", part]),
        }
    }
    expanded
}

/// Splits text into words as Python's `shlex.split` does, or returns `None` if a quote is left open.
pub(crate) fn split_words(text: &str) -> Option<Vec<String>> {
    // The crate takes # for the start of a comment, and Python does not. No text file holds a NUL.
    let words = shlex::split(&text.replace('#', "\0"))?;
    Some(words.iter().map(|word| word.replace('\0', "#")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_are_set_are_expanded() {
        let look_up = |name: &str| (name == "A").then(|| "$A".to_owned());
        assert_eq!(
            expand_variables("$A/${A}x/$Ax/${B}/$/${A", look_up),
            "$A/$Ax/$Ax/${B}/$/${A"
        );
        let look_up = |name: &str| (name == "A").then(|| "é".to_owned());
        assert_eq!(expand_variables("$A/${A}x$A", look_up), "é/éxé");
    }

    #[test]
    #[cfg(unix)]
    fn a_file_without_an_end_is_refused() {
        let error = read(Path::new("/dev/zero")).unwrap_err();
        assert!(error.to_string().contains("limit of 16 MiB"), "{error}");
    }
}
