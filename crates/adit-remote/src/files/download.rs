//! Files from the instance.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use adit_core::{Error, Result};
use flate2::read::GzDecoder;
use tempfile::NamedTempFile;

use super::script::{Script, is_missing};
use super::{BLOCK, RemotePath, SMALL_FILE, Transfer, batches, crew, locally, pieces, sha256};
use crate::runner::Lease;
use crate::{Host, Wait};

const DIGEST_LENGTH: usize = 64;
const TOOLS: &[&str] = &["sha256sum", "tee"];
/// Higher levels cost the instance more time than they save the session.
const GZIP: &str = "| gzip -3";

#[derive(Clone)]
pub(crate) struct Download {
    pub source: RemotePath,
    pub destination: PathBuf,
    pub size: u64,
    pub mode: u32,
}

impl Host {
    /// A whole file of at most `limit` bytes, which is given until the end of `wait` to appear.
    /// The content passes through the session's output.
    pub async fn read_file(&self, path: &RemotePath, limit: u64, wait: Wait) -> Result<Vec<u8>> {
        self.until_it_appears(path, wait, || async {
            read(&mut self.lease().await?, path, limit).await
        })
        .await
    }

    pub(super) async fn until_it_appears<F>(
        &self,
        path: &RemotePath,
        wait: Wait,
        read: impl Fn() -> F,
    ) -> Result<Vec<u8>>
    where
        F: Future<Output = Result<Vec<u8>>>,
    {
        loop {
            match read().await {
                Err(error) if is_missing(&error) => {
                    wait.pause(&self.remote, &format!("{path} to appear"), error)
                        .await?
                }
                outcome => return outcome,
            }
        }
    }

    /// The destinations' directories must exist.
    pub(crate) async fn download(&self, files: Vec<Download>, transfer: &Transfer) -> Result<()> {
        let bytes = |files: &[Download]| {
            files
                .iter()
                .fold(0, |sum: u64, file| sum.saturating_add(file.size))
        };
        transfer.expect(bytes(&files));
        let (small, large): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.size <= SMALL_FILE);
        if !small.is_empty() {
            let sessions = transfer.sessions_for(bytes(&small));
            let batches = batches(small, |file| file.size);
            crew::share(
                self,
                self.lease().await?,
                sessions,
                batches,
                |lease, batch| get(lease, batch, transfer),
            )
            .await?;
        }
        for file in large {
            Box::pin(self.download_in_pieces(file, transfer)).await?;
        }
        Ok(())
    }

    async fn download_in_pieces(&self, file: Download, transfer: &Transfer) -> Result<()> {
        if file.size > 1 << 40 {
            return Err(Error::failed(format!(
                "{} is larger than 1 TiB",
                file.source
            )));
        }
        let destination = file.destination.clone();
        let temporary = Arc::new(locally(move || temporary_beside(&destination)).await?);
        let fetch =
            |lease, piece| get_piece(lease, &file.source, piece, Arc::clone(&temporary), transfer);
        crew::share(
            self,
            self.lease().await?,
            transfer.sessions_for(file.size),
            pieces(file.size).collect(),
            fetch,
        )
        .await?;

        let written = Arc::clone(&temporary);
        let hash =
            Script::new("read", &file.source, TOOLS).call("sha256sum <", &[file.source.as_bytes()]);
        let (theirs, ours) =
            tokio::join!(hash.run(self), locally(move || sha256(written.reopen()?)));
        if !theirs?.starts_with(ours?.as_bytes()) {
            return Err(changed(&file.source));
        }
        locally(move || {
            put_in_place(
                Arc::into_inner(temporary).ok_or(io::ErrorKind::ResourceBusy)?,
                &file,
            )
        })
        .await
    }
}

/// The files come back to back, each with its digest. One whose size is not as listed throws that
/// out of step, and from there on they are fetched singly.
async fn get(mut lease: Lease, batch: Vec<Download>, transfer: &Transfer) -> Result<Lease> {
    let mut stream = Vec::new();
    if batch.len() > 1 {
        let expected = batch
            .iter()
            .map(|file| file.size + DIGEST_LENGTH as u64)
            .sum::<u64>();
        let script = Script::new(
            &format!("read {} files, from", batch.len()),
            &batch[0].source,
            TOOLS,
        )
        .call("{", &[]);
        let script = batch.iter().fold(script, |script, file| {
            script.call("get", &[file.source.as_bytes()])
        });
        stream = fetch(&mut lease, script, expected + SMALL_FILE).await?;
    }
    let mut rest = &stream[..];
    for file in batch {
        let length = usize::try_from(file.size).unwrap_or(0) + DIGEST_LENGTH;
        let content = match rest.split_off(..length).and_then(verified) {
            Some(content) => content.to_vec(),
            None => read(&mut lease, &file.source, 16 * SMALL_FILE).await?,
        };
        transfer.advance(file.size);
        locally(move || {
            let mut temporary = temporary_beside(&file.destination)?;
            temporary.write_all(&content)?;
            put_in_place(temporary, &file)
        })
        .await?;
    }
    Ok(lease)
}

