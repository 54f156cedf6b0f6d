//! The packets of SFTP version 3.
//!
//! russh-sftp would serve, but it makes every name UTF-8, and so would change some in silence.

use std::time::{Duration, UNIX_EPOCH};

use adit_core::{Cause, Error, ErrorKind, Result};
use bytes::{Buf, BufMut, Bytes};

use crate::files::RemotePath;
use crate::filesystem::{Changes, Status, Times};

pub(super) const VERSION: u32 = 3;
/// As in OpenSSH's server.
pub(super) const MAX_PACKET: usize = 256 << 10;

/// The types of a client's packets.
pub(super) mod kind {
    pub const INIT: u8 = 1;
    pub const OPEN: u8 = 3;
    pub const CLOSE: u8 = 4;
    pub const READ: u8 = 5;
    pub const WRITE: u8 = 6;
    pub const LSTAT: u8 = 7;
    pub const FSTAT: u8 = 8;
    pub const SETSTAT: u8 = 9;
    pub const FSETSTAT: u8 = 10;
    pub const OPENDIR: u8 = 11;
    pub const READDIR: u8 = 12;
    pub const REMOVE: u8 = 13;
    pub const MKDIR: u8 = 14;
    pub const RMDIR: u8 = 15;
    pub const REALPATH: u8 = 16;
    pub const STAT: u8 = 17;
    pub const RENAME: u8 = 18;
    pub const READLINK: u8 = 19;
    pub const SYMLINK: u8 = 20;
    pub const EXTENDED: u8 = 200;
}

/// The flags of an open.
pub(super) mod flag {
    pub const WRITE: u32 = 2;
    pub const APPEND: u32 = 4;
    pub const CREATE: u32 = 8;
    pub const TRUNCATE: u32 = 16;
    pub const EXCLUSIVE: u32 = 32;
}

const HAS_SIZE: u32 = 1;
const HAS_OWNER: u32 = 2;
const HAS_MODE: u32 = 4;
const HAS_TIMES: u32 = 8;

/// What is left of a client's packet.
pub(super) struct Fields(pub Bytes);

impl Fields {
    pub fn byte(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(|_| malformed())
    }

    pub fn number(&mut self) -> Result<u32> {
        self.0.try_get_u32().map_err(|_| malformed())
    }

    pub fn offset(&mut self) -> Result<u64> {
        self.0.try_get_u64().map_err(|_| malformed())
    }

    pub fn string(&mut self) -> Result<Bytes> {
        let length = self.number()? as usize;
        if length > self.0.len() {
            return Err(malformed());
        }
        Ok(self.0.split_to(length))
    }

    /// Reads a path, in which `~` is a name like any other.
    pub fn path(&mut self) -> Result<RemotePath> {
        match &self.string()?[..] {
            path @ [b'~', ..] => RemotePath::new([b"./", path].concat()),
            path => RemotePath::new(path),
        }
    }

    pub fn handle(&mut self) -> Result<u32> {
        Self(self.string()?).number()
    }

    /// Reads attributes, which are the last field wherever they stand.
    pub fn changes(&mut self) -> Result<Changes> {
        let flags = self.number()?;
        let mut changes = Changes::default();
        if flags & HAS_SIZE != 0 {
            changes.size = Some(self.offset()?);
        }
        if flags & HAS_OWNER != 0 {
            changes.owner = Some((self.number()?, self.number()?));
        }
        if flags & HAS_MODE != 0 {
            changes.mode = Some(self.number()?);
        }
        if flags & HAS_TIMES != 0 {
            changes.times = Some(Times {
                accessed: self.number()?.into(),
                modified: self.number()?.into(),
            });
        }
        Ok(changes)
    }
}

fn malformed() -> Error {
    Error::usage("the client sent a malformed request")
}

