//! Files from the instance.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use adit_core::{Error, Result};
use tempfile::NamedTempFile;

use super::local::locally;
use super::read::{DIGEST_LENGTH, changed, fetch, read_plain, verified};
use super::transfer::{SMALL_FILE, batches, pieces};
use super::{BLOCK, FileOp, RemotePath, Transfer, perform, sha256, workers};
use crate::Host;
use crate::runner::Lease;

const MAX_FILE: u64 = 1 << 40;

/// A file to fetch, as the instance listed it.
#[derive(Clone)]
pub(super) struct Download {
    pub source: RemotePath,
    pub destination: PathBuf,
    pub size: u64,
    pub mode: u32,
}

/// Fetches files. The destinations' directories must exist.
pub(super) async fn download(host: &Host, files: Vec<Download>, transfer: &Transfer) -> Result<()> {
    let bytes = |files: &[Download]| {
        files
            .iter()
            .map(|file| file.size)
            .fold(0, u64::saturating_add)
    };
    transfer.expect(bytes(&files));
    let (small, large): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.size <= SMALL_FILE);
    if !small.is_empty() {
        let sessions = transfer.sessions_for(bytes(&small));
        let batches = batches(small, |file| file.size);
        let work = |lease, batch| get_batch(lease, batch, transfer);
        workers::share(host, Lease::new(host).await?, sessions, batches, work).await?;
    }
    for file in large {
        Box::pin(get_in_pieces(host, file, transfer)).await?;
    }
    Ok(())
}

/// Fetches small files, which come back to back, each with its digest. One whose size is not as
/// listed throws that out of step, and from there on they are fetched singly.
async fn get_batch(mut lease: Lease, batch: Vec<Download>, transfer: &Transfer) -> Result<Lease> {
    let mut stream = Vec::new();
    if batch.len() > 1 {
        let expected: u64 = batch
            .iter()
            .map(|file| file.size + DIGEST_LENGTH as u64)
            .sum();
        let paths = batch.iter().map(|file| file.source.clone()).collect();
        let operation = |packing| FileOp::ReadMany { paths, packing };
        stream = fetch(&mut lease, operation, expected + SMALL_FILE).await?;
    }
    let mut rest = &stream[..];
    for file in batch {
        let length = usize::try_from(file.size).unwrap_or(0) + DIGEST_LENGTH;
        let content = match rest.split_off(..length).and_then(verified) {
            Some(content) => content.to_vec(),
            None => read_plain(&mut lease, &file.source, 16 * SMALL_FILE).await?,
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

async fn get_in_pieces(host: &Host, file: Download, transfer: &Transfer) -> Result<()> {
    if file.size > MAX_FILE {
        return Err(Error::failed(format!(
            "{} is larger than 1 TiB",
            file.source
        )));
    }
    let destination = file.destination.clone();
    let temporary = Arc::new(locally(move || temporary_beside(&destination)).await?);
    let sessions = transfer.sessions_for(file.size);
    let work =
        |lease, piece| get_piece(lease, &file.source, piece, Arc::clone(&temporary), transfer);
    workers::share(
        host,
        Lease::new(host).await?,
        sessions,
        pieces(file.size),
        work,
    )
    .await?;

    let written = Arc::clone(&temporary);
    let (theirs, ours) = tokio::join!(
        perform(host, FileOp::Hash(file.source.clone())),
        locally(move || sha256(written.reopen()?))
    );
    if !theirs?.starts_with(ours?.as_bytes()) {
        return Err(changed(&file.source));
    }
    locally(move || {
        let temporary = Arc::into_inner(temporary).ok_or(io::ErrorKind::ResourceBusy)?;
        put_in_place(temporary, &file)
    })
    .await
}

async fn get_piece(
    mut lease: Lease,
    source: &RemotePath,
    (offset, length): (u64, u64),
    file: Arc<NamedTempFile>,
    transfer: &Transfer,
) -> Result<Lease> {
    let operation = |packing| FileOp::ReadRange {
        path: source.clone(),
        offset,
        length,
        packing,
    };
    let piece = fetch(&mut lease, operation, length + BLOCK).await?;
    if piece.len() as u64 != length {
        return Err(changed(source));
    }
    locally(move || {
        let written = file.as_file().write_all_at(&piece, offset);
        written.map_err(|error| named(file.path(), &error))
    })
    .await?;
    transfer.advance(length);
    Ok(lease)
}

fn temporary_beside(destination: &Path) -> io::Result<NamedTempFile> {
    let folder = destination
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    NamedTempFile::with_prefix_in(".adit-", folder)
        .map_err(|error| named(destination, &error.kind().into()))
}

/// Gives the file its mode and name. A rename replaces a link that is in the way, and never writes through it.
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
