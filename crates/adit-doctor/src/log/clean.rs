//! From the bytes of a pasted log to plain text, a piece at a time.

use std::borrow::Cow;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::Regex;

pub(super) const PIECE_LENGTH: usize = 256 << 10;
/// How much of a file is looked at to tell whether it can be a log.
const START_LENGTH: u64 = 1024;
const MAX_WRAPPER_LENGTH: usize = 200;
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

/// Colour codes, also as JSON, `cat -v` and some CI pages spell them.
static COLOUR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:\x1b|\\u001[bB]|\^\[|\u{fffd}|␛|←)\[[0-9;]{0,12}[mK]").expect("it is valid")
});

/// What CI systems and wrappers put before each line, which would land in the middle of a wrapped message.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r"[^\t\n]{1,60}\t[^\t\n]{1,60}\t",
        r"\[?(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,]*(?:Z|[+-][0-9:]{4,5})?\]?",
        r"STD(?:ERR|OUT)(?: \[[^\]\n]{0,80}\])? [a-z0-9.-]{1,20}:",
        r"[A-Za-z0-9_.-]{1,40} +\| ",
        r"##\[[a-z]+\]|\[(?:ERROR|INFO|WARN|DEBUG|TRACE)\]",
        r"[^\x00-\x7f]|[>| \t]",
    ];
    Regex::new(&format!("(?m)^(?:{})+", parts.join("|"))).expect("it is valid")
});

/// Cuts a log into pieces of whole lines, and cleans each one.
pub(super) struct Pieces<R> {
    log: R,
    /// What has been read past the last whole line.
    pending: Vec<u8>,
    wrapper: String,
}

impl<R: Read> Pieces<R> {
    /// Starts to read `log`, which gives UTF-8 that may be damaged. Refuses what cannot be a log.
    pub fn new(mut log: R) -> io::Result<Self> {
        let mut start = Vec::new();
        log.by_ref().take(START_LENGTH).read_to_end(&mut start)?;
        check_start(&start).map_err(io::Error::other)?;
        Ok(Self {
            log,
            pending: start,
            wrapper: String::new(),
        })
    }

    /// Returns the next piece, or `None` at the end. Damaged bytes become U+FFFD.
    pub fn next(&mut self) -> io::Result<Option<String>> {
        let mut piece = std::mem::take(&mut self.pending);
        let wanted = PIECE_LENGTH - piece.len();
        let count = self
            .log
            .by_ref()
            .take(wanted as u64)
            .read_to_end(&mut piece)?;
        if piece.is_empty() {
            return Ok(None);
        }
        if count == wanted
            && let Some(newline) = memchr::memrchr(b'\n', &piece)
        {
            self.pending = piece.split_off(newline + 1);
        }
        let text = String::from_utf8_lossy(&piece);
        Ok(Some(clean(&text, &mut self.wrapper)))
    }
}

/// Says why a file that starts with these bytes cannot be read. Searching it would find nothing,
/// and that would pass for a healthy log.
fn check_start(start: &[u8]) -> Result<(), &'static str> {
    // A run of NULs is only damage, as when a log is truncated under its writer.
    let lone_nuls = start.windows(2).filter(|pair| matches!(pair, [1..=255, 0]));
    match start {
        [] => Err("it is empty. Terraform prints its errors to stderr, so add 2>&1"),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => Err("it is compressed. Unpack it first"),
        _ if lone_nuls.count() > start.len() / 5 => {
            Err("it is full of NUL bytes, as UTF-16 without a byte-order mark is. Save it as UTF-8")
        }
        _ => Ok(()),
    }
}

/// Whether `line` starts like `prefix`, but for the numbers in it, and if so the rest.
fn strip_like<'l>(mut line: &'l str, prefix: &str) -> Option<&'l str> {
    let is_varying = |c: char| c.is_ascii_digit() || c == ' ';
    for fixed in prefix.split(is_varying).filter(|fixed| !fixed.is_empty()) {
        line = line.trim_start_matches(is_varying).strip_prefix(fixed)?;
    }
    // A prefix that ends in a number takes one with it.
    Some(if prefix.trim_end().ends_with(is_varying) {
        line.trim_start_matches(' ')
            .trim_start_matches(|c: char| c.is_ascii_digit())
    } else {
        line
    })
}

/// `wrapper` is what stood before the last "Error: ". Terraform starts a line with that word, so
/// the same will stand before the lines that follow, whichever program put it there.
fn clean(text: &str, wrapper: &mut String) -> String {
    let mut text = COLOUR.replace_all(text, "");
    if !text.contains('\n') && text.matches('\r').nth(1).is_some() {
        text = text.replace('\r', "\n").into();
    }
    // A web page or a chat program keeps a log's spaces by making them no-break ones.
    if NO_BREAK_SPACES.iter().any(|space| text.contains(*space)) {
        text = text.replace(NO_BREAK_SPACES, " ").into();
    }
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let mut line = Cow::from(strip_like(line, wrapper).unwrap_or(line));
        if let Some(end) = line
            .find("Error: ")
            .filter(|end| (1..MAX_WRAPPER_LENGTH).contains(end))
            && !line[..end].trim().is_empty()
        {
            line[..end].clone_into(wrapper);
        }
        if line.contains('\\') && line.contains("=\"") | line.contains("\":") {
            line = line
                .replace("\\\\", "\\ ")
                .replace("\\r", "")
                .replace("\\n", "\n")
                .replace("\\t", " ")
                .replace("\\\"", "\"")
                .replace("\\u0027", "'")
                .into();
        }
        // A carriage return elsewhere may be the very fault.
        match line.strip_suffix('\n') {
            Some(line) => plain.extend([line.trim_end_matches('\r'), "\n"]),
            None => plain += &line,
        }
    }
    PREFIX.replace_all(&plain, "").into_owned()
}
