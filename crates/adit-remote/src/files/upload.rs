//! Files to the instance.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use adit_core::{Error, Result};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::script::Script;
use super::{
    BLOCK, RemotePath, SMALL_FILE, Transfer, batches, crew, local_error, locally, pieces, sha256,
};
use crate::Host;
use crate::runner::Lease;

const TOOLS: &[&str] = &["sha256sum", "stat", "chmod", "mv", "rm"];

#[derive(Clone)]
pub struct Upload {
    pub content: Content,
    pub path: RemotePath,
    pub mode: Mode,
    pub owner: Option<String>,
    pub group: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Exactly(u32),
    /// A file that is replaced keeps its mode.
    IfNew(u32),
}

#[derive(Clone)]
pub struct Content {
    source: Source,
    size: u64,
}

#[derive(Clone)]
enum Source {
    Bytes(Bytes),
    /// Opened only when it is read, since a tree may hold more files than can be open.
    Path(PathBuf),
    File(Arc<std::fs::File>),
}

impl Content {
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self {
            size: bytes.len() as u64,
            source: Source::Bytes(bytes),
        }
    }

    pub fn path(path: &Path) -> Result<Self> {
        let metadata = fs_err::metadata(path).map_err(|error| local_error(&error))?;
        if !metadata.is_file() {
            return Err(Error::failed(format!(
                "{} is not a regular file",
                path.display()
            )));
        }
        // Files under /proc have content and no size.
        if metadata.len() == 0 {
            return fs_err::read(path)
                .map(Self::bytes)
                .map_err(|error| local_error(&error));
        }
        Ok(Self {
            source: Source::Path(path.to_owned()),
            size: metadata.len(),
        })
    }

    pub(crate) fn file(file: std::fs::File, size: u64) -> Self {
        Self {
            source: Source::File(Arc::new(file)),
            size,
        }
    }

    pub async fn sha256(&self) -> Result<String> {
        let content = self.clone();
        locally(move || sha256(content.read(0, u64::MAX)?)).await
    }

    fn read(&self, offset: u64, length: u64) -> io::Result<impl Read + use<>> {
        let reader: Box<dyn Read> = match &self.source {
            Source::Bytes(bytes) => Box::new(io::Cursor::new(
                bytes.slice(usize::try_from(offset).unwrap_or(0)..),
            )),
            Source::Path(path) => Box::new(ReadAt(
                Arc::new(fs_err::File::open(path)?.into_parts().0),
                offset,
            )),
            Source::File(file) => Box::new(ReadAt(Arc::clone(file), offset)),
        };
        Ok(reader.take(length))
    }
}

struct ReadAt(Arc<std::fs::File>, u64);

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read_at(buffer, self.1)
            .inspect(|count| self.1 += *count as u64)
    }
}

impl Upload {
    pub fn new(content: Content, path: RemotePath, mode: Mode) -> Self {
        Self {
            content,
            path,
            mode,
            owner: None,
            group: None,
        }
    }

    fn finish_arguments<'a>(&'a self, digest: &'a str, mode: &'a mut String) -> [&'a [u8]; 4] {
        *mode = match self.mode {
            Mode::Exactly(bits) => format!("{bits:o}"),
            Mode::IfNew(bits) => format!("?{bits:o}"),
        };
        let name = |name: &'a Option<String>| name.as_deref().unwrap_or_default().as_bytes();
        [
            digest.as_bytes(),
            mode.as_bytes(),
            name(&self.owner),
            name(&self.group),
        ]
    }
}

