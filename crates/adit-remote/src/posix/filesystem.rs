//! Requests about files as lines for `filesystem.sh`, and what its answers mean.

use std::io::{Read, Write};

use adit_core::{Cause, Error, ErrorKind, Result, text};
use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::quote;
use crate::files::RemotePath;
use crate::filesystem::{Access, Changes, Landing, Links, PIECE, Place, Request, Status};

/// Less than this is not worth starting gzip for.
const MIN_PACKED: usize = 4096;

/// Returns the bytes that make `request` of a server that was started with `mark`.
pub(crate) fn encode(request: &Request, mark: &str, has_gzip: bool) -> Vec<u8> {
    let mut line = Line(format!("\n{mark}").into_bytes());
    let mut content = None;
    match request {
        Request::Describe(path, Links::Followed) => line.call("describe_target", &[path]),
        Request::Describe(path, Links::Themselves) => line.call("describe", &[path]),
        Request::List(path) => line.call("list", &[path]),
        Request::Resolve(path) => line.call("resolve", &[path]),
        Request::Home(user) => line.word("home").word(user),
        Request::ReadLink(path) => line.call("read_link", &[path]),
        Request::Measure(path) => line.call("measure", &[path]),
        Request::Read(path, index) => line.call("read_piece", &[path]).value(PIECE).value(index),
        Request::Open(path, Access::Any) => line.call("may_write", &[path]),
        Request::Open(path, Access::Existing) => line.call("may_update", &[path]),
        Request::Open(path, Access::New(mode)) => line.call("create", &[path]).mode(*mode),
        Request::Stage { temporary, path } => line.call("stage", &[temporary, path]),
        Request::Write {
            temporary,
            index,
            data,
        } => {
            content = Some(data);
            line.call("write_piece", &[temporary])
                .value(PIECE)
                .value(index)
        }
        Request::Land(landing) => line.word("land").landing(landing),
        Request::Put(landing, data) => {
            content = Some(data);
            line.word("put").landing(landing).value(PIECE)
        }
        Request::Discard(temporary) => line.call("discard", &[temporary]),
        Request::Change(path, links, changes) => {
            line.call("change", &[path]).changes(*links, changes)
        }
        Request::Sync(path) => line.call("sync", &[path]),
        Request::MakeDirectory(path, mode) => line.call("make_folder", &[path]).mode(*mode),
        Request::MakeDirectories(path) => line.call("make_folders", &[path]),
        Request::RemoveDirectory(path) => line.call("rmdir", &[path]),
        Request::Remove(path) => line.call("rm", &[path]),
        Request::Rename(from, to) => line.call("rename", &[from, to]),
        Request::Replace(from, to) => line.call("replace", &[from, to]),
        Request::HardLink(from, to) => line.call("hard_link", &[from, to]),
        Request::SymbolicLink(target, path) => line
            .word("symbolic_link")
            .word(target)
            .word(path.as_bytes()),
    };
    let Some(content) = content else {
        return [&line.0[..], b"\n"].concat();
    };
    let packed = (has_gzip && content.len() >= MIN_PACKED).then(|| pack(content));
    let (bytes, packing) = match &packed {
        Some(packed) if packed.len() < content.len() / 20 * 19 => (&packed[..], "z"),
        _ => (&content[..], "p"),
    };
    line.value(bytes.len()).word(packing);
    [&line.0[..], b"\n", bytes].concat()
}

fn pack(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
    let packed = encoder.write_all(content).and_then(|()| encoder.finish());
    packed.expect("writing to memory cannot fail")
}

struct Line(Vec<u8>);

