//! Input that is read whole.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use adit_core::{Error, Result, text};

use super::streams::Stdin;

/// Reads a file, or stdin for `-`. It stops just past `limit`, so that endless input is refused quickly.
pub fn read(path: &Path, what: &str, limit: usize) -> Result<Vec<u8>> {
    read_within(path, what, limit)?.ok_or_else(|| too_large(what, limit))
}

fn too_large(what: &str, limit: usize) -> Error {
    Error::usage(format!("{what} is larger than the limit of {limit} bytes"))
}

fn read_within(path: &Path, what: &str, limit: usize) -> Result<Option<Vec<u8>>> {
    let refuse = |error: io::Error| Error::usage(format!("cannot read {what}: {error}"));
    let source: Box<dyn Read> = if path == "-" {
        Box::new(Stdin)
    } else {
        Box::<File>::new(fs_err::File::open(path).map_err(refuse)?.into())
    };
    let mut bytes = Vec::new();
    source
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(refuse)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// Reads a file as text. `limit` is for the text as UTF-8, and UTF-16 takes twice the room.
pub fn read_text(path: &Path, what: &str, limit: usize) -> Result<String> {
    let bytes = read_within(path, what, 2 * limit + 2)?.ok_or_else(|| too_large(what, limit))?;
    Ok(text::decode(&bytes, what)?.into_owned())
}
