//! Files' content, on its way from the instance.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use adit_core::Result;

use super::compare::max_sums_output;
use super::item::File;
use super::local::{cannot, digest, hash, locally};
use super::read::{changed, content_of, damaged, plain_read};
use super::run::{MAX_GROWN_SMALL_FILE, Run};
use super::step::unpack;
use super::transfer::cut_range;
use super::workers::Worker;
use super::{
    BLOCK, Content, Digest, Expected, FileOp, Packing, RemotePath, Step, name, write_locally,
};
use crate::os;
use crate::posix::sums;

/// After a piece that gzip did not shrink, so many travel plain, which spares the instance's processor.
const PLAIN_PIECES: u32 = 16;

/// Fetches small files, which come back to back after their sums.
///
/// One that is not as it was listed throws that out of step. It is fetched alone, and the rest again.
pub(super) async fn fetch_batch(
    run: &Run<'_>,
    mut worker: Worker<'_>,
    batch: Vec<File>,
) -> Result<()> {
    let packing = run.workers.packing;
    let bytes = batch.iter().map(|file| file.size).sum();
    let mut rest = VecDeque::from(batch);
    while !rest.is_empty() {
        if rest.len() > 1 {
            rest = fetch_in_step(run, &mut worker, rest).await?;
        }
        if let Some(file) = rest.pop_front() {
            let source = RemotePath::derived(&file.source);
            let (operation, max_output) = plain_read(&source, MAX_GROWN_SMALL_FILE, packing);
            let printed = worker.exchange(operation, &[], max_output).await?;
            let content = content_of(printed, packing, &source, MAX_GROWN_SMALL_FILE).await?;
            locally(move |_| write_locally::small_files(&[(file, content)])).await?;
        }
    }
    run.workers.transfer.advance(bytes);
    Ok(())
}

/// Fetches and writes files up to the first that is not as listed, and returns those that are left.
async fn fetch_in_step(
    run: &Run<'_>,
    worker: &mut Worker<'_>,
    mut files: VecDeque<File>,
) -> Result<VecDeque<File>> {
    let packing = run.workers.packing;
    let expected = unknown_sums(&files);
    let paths: Vec<&[u8]> = expected.iter().map(|(path, _)| *path).collect();
    let mut steps = run.workers.steps();
    steps.push(Step::Hash(&expected));
    steps.push(Step::Print(&paths));
    let summary = format!("read {}", name::several(paths[0], paths.len()));
    let bytes: u64 = files.iter().map(|file| file.size).sum();
    let limit = max_sums_output(&expected) + bytes + MAX_GROWN_SMALL_FILE;
    let script = steps.finish_printing(summary, 0, packing);
    let printed = worker.run(script, limit).await?;

    let split = move |_: &_| {
        let mut stream = unpack(printed, packing, limit);
        let mut arrived = Vec::new();
        for sum in sums::read(&mut stream, &unknown_sums(&files))? {
            let size = files.front().map_or(0, |file| file.size);
            let mut content = Vec::with_capacity(size.try_into().unwrap_or(0));
            stream.by_ref().take(size).read_to_end(&mut content)?;
            if sum != Some(digest(&content)) {
                break;
            }
            arrived.extend(files.pop_front().map(|file| (file, content)));
        }
        Ok((arrived, files))
    };
    let (arrived, rest) = locally(split).await.map_err(damaged)?;
    locally(move |_| write_locally::small_files(&arrived)).await?;
    Ok(rest)
}

fn unknown_sums(files: &VecDeque<File>) -> Vec<Expected<'_>> {
    files.iter().map(|file| (&file.source[..], None)).collect()
}

/// A large file that is arriving.
struct Arrival {
    file: Arc<File>,
    path: Vec<u8>,
    handle: std::fs::File,
    /// How many more pieces are not to be packed.
    plain_pieces: AtomicU32,
}

/// Fetches a large file in pieces, checks it, and puts it in place.
pub(super) async fn fetch_large(run: &Run<'_>, file: Arc<File>) -> Result<()> {
    let path = file.written_path();
    let begin = move |stop: &_| {
        Ok(Arc::new(Arrival {
            handle: write_locally::begin(&file, &path, stop)?,
            file,
            path,
            plain_pieces: AtomicU32::new(0),
        }))
    };
    let arrival = locally(begin).await?;
    let file = &*arrival.file;
    run.begin_partial(file, &arrival.path);

    let work = |worker, range| fetch_piece(run, worker, Arc::clone(&arrival), range);
    let pieces = run.workers.share(file.ranges(), cut_range, work);
    let ((), (their_sum, size_now)) = tokio::try_join!(pieces, hash_source(run, file))?;

    let whole = Arc::clone(&arrival);
    let is_in_place = locally(move |stop| {
        let content = Content::file(whole.handle.try_clone()?, whole.file.size);
        if Some(hash(content.read(0, u64::MAX)?, stop)?) != their_sum {
            return Ok(false);
        }
        write_locally::finish(&whole.file, &whole.path, &whole.handle).map(|()| true)
    });
    if !is_in_place.await? {
        return Err(changed(&RemotePath::derived(&file.source)));
    }
    run.end_partial(&arrival.path);
    run.warn_if_grown(file, size_now);
    Ok(())
}

/// Returns the sum of as much of the source as was listed, and its size by now.
async fn hash_source(run: &Run<'_>, file: &File) -> Result<(Option<Digest>, u64)> {
    let mut steps = run.workers.steps();
    steps.push(Step::HashStart(&file.source, file.size));
    let script = steps.finish(format!("read {}", name::shown(&file.source)), file.size);
    let printed = run.workers.run(script, 0).await?;
    let text = String::from_utf8_lossy(&printed);
    let size = text.lines().nth(1).and_then(|line| line.parse().ok());
    Ok((sums::parse(&printed), size.unwrap_or(file.size)))
}

async fn fetch_piece(
    run: &Run<'_>,
    mut worker: Worker<'_>,
    arrival: Arc<Arrival>,
    range: Range<u64>,
) -> Result<()> {
    let plain_pieces = &arrival.plain_pieces;
    let left = plain_pieces.load(Ordering::Relaxed);
    plain_pieces.store(left.saturating_sub(1), Ordering::Relaxed);
    let packing = match left {
        0 => run.workers.packing,
        _ => Packing::Plain,
    };
    let source = RemotePath::derived(&arrival.file.source);
    let length = range.end - range.start;
    let operation = FileOp::ReadRange {
        path: source.clone(),
        range: range.clone(),
        packing,
    };
    let printed = worker.exchange(operation, &[], length + BLOCK).await?;
    if packing == Packing::Gzip && printed.len() as u64 > length / 20 * 19 {
        plain_pieces.store(PLAIN_PIECES, Ordering::Relaxed);
    }
    let write = move |_: &_| {
        let mut writer = WriteAt(&arrival.handle, range.start);
        io::copy(&mut unpack(printed, packing, length), &mut writer)
            .map_err(cannot("write", name::local(&arrival.file.destination)))
    };
    if locally(write).await? != length {
        return Err(changed(&source));
    }
    run.workers.transfer.advance(length);
    Ok(())
}

/// Writes at an offset of its own, so that several pieces can share one open file.
struct WriteAt<'a>(&'a std::fs::File, u64);

impl Write for WriteAt<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        os::files::write_at(self.0, bytes, self.1).inspect(|count| self.1 += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
