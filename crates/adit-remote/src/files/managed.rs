//! A directory on an instance that is kept equal to a local one over many runs, and at last removed.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use adit_core::Result;

use super::compare::remote_sums;
use super::copy::send_to;
use super::run::Run;
use super::survey::{Expect, Questions, Side};
use super::sync::{Destination, Source, sync};
use super::workers::Workers;
use super::{
    Depth, Entry, Expected, Item, Kind, Manifest, Options, RemotePath, Transfer, Verb, name,
};
use crate::Host;

const MAX_HASHED_IN_A_JOB: usize = 4096;

/// How a path on the instance departs from a [`Manifest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    Missing,
    /// It has other content, another execute bit or another target, or is of another kind.
    Changed,
    /// The manifest does not have it.
    Stray,
}

/// Makes `path` hold the content of `source`, of which `manifest` was read, and returns the manifest
/// to keep. What `previous` put there is removed, unless the source still has it or it is excluded.
pub async fn install(
    host: &Host,
    source: &Path,
    mut manifest: Manifest,
    path: &RemotePath,
    previous: &Manifest,
    options: &Options,
) -> Result<Manifest> {
    let mut destination = Destination::new(path.as_bytes());
    destination.retired = (previous.owned())
        .filter(|(path, is_directory)| !options.exclude.covers(path, *is_directory))
        .collect();
    let sources = [source.join(".")];
    let report = send_to(host, &sources, &destination, options, &Transfer::default()).await?;

    let created: HashSet<&[u8]> = (report.changes.iter())
        .filter(|change| change.verb == Verb::Create)
        .map(|change| &change.path[..])
        .collect();
    for (path, item) in &mut manifest.0 {
        if let Item::Directory { is_created } = item {
            *is_created = created.contains(name::short(&name::join(&destination.path, path)))
                || previous.0.get(path) == Some(&Item::Directory { is_created: true });
        }
    }
    Ok(manifest)
}

/// Removes what [`install`] put below `path`. A directory stays if it holds anything else.
pub async fn uninstall(host: &Host, path: &RemotePath, manifest: &Manifest) -> Result<()> {
    let mut destination = Destination::new(path.as_bytes());
    destination.retired = manifest.owned().collect();
    let transfer = Transfer::new(1);
    let run = Run::start(host, Side::Instance, &transfer).await?;
    let options = Options::default();
    let removal = Box::pin(sync(&run, vec![Source::nothing()], &destination, &options));
    let outcome = host.context().interruptible(removal).await;
    run.end(outcome).await.map(drop)
}

/// Returns where `path` no longer is as `manifest` says, and changes nothing. Strays are looked for
/// only if the options would delete them, and their paths end in a slash if they are directories.
pub async fn drift(
    host: &Host,
    path: &RemotePath,
    manifest: &Manifest,
    options: &Options,
) -> Result<BTreeMap<Vec<u8>, Drift>> {
    let root = name::normal(path.as_bytes());
    let paths: Vec<Vec<u8>> = (manifest.0.keys())
        .map(|path| name::join(&root, path))
        .collect();
    let expectations = manifest.0.values().map(|item| match item {
        Item::Directory { .. } => Expect::Directory,
        Item::File { .. } => Expect::File,
        Item::Link(_) => Expect::Link,
    });
    let questions = Questions {
        probes: vec![root.clone()],
        paths: paths.iter().cloned().zip(expectations).collect(),
        listings: Vec::from_iter(options.delete.then(|| (root.clone(), Depth::All))),
        exclude: options.exclude.clone(),
    };
    let transfer = Transfer::new(1);
    let workers = Workers::new(host, &transfer).await?;
    let survey = questions.ask(Side::Instance, &workers).await?;

    let mut drift = BTreeMap::new();
    let mut to_hash = Vec::new();
    for ((relative, item), path) in manifest.0.iter().zip(&paths) {
        match survey.found.get(path) {
            None => drift.extend([(relative.clone(), Drift::Missing)]),
            Some(found) if !looks_like(found, item) => {
                drift.insert(relative.clone(), Drift::Changed);
            }
            Some(found) => {
                if let Item::File { sha256, .. } = item {
                    to_hash.push((relative, (&path[..], Some(*sha256)), found.size));
                }
            }
        }
    }
    for batch in to_hash.chunks(MAX_HASHED_IN_A_JOB) {
        let expected: Vec<Expected<'_>> = batch.iter().map(|(_, file, _)| *file).collect();
        let bytes = batch.iter().map(|(_, _, size)| size).sum();
        let mut worker = workers.take().await?;
        let sums = remote_sums(&workers, &mut worker, &expected, bytes).await?;
        for ((relative, (_, wanted), _), sum) in batch.iter().zip(sums) {
            if sum != *wanted {
                drift.insert((*relative).clone(), Drift::Changed);
            }
        }
    }
    for listing in survey.listings {
        drift.extend(strays(listing, manifest, options).map(|path| (path, Drift::Stray)));
    }
    Ok(drift)
}

/// Returns whether an entry is what a manifest says, as far as that shows without its content.
fn looks_like(found: &Entry, item: &Item) -> bool {
    match (&found.kind, item) {
        (Kind::Directory, Item::Directory { .. }) => true,
        (Kind::File, Item::File { is_executable, .. }) => found.is_executable() == *is_executable,
        (Kind::Link(target), Item::Link(wanted)) => target == wanted,
        _ => false,
    }
}

/// Returns what a copy would delete. It keeps a directory that holds something excluded.
fn strays(
    listing: Vec<Entry>,
    manifest: &Manifest,
    options: &Options,
) -> impl Iterator<Item = Vec<u8>> {
    let (excluded, others): (Vec<Entry>, Vec<Entry>) = (listing.into_iter())
        .partition(|entry| options.exclude.covers(&entry.path, entry.is_directory()));
    let spared: HashSet<Vec<u8>> = (excluded.iter())
        .flat_map(|entry| name::ancestors(&entry.path).map(<[u8]>::to_vec))
        .collect();
    others
        .into_iter()
        .filter(move |entry| !manifest.0.contains_key(&entry.path) && !spared.contains(&entry.path))
        .filter(|entry| !name::is_partial(&entry.path))
        .map(|entry| match entry.kind {
            Kind::Directory => [&entry.path[..], b"/"].concat(),
            _ => entry.path,
        })
}
