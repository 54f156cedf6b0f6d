//! Finding out what is on either side, in one job.

use std::collections::HashMap;
use std::io;

use adit_core::Result;

use super::local::{Stop, cannot, entry, locally, unless_absent, walk};
use super::step::unpack;
use super::workers::Workers;
use super::{Depth, Entry, Exclude, Step, name};
use crate::{os, posix};

/// The most that the names in one listing may come to.
pub(crate) const MAX_LISTING_MIB: u64 = 32;
/// Leaves room for what is said of each name, and stops only an instance that breaks the rules.
const MAX_REPORT: u64 = 512 << 20;
const MAX_LINKS_FOLLOWED: usize = 40;

/// One of a copy's two computers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Local,
    Instance,
}

/// What a survey is to find out. All paths are [normal](name::normal).
#[derive(Default)]
pub(super) struct Questions {
    /// Destinations that the user has named, at which a link is followed.
    pub probes: Vec<Vec<u8>>,
    /// Paths at which no link is followed, each with what is expected there.
    pub paths: Vec<(Vec<u8>, Expect)>,
    pub listings: Vec<(Vec<u8>, Depth)>,
    /// Directories that listings need not enter.
    pub exclude: Exclude,
}

/// What a path may be, which decides what else is asked about it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    File,
    Link,
    Directory,
}

/// The answers to [`Questions`].
#[derive(Default)]
pub(crate) struct Survey {
    pub user: User,
    /// Where each probe has led.
    pub resolved: Vec<Vec<u8>>,
    /// What exists, by its path, which is not repeated in the entry. Partial files are among them.
    ///
    /// A path below a link is here too, so an entry counts only if its directories do.
    pub found: HashMap<Vec<u8>, Entry>,
    /// The directories that files cannot simply be made in.
    pub folders: HashMap<Vec<u8>, Folder>,
    /// One for each that was asked for. It is empty if there is nothing.
    pub listings: Vec<Vec<Entry>>,
    /// Whether modes cannot be set there, so that none counts as wrong.
    pub lacks_modes: bool,
}

/// Who works on the destination.
#[derive(Clone, Default)]
pub(crate) struct User {
    pub id: u32,
    pub groups: Vec<u32>,
    pub umask: u32,
}

/// What is wrong with a directory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Folder {
    /// The user cannot write in it.
    Closed,
    /// The user cannot enter it.
    Sealed,
    Missing,
}

impl Survey {
    /// Records that something exists.
    pub fn add(&mut self, mut entry: Entry) {
        self.found.insert(std::mem::take(&mut entry.path), entry);
    }
}

impl Questions {
    /// Asks them on one side.
    pub async fn ask(self, side: Side, workers: &Workers<'_>) -> Result<Survey> {
        if side == Side::Local {
            return locally(move |stop| self.ask_locally(stop)).await;
        }
        let listed = self.listings.first().map(|(path, _)| path);
        let first = self.probes.first().or(listed);
        let subject = name::shown(first.map_or(b".", Vec::as_slice));
        let probes = self.probes.len();
        let listings = self.listings.len();

        let mut steps = workers.steps();
        if probes > 0 {
            steps.push(Step::Identify);
        }
        let expecting = |wanted: Option<Expect>| -> Vec<&[u8]> {
            let paths = self.paths.iter();
            paths
                .filter(|(_, expect)| wanted.is_none_or(|wanted| wanted == *expect))
                .map(|(path, _)| &path[..])
                .collect()
        };
        steps.push(Step::Look(&expecting(None)));
        steps.push(Step::ReadLinks(&expecting(Some(Expect::Link))));
        steps.push(Step::CheckFolders(&expecting(Some(Expect::Directory))));
        // After the others, so that what a probe has found through a link stands.
        for path in &self.probes {
            steps.push(Step::Probe(path));
        }
        for (path, depth) in &self.listings {
            steps.push(Step::List(path, *depth, self.exclude.prunes()));
        }
        drop(self);

        let packing = workers.packing;
        let script = steps.finish_printing(format!("list {subject}"), 0, packing);
        let printed = workers.run(script, MAX_REPORT).await?;
        let survey = locally(move |_| {
            let survey = posix::listing::parse(unpack(printed, packing, MAX_REPORT))?;
            if survey.resolved.len() != probes || survey.listings.len() != listings {
                return Err(io::Error::other("it is incomplete"));
            }
            Ok(survey)
        });
        survey.await.map_err(|error| {
            error.context(format!("the instance's listing of {subject} is not valid"))
        })
    }

    fn ask_locally(self, stop: &Stop) -> io::Result<Survey> {
        let mut survey = Survey {
            user: os::files::user(),
            lacks_modes: cfg!(windows),
            ..Survey::default()
        };
        for (path, expect) in &self.paths {
            stop.check()?;
            // As on an instance, it is the directory's own check that shows one that cannot be entered.
            if let Ok(metadata) = name::local(path).symlink_metadata() {
                survey.add(entry(name::local(path), path, &metadata)?);
            }
            if *expect == Expect::Directory {
                check_folder(&mut survey, path)?;
            }
        }
        for path in &self.probes {
            probe(&mut survey, path)?;
        }
        for (path, depth) in &self.listings {
            let root = name::local(path);
            let is_left_out = *depth == Depth::AllUnlessLink && root.is_symlink();
            survey.listings.push(if is_left_out || !root.exists() {
                Vec::new()
            } else {
                walk(&self.exclude, root, *depth != Depth::Itself, stop)?
            });
        }
        Ok(survey)
    }
}

fn probe(survey: &mut Survey, path: &[u8]) -> io::Result<()> {
    let local = name::local(path);
    let metadata = unless_absent(local.metadata()).map_err(cannot("write", local))?;
    let mut path = path.to_vec();
    if metadata.as_ref().is_none_or(std::fs::Metadata::is_file) {
        path = links_from(&path).last().unwrap_or(path);
    }
    if let Some(metadata) = &metadata {
        survey.add(entry(local, &path, metadata)?);
    }
    if !metadata.is_some_and(|metadata| metadata.is_dir()) {
        let parent = name::parent(&path);
        if name::local(parent).is_dir() {
            check_folder(survey, parent)?;
        } else {
            survey.folders.insert(parent.to_vec(), Folder::Missing);
        }
    }
    survey.resolved.push(path);
    Ok(())
}

/// Returns a local path, and each path that it leads to as a link.
pub(super) fn links_from(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let follow = |link: &Vec<u8>| {
        let target = name::local(link).read_link().ok()?;
        let path = name::local(name::parent(link)).join(target);
        Some(name::normal(&os::files::to_bytes(&path)))
    };
    std::iter::successors(Some(path.to_vec()), follow).take(MAX_LINKS_FOLLOWED)
}

fn check_folder(survey: &mut Survey, path: &[u8]) -> io::Result<()> {
    let folder = name::local(path);
    if !folder.is_dir() {
        return Ok(());
    }
    if let Some(state) = os::files::obstruction(folder) {
        survey.folders.insert(path.to_vec(), state);
    }
    for found in folder.read_dir().into_iter().flatten().flatten() {
        let file_name = found.file_name();
        if name::is_partial(file_name.as_encoded_bytes())
            && let Ok(metadata) = found.metadata()
        {
            let partial = name::join(path, file_name.as_encoded_bytes());
            survey.add(entry(&found.path(), &partial, &metadata)?);
        }
    }
    Ok(())
}
