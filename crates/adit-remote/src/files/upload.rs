//! Files' content, on its way to the instance.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use adit_core::Result;

use super::compare::basis_size;
use super::item::{Delta, File, Partial};
use super::local::{Stop, cannot, digest, hash, locally};
use super::run::{MAX_FLUSHED_SINGLY, MAX_GROWN_SMALL_FILE, Run};
use super::step::{Packer, Script, Steps};
use super::survey::Side;
use super::transfer::cut_range;
use super::workers::Worker;
use super::{
    Action, BLOCK, Content, Digest, Expected, FileOp, Packing, Placement, RemotePath, Step, name,
};

/// Writes small files in one job.
pub(super) async fn send_batch(
    run: &Run<'_>,
    mut worker: Worker<'_>,
    batch: Vec<File>,
) -> Result<()> {
    let bytes = batch.iter().map(|file| file.size).sum();
    let steps = run.workers.steps();
    let script = locally(move |stop| batch_script(steps, &batch, stop)).await?;
    worker.run(script, 0).await?;
    run.workers.transfer.advance(bytes);
    Ok(())
}

/// Returns steps that write the files into a private directory beside their destinations, check
/// them, and move them into place a directory at a time.
fn batch_script(mut steps: Steps, batch: &[File], stop: &Stop) -> io::Result<Script> {
    let tag = crate::random_hex(8);
    let mut stages = BTreeMap::new();
    let mut written = Vec::new();
    for file in batch {
        let folder = name::parent(&file.destination);
        written.push(if file.placement == Placement::InPlace {
            file.destination.clone()
        } else {
            let stage = stages.entry(folder);
            let stage = stage.or_insert_with(|| name::tagged_partial(folder, &tag));
            name::join(stage, name::last(&file.destination))
        });
    }
    if !stages.is_empty() {
        let paths: Vec<&[u8]> = stages.values().map(Vec::as_slice).collect();
        steps.push(Step::Stage(&paths));
    }

    let mut expected: Vec<Expected<'_>> = Vec::new();
    let mut actions = Vec::new();
    for (file, path) in batch.iter().zip(&written) {
        stop.check()?;
        let content = read_small(file)?;
        steps.push(Step::Put(path, &content));
        expected.push((path, Some(digest(&content))));
        actions.extend(file.actions().into_iter().map(|action| (action, path)));
    }
    steps.push(Step::Verify(&expected));
    let mut flushed: Vec<&[u8]> = written.iter().map(Vec::as_slice).collect();
    if batch.len() <= MAX_FLUSHED_SINGLY {
        steps.push(Step::Flush(&flushed));
    } else {
        flushed.dedup_by_key(|path| name::parent(path));
        steps.push(Step::FlushFileSystems(&flushed));
    }
    actions.sort();
    steps.apply(&actions);

    let mut renamed = BTreeMap::<&[u8], Vec<&[u8]>>::new();
    for (file, from) in batch.iter().zip(&written) {
        let to = &file.destination;
        match file.placement {
            Placement::Rename => renamed.entry(name::parent(to)).or_default().push(from),
            Placement::Overwrite => steps.push(Step::Overwrite { from, to }),
            Placement::InPlace => {}
        }
    }
    for (folder, paths) in renamed {
        steps.push(Step::Place(folder, &paths));
    }
    give_away(&mut steps, batch);
    let summary = name::several(&batch[0].destination, batch.len());
    Ok(steps.finish(format!("write {summary}"), 0))
}

/// Reads a small file as it is now, which may be more or less than it was listed with.
fn read_small(file: &File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let reader = file.local(Side::Instance).read(0, MAX_GROWN_SMALL_FILE + 1);
    let source = name::local(&file.source);
    reader?
        .read_to_end(&mut content)
        .map_err(cannot("read", source))?;
    if content.len() as u64 > MAX_GROWN_SMALL_FILE {
        return Err(changed(file));
    }
    Ok(content)
}

/// Sets any owner once more on files that were there, since one that was overwritten has kept its own.
fn give_away(steps: &mut Steps, files: &[File]) {
    let replaced = files.iter().filter(|file| file.attributes.old.is_some());
    let actions: Vec<(Action, &Vec<u8>)> = replaced
        .filter_map(|file| Some((file, file.attributes.owner.clone()?)))
        .flat_map(|(file, owner)| {
            // A change of owner takes away the set-id bits.
            let mode = file.attributes.mode;
            let set_id = (mode & 0o6000 != 0).then_some(Action::SetMode(mode));
            let actions = std::iter::once(Action::SetOwner(owner)).chain(set_id);
            actions.map(|action| (action, &file.destination))
        })
        .collect();
    steps.apply(&actions);
}

