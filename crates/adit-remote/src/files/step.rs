//! The small steps of a copy, of which one job takes many. Each is safe to take twice.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::{Digest, FileOp, Packing, Prune};
use crate::posix::steps::{CLOSING, OPENING, render};

/// A file's path, and the SHA-256 that it is thought to have.
pub(crate) type Expected<'a> = (&'a [u8], Option<Digest>);
type Paths<'a> = &'a [&'a [u8]];

/// One step on the instance. Paths are as [`name::normal`](super::name::normal) returns them.
#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    /// Reports the user and the umask.
    Identify,
    /// Reports where a destination leads, what is there, and the state of its directory.
    Probe(&'a [u8]),
    /// Reports those that exist, without following a link.
    Look(Paths<'a>),
    /// Reports the targets of those that are links.
    ReadLinks(Paths<'a>),
    /// Reports the directories that are closed, and the partial files in all.
    CheckFolders(Paths<'a>),
    /// Prints a listing, which is empty if there is nothing. No other report may follow.
    List(&'a [u8], Depth, &'a [Prune]),
    /// Prints the sums that are not as expected.
    Hash(&'a [Expected<'a>]),
    /// Fails unless all sums are as expected.
    Verify(&'a [Expected<'a>]),
    /// Prints the sums of `count` blocks of `block` bytes.
    HashBlocks {
        path: &'a [u8],
        block: u64,
        first: u64,
        count: u64,
    },
    /// Prints the sum of a file's first bytes, and then its size.
    HashStart(&'a [u8], u64),
    /// Prints files back to back.
    Print(Paths<'a>),
    /// Makes private directories, which are removed when the job ends.
    Stage(Paths<'a>),
    /// Writes a file with this content.
    Put(&'a [u8], &'a [u8]),
    /// Waits until these files are on the disk.
    Flush(Paths<'a>),
    /// Waits until all is on the disks that hold these paths.
    FlushFileSystems(Paths<'a>),
    /// Moves files into a directory, under their own names.
    Place(&'a [u8], Paths<'a>),
    /// Renames a file, or overwrites where that cannot work.
    Replace {
        from: &'a [u8],
        to: &'a [u8],
    },
    /// Moves a file's content, mode and time into an existing file.
    Overwrite {
        from: &'a [u8],
        to: &'a [u8],
    },
    /// Makes an empty partial file.
    Begin(&'a [u8]),
    /// Makes a partial file that is a copy of `basis`.
    BeginFrom {
        basis: &'a [u8],
        partial: &'a [u8],
    },
    /// Takes over an earlier copy's partial file.
    Resume(&'a [u8]),
    /// Cuts a file down to this size.
    Shorten(&'a [u8], u64),
    /// Checks and flushes a large file. The job ends here if that is at `path` already.
    Finish {
        sha256: &'a Digest,
        written: &'a [u8],
        path: &'a [u8],
    },
    Apply(&'a Action, Paths<'a>),
}

/// How much a listing covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The path alone, through any link.
    Itself,
    /// The path, through any link, and all below it.
    All,
    /// The same, or nothing if the path is a link.
    AllUnlessLink,
}

/// Something that is done to a path on either side. A file's attributes are set in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    MakeDirectory(u32),
    /// Makes a symbolic link to this target, in place of any file or link.
    Link(Vec<u8>),
    /// Sets the user and the group, if that is allowed.
    KeepOwner(u32, u32),
    /// Sets `USER`, `:GROUP` or `USER:GROUP`.
    SetOwner(String),
    /// Sets the modification time, in Unix seconds.
    SetTime(i64),
    SetMode(u32),
    /// Sets the mode of a directory, if it is still there.
    RestoreMode(u32),
    /// Removes anything but a directory.
    Remove,
    RemoveIfEmpty,
    /// Removes a file or directory that a copy has left.
    RemovePartial,
}

/// Steps that are being put together for one job.
pub(super) struct Steps {
    text: Packer,
    packing: Packing,
}

/// A job's operation with its input.
pub(super) struct Script {
    pub operation: FileOp,
    pub input: Vec<u8>,
}

impl Steps {
    pub fn new(packing: Packing) -> Self {
        let mut text = Packer::with_capacity(packing, 0);
        text.add(OPENING);
        Self { text, packing }
    }

    pub fn push(&mut self, step: Step<'_>) {
        self.text.add(&render(&step));
    }

    /// Adds the actions in order, with one step for each run of equal ones.
    pub fn apply(&mut self, actions: &[(Action, impl AsRef<[u8]>)]) {
        for run in actions.chunk_by(|one, next| one.0 == next.0) {
            let paths: Vec<&[u8]> = run.iter().map(|(_, path)| path.as_ref()).collect();
            self.push(Step::Apply(&run[0].0, &paths));
        }
    }

    /// Ends steps that print next to nothing. `weight` is how many bytes they may hash or copy.
    pub fn finish(self, summary: String, weight: u64) -> Script {
        self.finish_printing(summary, weight, Packing::Plain)
    }

    /// Ends steps whose output is to travel in this form.
    pub fn finish_printing(mut self, summary: String, weight: u64, output: Packing) -> Script {
        self.text.add(CLOSING);
        Script {
            operation: FileOp::Steps {
                summary,
                input: self.packing,
                output,
                weight,
            },
            input: self.text.finish(),
        }
    }
}

/// Bytes that are packed as they are added.
pub(super) enum Packer {
    Plain(Vec<u8>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
}

impl Packer {
    /// Makes room for so many bytes, if they are not to shrink.
    pub fn with_capacity(packing: Packing, bytes: u64) -> Self {
        match packing {
            Packing::Plain => Self::Plain(Vec::with_capacity(bytes.try_into().unwrap_or(0))),
            Packing::Gzip => Self::Gzip(Box::new(GzEncoder::new(Vec::new(), Compression::new(5)))),
        }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        match self {
            Self::Plain(all) => all.extend_from_slice(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes).expect("a Vec takes any bytes"),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self {
            Self::Plain(all) => all,
            Self::Gzip(encoder) => encoder.finish().expect("a Vec takes any bytes"),
        }
    }
}

impl Write for Packer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns a reader of at most `limit` bytes of what a job has printed.
pub(super) fn unpack(printed: Vec<u8>, packing: Packing, limit: u64) -> impl BufRead {
    let printed = io::Cursor::new(printed);
    let plain: Box<dyn Read> = match packing {
        Packing::Plain => Box::new(printed),
        Packing::Gzip => Box::new(GzDecoder::new(printed)),
    };
    BufReader::new(plain.take(limit))
}
