//! Finding what need not travel, by content alone.

use std::collections::VecDeque;
use std::io::{self, BufRead};
use std::ops::Range;

use adit_core::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::item::{Delta, File, Partial};
use super::local::{hash, local_error, locally};
use super::read::damaged;
use super::step::unpack;
use super::survey::Side;
use super::workers::{Worker, Workers};
use super::{BLOCK, Content, Digest, Expected, Placement, Step, name};
use crate::posix::sums;

/// A file up to this size is first hashed whole, which takes the instance no process of its own.
/// A larger one goes straight to its blocks, so that it is not read twice.
const MAX_HASHED_WHOLE: u64 = 64 << 20;
/// How much one job hashes.
const MAX_BYTES_IN_A_JOB: u64 = 32 << 20;
const MAX_FILES_IN_A_JOB: usize = 8192;
/// The instance hashes about this much while a session starts.
const BYTES_FOR_A_SESSION: u64 = 64 << 20;
/// More would only take turns on the instance's processors and disk.
const MAX_SESSIONS: u64 = 4;
/// Each block costs the instance two processes, so a file is cut into about this many.
const BLOCKS_IN_A_FILE: u64 = 256;
const MAX_BLOCK: u64 = 4 << 20;
const SUM_LINE: u64 = 68;

/// Sets each file's [`Delta`], for a copy that goes to `side`.
pub(super) async fn compare(workers: &Workers<'_>, side: Side, files: &mut [File]) -> Result<()> {
    let bytes = files
        .iter()
        .filter_map(|file| Some(basis_size(file)?.min(file.size)));
    workers.want((bytes.sum::<u64>() / BYTES_FOR_A_SESSION).min(MAX_SESSIONS));

    let mut comparisons = stream::iter(batches(files))
        .map(|batch| same_files(workers, side, files, batch))
        .buffer_unordered(workers.max());
    let mut same = Vec::new();
    while let Some(found) = comparisons.try_next().await? {
        same.extend(found);
    }
    drop(comparisons);
    for index in same {
        files[index].delta = Delta::Nothing;
    }

    let unsettled = |file: &File| !file.is_small() && file.delta == Delta::Whole;
    let large: Vec<usize> = (0..files.len())
        .filter(|index| unsettled(&files[*index]))
        .collect();
    let deltas: Vec<Delta> = stream::iter(large.clone())
        .map(|index| delta(workers, side, &files[index]))
        .buffered(workers.max())
        .try_collect()
        .await?;
    for (index, delta) in large.into_iter().zip(deltas) {
        files[index].delta = delta;
    }
    Ok(())
}

/// Returns the size of the file from which a new one is built.
pub(super) fn basis_size(file: &File) -> Option<u64> {
    match file.partial {
        Partial::Left(size) if file.placement != Placement::InPlace => Some(size),
        _ => file.attributes.old.map(|old| old.size),
    }
}

fn has_same_size(file: &File) -> bool {
    file.attributes.old.is_some_and(|old| old.size == file.size)
}

/// Returns the places of the files that are to be hashed whole, a job's worth at a time.
fn batches(files: &[File]) -> Vec<Vec<usize>> {
    let mut batches = Vec::<Vec<usize>>::new();
    let mut bytes = 0;
    for (index, file) in files.iter().enumerate() {
        if !has_same_size(file) || file.size > MAX_HASHED_WHOLE {
            continue;
        }
        match batches.last_mut() {
            Some(batch) if bytes < MAX_BYTES_IN_A_JOB && batch.len() < MAX_FILES_IN_A_JOB => {
                batch.push(index)
            }
            _ => {
                bytes = 0;
                batches.push(vec![index]);
            }
        }
        bytes += file.size;
    }
    batches
}

/// Returns those of `batch` that are the same on both sides. One that cannot be read is not.
async fn same_files(
    workers: &Workers<'_>,
    side: Side,
    files: &[File],
    batch: Vec<usize>,
) -> Result<Vec<usize>> {
    let mut worker = workers.take().await?;
    let contents: Vec<Content> = batch.iter().map(|at| files[*at].local(side)).collect();
    let local = locally(move |stop| {
        let sum = |content: Content| hash(content.read(0, u64::MAX).ok()?, stop).ok();
        Ok(contents.into_iter().map(sum).collect::<Vec<_>>())
    });
    let local = local.await?;
    let paths = batch.iter().map(|index| files[*index].remote(side));
    let expected: Vec<Expected<'_>> = paths.zip(local).collect();

    let remote = remote_sums(workers, &mut worker, &expected, MAX_BYTES_IN_A_JOB).await?;
    let is_same = |at: &usize| remote[*at].is_some() && remote[*at] == expected[*at].1;
    Ok((0..batch.len())
        .filter(is_same)
        .map(|at| batch[at])
        .collect())
}