impl Host {
    /// Their directories must exist.
    pub async fn upload(&self, files: Vec<Upload>, transfer: &Transfer) -> Result<()> {
        let bytes = |files: &[Upload]| files.iter().map(|file| file.content.size).sum::<u64>();
        transfer.expect(bytes(&files));
        let (small, large): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|file| file.content.size <= SMALL_FILE);
        if !small.is_empty() {
            let sessions = transfer.sessions_for(bytes(&small));
            let batches = batches(small, |file| file.content.size);
            crew::share(
                self,
                self.lease().await?,
                sessions,
                batches,
                |lease, batch| put(lease, batch, transfer),
            )
            .await?;
        }
        for file in large {
            let tag = crate::random_hex(8);
            let aim = |verb, tools| {
                Script::new(verb, &file.path, tools)
                    .call("aim", &[file.path.as_bytes(), tag.as_bytes()])
            };
            let mut lease = self.lease().await?;
            Script::new("write", &file.path, TOOLS)
                .call("begin", &[file.path.as_bytes(), tag.as_bytes()])
                .run_on(&mut lease)
                .await?;
            let outcome = async {
                let parts = pieces(file.content.size).collect();
                let send = |lease, piece| {
                    put_piece(lease, aim("write", &[]), &file.content, piece, transfer)
                };
                let (sent, digest) = tokio::join!(
                    crew::share(
                        self,
                        lease,
                        transfer.sessions_for(file.content.size),
                        parts,
                        send
                    ),
                    file.content.sha256()
                );
                sent?;
                aim("write", TOOLS)
                    .call(
                        "finish",
                        &file.finish_arguments(&digest?, &mut String::new()),
                    )
                    .run(self)
                    .await
            };
            if let Err(error) = Box::pin(outcome).await {
                let is_tidy = aim("tidy up after", &[])
                    .call("rm -f \"$temp\"", &[])
                    .clean_up(self)
                    .await;
                return Err(if is_tidy {
                    error
                } else {
                    error.detail(format!(
                        "A partial copy may be left beside it, as .adit-{tag}."
                    ))
                });
            }
        }
        Ok(())
    }
}

async fn put(mut lease: Lease, batch: Vec<Upload>, transfer: &Transfer) -> Result<Lease> {
    let contents: Vec<Content> = batch.iter().map(|file| file.content.clone()).collect();
    let has_gzip = lease.has_gzip();
    let (parts, (input, unpack)) = locally(move || {
        let (mut parts, mut all) = (Vec::new(), Vec::new());
        for content in contents {
            let start = all.len();
            let size = content.read(0, 2 * SMALL_FILE)?.read_to_end(&mut all)?;
            if size as u64 != content.size {
                return Err(io::Error::other("a source changed during the copy"));
            }
            parts.push((size.to_string(), sha256(&all[start..])?));
        }
        Ok((parts, pack(&all[..], has_gzip && all.len() > 4096)?))
    })
    .await?;

    let verb = if batch.len() == 1 {
        "write".to_owned()
    } else {
        format!("write {} files, from", batch.len())
    };
    let mut script =
        Script::new(&verb, &batch[0].path, TOOLS).call(&format!("{unpack} {{ tidy_on_exit"), &[]);
    let (tag, mut mode) = (crate::random_hex(8), String::new());
    for (file, (size, digest)) in batch.iter().zip(&parts) {
        let place = [file.path.as_bytes(), tag.as_bytes(), size.as_bytes()];
        script = script.call(
            "put",
            &[&place[..], &file.finish_arguments(digest, &mut mode)].concat(),
        );
    }
    script
        .call("temp=; }", &[])
        .input(input)
        .run_on(&mut lease)
        .await?;
    transfer.advance(batch.iter().map(|file| file.content.size).sum());
    Ok(lease)
}

async fn put_piece(
    mut lease: Lease,
    aimed: Script,
    content: &Content,
    (offset, length): (u64, u64),
    transfer: &Transfer,
) -> Result<Lease> {
    let (content, has_gzip) = (content.clone(), lease.has_gzip());
    let (input, unpack) = locally(move || {
        // A sample shows whether the instance's gzip would have any work to do.
        let sample = pack(content.read(offset, BLOCK)?, has_gzip)?.0;
        pack(
            content.read(offset, length)?,
            has_gzip && (sample.len() as u64) < BLOCK / 20 * 19,
        )
    })
    .await?;
    aimed
        .call(
            &format!("{unpack} write bs={BLOCK} seek={}", offset / BLOCK),
            &[],
        )
        .input(input)
        .run_on(&mut lease)
        .await?;
    transfer.advance(length);
    Ok(lease)
}

/// Returns the bytes to send, and the start of a pipeline that undoes the packing.
fn pack(mut content: impl Read, compress: bool) -> io::Result<(Vec<u8>, &'static str)> {
    if !compress {
        let mut bytes = Vec::new();
        return content.read_to_end(&mut bytes).map(|_| (bytes, ""));
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(5));
    io::copy(&mut content, &mut encoder)?;
    Ok((encoder.finish()?, "gzip -dc |"))
}