/// Writes a large file in pieces, checks it, and puts it in place.
pub(super) async fn send_large(run: &Run<'_>, file: &File) -> Result<()> {
    let workers = &run.workers;
    let path = &file.destination[..];
    let written = &file.written_path()[..];
    let summary = format!("write {}", name::shown(path));

    let mut steps = workers.steps();
    match (&file.delta, file.partial) {
        _ if file.placement == Placement::InPlace => {}
        (Delta::Blocks(_), Partial::Left(_)) => steps.push(Step::Resume(written)),
        (Delta::Blocks(_), _) => steps.push(Step::BeginFrom {
            basis: path,
            partial: written,
        }),
        _ => steps.push(Step::Begin(written)),
    }
    if basis_size(file).is_some_and(|size| size > file.size) {
        steps.push(Step::Shorten(written, file.size));
    }
    run.begin_partial(file, written);
    let script = steps.finish(summary.clone(), file.size);
    workers.run(script, 0).await?;

    let content = file.local(Side::Instance);
    let work = |worker, range| send_piece(run, worker, file, written, range);
    let sum = locally(move |stop| hash(content.read(0, content.size)?, stop));
    let ((), sum) = tokio::try_join!(workers.share(file.ranges(), cut_range, work), sum)?;

    let script = finishing_steps(workers.steps(), file, written, &sum).finish(summary, file.size);
    workers.run(script, 0).await?;
    run.end_partial(written);
    if file.content.is_none()
        && let Ok(now) = name::local(&file.source).metadata()
    {
        run.warn_if_grown(file, now.len());
    }
    Ok(())
}

fn finishing_steps(mut steps: Steps, file: &File, from: &[u8], sha256: &Digest) -> Steps {
    let to = &file.destination[..];
    steps.push(Step::Finish {
        sha256,
        written: from,
        path: to,
    });
    for action in file.actions() {
        steps.push(Step::Apply(&action, &[from]));
    }
    match file.placement {
        Placement::Rename => steps.push(Step::Replace { from, to }),
        Placement::Overwrite => steps.push(Step::Overwrite { from, to }),
        Placement::InPlace => {}
    }
    give_away(&mut steps, std::slice::from_ref(file));
    steps
}

async fn send_piece(
    run: &Run<'_>,
    mut worker: Worker<'_>,
    file: &File,
    written: &[u8],
    range: Range<u64>,
) -> Result<()> {
    let content = file.local(Side::Instance);
    let allowed = run.workers.packing;
    let offset = range.start;
    let length = range.end - offset;
    let shrunk = changed(file);
    let piece = locally(move |_| pack_piece(&content, offset, length, allowed)?.ok_or(shrunk));
    let (packing, input) = piece.await?;
    let operation = FileOp::WriteRange {
        path: RemotePath::derived(&file.destination),
        file: RemotePath::derived(written),
        offset,
        packing,
    };
    worker.exchange(operation, &input, 0).await?;
    run.workers.transfer.advance(length);
    Ok(())
}

/// Returns a piece as it is to be sent, or `None` if the file ends before it does.
fn pack_piece(
    content: &Content,
    offset: u64,
    length: u64,
    allowed: Packing,
) -> io::Result<Option<(Packing, Vec<u8>)>> {
    let pack = |length: u64, packing| -> io::Result<Option<Vec<u8>>> {
        let mut packer = Packer::with_capacity(packing, length);
        let copied = io::copy(&mut content.read(offset, length)?, &mut packer)?;
        Ok((copied == length).then(|| packer.finish()))
    };
    // A sample shows whether the instance's gzip would have any work to do.
    let sample = length.min(BLOCK);
    let shrinks = |packed: Vec<u8>| (packed.len() as u64) < sample / 20 * 19;
    let packing = match allowed {
        Packing::Gzip if pack(sample, Packing::Gzip)?.is_some_and(shrinks) => Packing::Gzip,
        _ => Packing::Plain,
    };
    Ok(pack(length, packing)?.map(|bytes| (packing, bytes)))
}

fn changed(file: &File) -> io::Error {
    let source = name::shown(&file.source);
    io::Error::other(format!("{source} changed while it was being read"))
}
