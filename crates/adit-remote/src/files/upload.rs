//! Files to the instance.

use std::io::{self, Read};
use std::time::Duration;

use adit_core::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::local::locally;
use super::op::WholeFile;
use super::transfer::{SMALL_FILE, batches, pieces};
use super::{
    Attributes, BLOCK, Content, FileOp, Packing, RemotePath, Temporary, Transfer, exchange,
    perform, sha256, workers,
};
use crate::Host;
use crate::runner::Lease;

/// Less than this is not worth starting gzip for.
const MIN_PACKED: usize = 4096;
/// How long the removal of a partial copy may hold up the exit.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(15);

/// A file to write on an instance.
#[derive(Clone)]
pub struct Upload {
    pub content: Content,
    pub path: RemotePath,
    pub mode: Mode,
    pub owner: Option<String>,
    pub group: Option<String>,
}

impl Upload {
    /// Creates an upload that names no owner and no group.
    pub fn new(content: Content, path: RemotePath, mode: Mode) -> Self {
        Self {
            content,
            path,
            mode,
            owner: None,
            group: None,
        }
    }

    fn temporary(&self) -> Temporary {
        Temporary {
            path: self.path.clone(),
            tag: crate::random_hex(8),
        }
    }

    fn attributes(&self, sha256: String) -> Attributes {
        Attributes {
            sha256,
            mode: self.mode,
            owner: self.owner.clone(),
            group: self.group.clone(),
        }
    }
}

/// The permission bits of an [`Upload`].
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Exactly(u32),
    /// A file that is replaced keeps its mode.
    IfNew(u32),
}

/// Writes files on the instance. Their directories must exist.
pub async fn upload(host: &Host, files: Vec<Upload>, transfer: &Transfer) -> Result<()> {
    let bytes = |files: &[Upload]| files.iter().map(|file| file.content.size).sum::<u64>();
    transfer.expect(bytes(&files));
    let (small, large): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|file| file.content.size <= SMALL_FILE);
    if !small.is_empty() {
        let sessions = transfer.sessions_for(bytes(&small));
        let batches = batches(small, |file| file.content.size);
        let work = |lease, batch| put_batch(lease, batch, transfer);
        workers::share(host, Lease::new(host).await?, sessions, batches, work).await?;
    }
    for file in large {
        Box::pin(put_in_pieces(host, &file, transfer)).await?;
    }
    Ok(())
}

async fn put_batch(mut lease: Lease, batch: Vec<Upload>, transfer: &Transfer) -> Result<Lease> {
    let bytes = batch.iter().map(|file| file.content.size).sum();
    let has_gzip = lease.has_gzip();
    let prepare = move || {
        let mut files = Vec::new();
        let mut all = Vec::new();
        for file in batch {
            let start = all.len();
            let size = file
                .content
                .read(0, 2 * SMALL_FILE)?
                .read_to_end(&mut all)? as u64;
            if size != file.content.size {
                return Err(io::Error::other("a source changed during the copy"));
            }
            files.push(WholeFile {
                temporary: file.temporary(),
                size,
                attributes: file.attributes(sha256(&all[start..])?),
            });
        }
        let packing = if has_gzip && all.len() > MIN_PACKED {
            Packing::Gzip
        } else {
            Packing::Plain
        };
        Ok((FileOp::Write { files, packing }, pack(&all[..], packing)?))
    };
    let (operation, input) = locally(prepare).await?;
    exchange(&mut lease, operation, &input, 0).await?;
    transfer.advance(bytes);
    Ok(lease)
}

async fn put_in_pieces(host: &Host, file: &Upload, transfer: &Transfer) -> Result<()> {
    let temporary = file.temporary();
    let mut lease = Lease::new(host).await?;
    exchange(&mut lease, FileOp::BeginWrite(temporary.clone()), &[], 0).await?;
    let fill = async {
        let size = file.content.size;
        let work = |lease, piece| put_piece(lease, &temporary, &file.content, piece, transfer);
        let send = workers::share(host, lease, transfer.sessions_for(size), pieces(size), work);
        let (sent, digest) = tokio::join!(send, file.content.sha256());
        sent?;
        perform(
            host,
            FileOp::FinishWrite(temporary.clone(), file.attributes(digest?)),
        )
        .await
    };
    let Err(error) = Box::pin(fill).await else {
        return Ok(());
    };
    let host = host.for_clean_up();
    let clean_up = perform(&host, FileOp::AbortWrite(temporary.clone()));
    match tokio::time::timeout(CLEAN_UP_TIMEOUT, clean_up).await {
        Ok(Ok(_)) => Err(error),
        _ => Err(error.detail(format!(
            "A partial copy may be left beside it, as .adit-{}.",
            temporary.tag
        ))),
    }
}

async fn put_piece(
    mut lease: Lease,
    temporary: &Temporary,
    content: &Content,
    (offset, length): (u64, u64),
    transfer: &Transfer,
) -> Result<Lease> {
    let content = content.clone();
    let has_gzip = lease.has_gzip();
    let prepare = move || {
        let mut packing = Packing::Plain;
        // A sample shows whether the instance's gzip would have any work to do.
        if has_gzip
            && (pack(content.read(offset, BLOCK)?, Packing::Gzip)?.len() as u64) < BLOCK / 20 * 19
        {
            packing = Packing::Gzip;
        }
        Ok((packing, pack(content.read(offset, length)?, packing)?))
    };
    let (packing, input) = locally(prepare).await?;
    let operation = FileOp::WriteRange {
        temporary: temporary.clone(),
        offset,
        packing,
    };
    exchange(&mut lease, operation, &input, 0).await?;
    transfer.advance(length);
    Ok(lease)
}

/// Returns the bytes to send.
fn pack(mut content: impl Read, packing: Packing) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if packing == Packing::Plain {
        content.read_to_end(&mut bytes)?;
        return Ok(bytes);
    }
    let mut encoder = GzEncoder::new(bytes, Compression::new(5));
    io::copy(&mut content, &mut encoder)?;
    encoder.finish()
}