impl Line {
    fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        self.0.push(b' ');
        let quoted = quote(word);
        let parts: Vec<&[u8]> = quoted.split(|&byte| byte == b'\n').collect();
        self.0.extend(parts.join(&br#"'"$newline"'"#[..]));
        self
    }

    fn call(&mut self, function: &str, paths: &[&RemotePath]) -> &mut Self {
        self.word(function);
        for path in paths {
            self.word(path.as_bytes());
        }
        self
    }

    fn value(&mut self, value: impl std::fmt::Display) -> &mut Self {
        self.word(value.to_string())
    }

    fn optional(&mut self, value: Option<impl ToString>) -> &mut Self {
        self.word(value.map(|value| value.to_string()).unwrap_or_default())
    }

    fn mode(&mut self, mode: u32) -> &mut Self {
        self.word(octal(mode))
    }

    fn landing(&mut self, landing: &Landing) -> &mut Self {
        self.word(landing.temporary.as_bytes());
        self.word(landing.path.as_bytes()).mode(landing.mode);
        match landing.place {
            Place::Whole => self.word("whole"),
            Place::End => self.word("end"),
            Place::At(offset) => self.value(offset),
        }
    }

    fn changes(&mut self, links: Links, changes: &Changes) -> &mut Self {
        self.optional((links == Links::Themselves).then_some("-h"))
            .optional(changes.size)
            .optional(changes.mode.map(octal))
            .optional(changes.times.map(|times| times.accessed))
            .optional(changes.times.map(|times| times.modified))
            .optional(changes.owner.map(|(user, group)| format!("{user}:{group}")))
    }
}

/// Five digits, because with fewer GNU's chmod keeps a directory's setgid bit.
fn octal(mode: u32) -> String {
    format!("{:05o}", mode & 0o7777)
}

/// Judges the part of an answer between its two marks.
pub(crate) fn outcome(trailer: &[u8]) -> Result<()> {
    let trailer = text::printable(&String::from_utf8_lossy(trailer));
    let (status, said) = trailer.split_once(' ').unwrap_or((&trailer, ""));
    // Tools end a complaint with the system's reason. dd's counts have no such part.
    let complaint = said.lines().find_map(|line| line.rsplit_once(": "));
    let reason = match (status, complaint) {
        ("0", _) => return Ok(()),
        ("127", _) => return Err(Error::failed("the instance lacks a tool").detail(said)),
        (_, None) => return Err(Error::failed(format!("exit code {status}")).detail(said)),
        (_, Some((_, reason))) => reason,
    };
    let says = |words: &str| reason.to_lowercase().contains(words);
    Err(if says("no such file") || says("nonexistent") {
        Error::new(ErrorKind::NotFound, "No such file or directory").with_cause(Cause::NoSuchFile)
    } else if says("not a directory") {
        Error::new(ErrorKind::NotFound, reason).with_cause(Cause::NoSuchFile)
    } else if says("permission denied") || says("not permitted") {
        Error::new(ErrorKind::Denied, reason)
    } else {
        Error::failed(reason)
    })
}

/// Reads the answer to [`Request::Describe`].
pub(crate) fn status(answer: &[u8]) -> Result<Status> {
    let text = String::from_utf8_lossy(answer);
    let mut fields = text.trim_end().split(':');
    let mut parse = || {
        Some(Status {
            mode: u32::from_str_radix(fields.next()?, 16).ok()?,
            size: fields.next()?.parse().ok()?,
            user_id: fields.next()?.parse().ok()?,
            group_id: fields.next()?.parse().ok()?,
            accessed: fields.next()?.parse().ok()?,
            modified: fields.next()?.parse().ok()?,
            links: fields.next()?.parse().ok()?,
            inode: fields.next()?.parse().ok()?,
            mode_text: fields.next()?.to_owned(),
            user: fields.next()?.to_owned(),
            group: fields.next()?.to_owned(),
        })
    };
    parse().ok_or_else(unreadable)
}

/// Reads the answer to [`Request::List`], which has `.` and `..` too.
pub(crate) fn entries(mut answer: &[u8]) -> Result<Vec<(Vec<u8>, Status)>> {
    const FIELDS: usize = 11;
    const END: &[u8] = b"//\n";
    let mut entries = Vec::new();
    while let Some(end) = memchr::memmem::find(answer, END) {
        let colon = memchr::memchr_iter(b':', &answer[..end]).nth(FIELDS - 1);
        let colon = colon.ok_or_else(unreadable)?;
        let name = &answer[colon + 1..end];
        let name = name.strip_prefix(b"./").unwrap_or(name);
        if name.is_empty() || name.contains(&b'/') {
            return Err(unreadable());
        }
        entries.push((name.to_vec(), status(&answer[..colon])?));
        answer = &answer[end + END.len()..];
    }
    Ok(entries)
}

/// Reads the answer to [`Request::Read`].
pub(crate) fn piece(answer: &Bytes) -> Result<(Status, Bytes)> {
    let end = memchr::memchr(b'\n', answer).ok_or_else(unreadable)?;
    let data = match &answer[end + 1..] {
        [b'p', ..] => answer.slice(end + 2..),
        [b'z', packed @ ..] => {
            let mut data = Vec::new();
            let mut unpacked = GzDecoder::new(packed).take(PIECE as u64 + 1);
            unpacked.read_to_end(&mut data).map_err(|_| unreadable())?;
            data.into()
        }
        _ => return Err(unreadable()),
    };
    if data.len() > PIECE {
        return Err(unreadable());
    }
    Ok((status(&answer[..end])?, data))
}

/// Reads the answer to [`Request::Measure`]: the sizes of a transfer and of a block; all, free and
/// available blocks; all and free inodes; and the longest name.
pub(crate) fn usage(answer: &[u8]) -> Result<[u64; 8]> {
    let text = String::from_utf8_lossy(answer);
    let numbers: Vec<u64> = text.split_whitespace().flat_map(str::parse).collect();
    numbers.try_into().map_err(|_| unreadable())
}

/// Reads an answer that is one path.
pub(crate) fn path(answer: &[u8]) -> &[u8] {
    answer.strip_suffix(b"\n").unwrap_or(answer)
}

fn unreadable() -> Error {
    Error::failed("the instance's answer about a file is not valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_taken_from_the_end_of_a_complaint_and_not_from_the_path() {
        let said = b"1 dd: error writing 'No such file: Permission denied': Disk quota exceeded\n0+0 records in";
        assert_eq!(outcome(said), Err(Error::failed("Disk quota exceeded")));
        assert_eq!(outcome(b"0 ld.so: a warning: of no weight"), Ok(()));
        let missing = outcome(b"2 sh: 1: cannot create ./a/b: Directory nonexistent");
        assert_eq!(missing.unwrap_err().cause(), Some(Cause::NoSuchFile));
    }

    #[test]
    fn a_listing_keeps_odd_names_and_refuses_one_that_leaves_its_directory() {
        let entry = |name: &[u8]| [b"81a4:1:0:0:0:0:1:2:-rw-r--r--:a b:c:", name, b"//\n"].concat();
        let listing = [entry(b"."), entry(b"./\n:\xff ")].concat();
        let names: Vec<Vec<u8>> = entries(&listing)
            .unwrap()
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        assert_eq!(names, [&b"."[..], b"\n:\xff "]);
        assert!(entries(&entry(b"./../x")).is_err());
    }
}