/// Returns the sums that files of about `bytes` in all have on the instance. One that cannot be read has
/// none, and nor may one that is not as expected.
pub(super) async fn remote_sums(
    workers: &Workers<'_>,
    worker: &mut Worker<'_>,
    expected: &[Expected<'_>],
    bytes: u64,
) -> Result<Vec<Option<Digest>>> {
    let mut steps = workers.steps();
    steps.push(Step::Hash(expected));
    let summary = format!("check {}", name::several(expected[0].0, expected.len()));
    let script = steps.finish_printing(summary, bytes, workers.packing);
    let limit = max_sums_output(expected);
    let printed = worker.run(script, limit).await?;
    sums::read(&mut unpack(printed, workers.packing, limit), expected)
        .map_err(|error| damaged(local_error(&error)))
}

/// Returns the most that [`Step::Hash`] prints.
pub(super) fn max_sums_output(files: &[Expected<'_>]) -> u64 {
    let lines = files
        .iter()
        .map(|(path, _)| path.len() as u64 + SUM_LINE + 4);
    lines.sum()
}

async fn delta(workers: &Workers<'_>, side: Side, file: &File) -> Result<Delta> {
    let is_resumed =
        matches!(file.partial, Partial::Left(_)) && file.placement != Placement::InPlace;
    let may_be_same = has_same_size(file) && file.size > MAX_HASHED_WHOLE;
    let mut ranges = file.ranges();
    if let Some(old) = file.attributes.old
        && (may_be_same || !is_resumed)
    {
        ranges = differences(workers, side, file, &file.destination, old.size).await?;
        if ranges.is_empty() && has_same_size(file) {
            return Ok(Delta::Nothing);
        }
    }
    if is_resumed && let Some(size) = basis_size(file) {
        let partial = name::partial(&file.destination);
        ranges = differences(workers, side, file, &partial, size).await?;
    }
    Ok(if ranges.front() == Some(&(0..file.size)) {
        Delta::Whole
    } else {
        Delta::Blocks(ranges)
    })
}

/// Returns the parts of a file's source that `basis`, on the destination's side, does not have.
async fn differences(
    workers: &Workers<'_>,
    side: Side,
    file: &File,
    basis: &[u8],
    basis_size: u64,
) -> Result<VecDeque<Range<u64>>> {
    let block = (file.size / BLOCKS_IN_A_FILE).next_power_of_two();
    let block = block.clamp(BLOCK, MAX_BLOCK);
    let (local, remote) = match side {
        Side::Instance => (file.local(side), basis),
        Side::Local => (Content::listed(name::local(basis), 0), &file.source[..]),
    };
    let shared = file.size.min(basis_size).div_ceil(block);
    let in_a_job = MAX_BYTES_IN_A_JOB / block;
    let matches: Vec<Vec<bool>> = stream::iter(0..shared.div_ceil(in_a_job))
        .map(|job| job * in_a_job..shared.min((job + 1) * in_a_job))
        .map(|blocks| same_blocks(workers, local.clone(), remote, block, blocks))
        .buffered(workers.max())
        .try_collect()
        .await?;

    let mut matches = matches.into_iter().flatten();
    let mut ranges = VecDeque::<Range<u64>>::new();
    for start in (0..file.size.div_ceil(block)).map(|index| index * block) {
        let end = file.size.min(start + block);
        match ranges.back_mut() {
            _ if matches.next() == Some(true) => {}
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push_back(start..end),
        }
    }
    Ok(ranges)
}

/// Returns whether each of these blocks is the same on both sides.
async fn same_blocks(
    workers: &Workers<'_>,
    local: Content,
    remote: &[u8],
    block: u64,
    blocks: Range<u64>,
) -> Result<Vec<bool>> {
    let mut worker = workers.take().await?;
    let count = blocks.end - blocks.start;
    let mut steps = workers.steps();
    steps.push(Step::HashBlocks {
        path: remote,
        block,
        first: blocks.start,
        count,
    });
    let script = steps.finish(format!("check {}", name::shown(remote)), count * block);
    let ours = locally(move |stop| {
        let sum = |index: u64| hash(local.read(index * block, block).ok()?, stop).ok();
        Ok(blocks.map(sum).collect::<Vec<Option<Digest>>>())
    });
    let (printed, ours) = tokio::try_join!(worker.run(script, count * SUM_LINE), ours)?;
    let mut theirs = io::Cursor::new(printed).split(b'\n').map_while(Result::ok);
    let is_same = |sum: Option<Digest>| {
        let their_sum = theirs.next().and_then(|line| sums::parse(&line));
        sum.is_some() && sum == their_sum
    };
    Ok(ours.into_iter().map(is_same).collect())
}