async fn read(lease: &mut Lease, path: &RemotePath, limit: u64) -> Result<Vec<u8>> {
    let script = Script::new("read", path, TOOLS).call("readable", &[path.as_bytes()]);
    let script = at_most(script, path, limit).call("{ get", &[path.as_bytes()]);
    let stream = fetch(lease, script, limit + DIGEST_LENGTH as u64).await?;
    verified(&stream)
        .map(<[u8]>::to_vec)
        .ok_or_else(|| changed(path))
}

/// Refuses a large file before any of it is sent.
pub(super) fn at_most(script: Script, path: &RemotePath, limit: u64) -> Script {
    let refusal = format!(
        "it is larger than {} MiB, which is the limit here",
        limit >> 20
    );
    script
        .call("set --", &[path.as_bytes(), refusal.as_bytes()])
        .call(
            &format!("[ \"$(stat -L -c %s \"$1\")\" -le {limit} ] || fail \"$2\""),
            &[],
        )
}

async fn get_piece(
    mut lease: Lease,
    source: &RemotePath,
    (offset, length): (u64, u64),
    file: Arc<NamedTempFile>,
    transfer: &Transfer,
) -> Result<Lease> {
    let cut = format!(
        "{{ dd bs={BLOCK} skip={} count={} iflag=fullblock 2>/dev/null <",
        offset / BLOCK,
        length.div_ceil(BLOCK)
    );
    let script = Script::new("read", source, &[])
        .call("readable", &[source.as_bytes()])
        .call(&cut, &[source.as_bytes()]);
    let piece = fetch(&mut lease, script, length + BLOCK).await?;
    if piece.len() as u64 != length {
        return Err(changed(source));
    }
    locally(move || {
        file.as_file()
            .write_all_at(&piece, offset)
            .map_err(|error| named(file.path(), &error))
    })
    .await?;
    transfer.advance(length);
    Ok(lease)
}

/// Closes the script's open brace, and returns what is written inside it, up to `limit` bytes.
async fn fetch(lease: &mut Lease, script: Script, limit: u64) -> Result<Vec<u8>> {
    let has_gzip = lease.has_gzip();
    let script = script.call(&format!("}} {}", if has_gzip { GZIP } else { "" }), &[]);
    let output = script
        .most_output(limit + limit / 100)
        .run_on(lease)
        .await?;
    if !has_gzip {
        return Ok(output);
    }
    let unpack = move || {
        let mut plain = Vec::new();
        GzDecoder::new(&output[..])
            .take(limit)
            .read_to_end(&mut plain)
            .map(|_| plain)
    };
    locally(unpack)
        .await
        .map_err(|error| error.context("the instance's data is damaged"))
}

/// The content before the digest that ends `stream`, if they match.
pub(super) fn verified(stream: &[u8]) -> Option<&[u8]> {
    let (content, digest) = stream.split_last_chunk::<DIGEST_LENGTH>()?;
    (sha256(content).ok()?.as_bytes() == digest).then_some(content)
}

pub(super) fn changed(path: &RemotePath) -> Error {
    Error::failed(format!("{path} changed while it was being read"))
        .hint("Copy it on the instance first, and fetch that copy.")
}

fn temporary_beside(destination: &Path) -> io::Result<NamedTempFile> {
    let folder = destination
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    NamedTempFile::with_prefix_in(".adit-", folder)
        .map_err(|error| named(destination, &error.kind().into()))
}

/// A rename replaces a link that is in the way, and never writes through it.
fn put_in_place(temporary: NamedTempFile, file: &Download) -> io::Result<()> {
    temporary
        .as_file()
        .set_permissions(Permissions::from_mode(file.mode))?;
    temporary
        .persist(&file.destination)
        .map(drop)
        .map_err(|failure| named(&file.destination, &failure.error))
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot write {}: {error}", path.display()),
    )
}