/// The server's answer to one request.
pub(super) enum Reply {
    Done,
    EndOfFile,
    Unsupported,
    Refused(Error),
    Handle(u32),
    Data(Vec<u8>),
    Path(Vec<u8>),
    Entries(Vec<(Vec<u8>, Status)>),
    Attributes(Status),
    Numbers(Vec<u64>),
}

impl Reply {
    /// Returns the packet that answers request `id`, without its length.
    pub fn encode(self, id: u32) -> Bytes {
        let start = |kind: u8| Packet::new(kind).number(id);
        let status = |code: u32, text: &str| start(101).number(code).string(text).string("");
        let packet = match self {
            Self::Done => status(0, "Success"),
            Self::EndOfFile => status(1, "End of file"),
            Self::Unsupported => status(8, "Operation unsupported"),
            Self::Refused(error) => status(code(&error), error.one_line().trim_end_matches('.')),
            Self::Handle(number) => start(102).string(number.to_be_bytes()),
            Self::Data(data) => start(103).string(data),
            Self::Path(path) => start(104).number(1).string(&path).string(&path).number(0),
            Self::Entries(entries) => {
                let packet = start(104).length(entries.len());
                entries.iter().fold(packet, |packet, (name, status)| {
                    packet
                        .string(name)
                        .string(long_name(name, status))
                        .attributes(status)
                })
            }
            Self::Attributes(status) => start(105).attributes(&status),
            Self::Numbers(numbers) => numbers.into_iter().fold(start(201), Packet::offset),
        };
        packet.0.into()
    }
}

/// Returns the packet that answers the client's first.
pub(super) fn version(extensions: &[(&str, &str)]) -> Bytes {
    let mut packet = Packet::new(2).number(VERSION);
    for (name, version) in extensions {
        packet = packet.string(name).string(version);
    }
    packet.0.into()
}

fn code(error: &Error) -> u32 {
    match error.kind() {
        _ if error.cause() == Some(Cause::NoSuchFile) => 2,
        ErrorKind::Denied => 3,
        ErrorKind::Usage => 5,
        _ => 4,
    }
}

/// Returns the line of `ls -l`, with the time in UTC.
fn long_name(name: &[u8], status: &Status) -> Vec<u8> {
    const HALF_A_YEAR: Duration = Duration::from_hours(182 * 24);
    let modified = UNIX_EPOCH + Duration::from_secs(seconds(status.modified).into());
    // Such as "Sun, 06 Nov 1994 08:49:37 GMT".
    let date = httpdate::fmt_http_date(modified);
    let is_recent = modified.elapsed().is_ok_and(|age| age < HALF_A_YEAR);
    let line = format!(
        "{} {:4} {:8} {:8} {:8} {} {:>2} {:>5} ",
        status.mode_text,
        status.links,
        status.user,
        status.group,
        status.size,
        &date[8..11],
        date[5..7].trim_start_matches('0'),
        if is_recent {
            &date[17..22]
        } else {
            &date[12..16]
        },
    );
    [line.as_bytes(), name].concat()
}

/// Returns the nearest time that the protocol can carry.
fn seconds(time: i64) -> u32 {
    u32::try_from(time.max(0)).unwrap_or(u32::MAX)
}

struct Packet(Vec<u8>);

impl Packet {
    fn new(kind: u8) -> Self {
        Self(vec![kind])
    }

    fn number(mut self, number: u32) -> Self {
        self.0.put_u32(number);
        self
    }

    fn length(self, length: usize) -> Self {
        self.number(u32::try_from(length).expect("a packet is small"))
    }

    fn offset(mut self, offset: u64) -> Self {
        self.0.put_u64(offset);
        self
    }

    fn string(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut packet = self.length(bytes.as_ref().len());
        packet.0.extend(bytes.as_ref());
        packet
    }

    fn attributes(self, status: &Status) -> Self {
        self.number(HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES)
            .offset(status.size)
            .number(status.user_id)
            .number(status.group_id)
            .number(status.mode)
            .number(seconds(status.accessed))
            .number(seconds(status.modified))
    }
}
