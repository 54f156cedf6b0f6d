//! Carrying out a [`Plan`], and tidying up if that fails.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Cause, Error, ErrorKind, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::item::{Delta, Directory, File, OWNERS_BITS, Old, Partial};
use super::local::locally;
use super::plan::Plan;
use super::survey::Side;
use super::transfer::cut_batch;
use super::workers::Workers;
use super::{Action, Placement, Transfer, download, name, upload, write_locally};
use crate::Host;

/// A batch of more files than this is flushed by flushing its whole file system.
pub(super) const MAX_FLUSHED_SINGLY: usize = 32;
/// A small file that has grown past this since it was listed is not copied.
pub(super) const MAX_GROWN_SMALL_FILE: u64 = 16 << 20;
/// Large files are under way together while their sizes, in MiB, come to no more than this. Each
/// counts for half of it at most, so that one is being sent while another is checked.
const MAX_OPEN_MIB: u32 = 64;
const MAX_ACTIONS_IN_A_JOB: usize = 20_000;
/// How long tidying up may hold up the exit.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(15);

type Actions = Vec<(Action, Vec<u8>)>;

/// One copy while it is under way.
pub(super) struct Run<'a> {
    pub workers: Workers<'a>,
    /// Where it goes.
    pub side: Side,
    /// The partial files that it has begun, and whether a later copy would find each.
    partials: Mutex<HashMap<Vec<u8>, bool>>,
    /// What closes the directories that are open to their owner only for the copy's sake.
    closings: Mutex<Actions>,
}

impl<'a> Run<'a> {
    /// Waits for the first session of a copy that goes to `side`.
    pub async fn start(host: &'a Host, side: Side, transfer: &'a Transfer) -> Result<Self> {
        Ok(Self {
            workers: Workers::new(host, transfer).await?,
            side,
            partials: Mutex::default(),
            closings: Mutex::default(),
        })
    }

    /// Brings about what the plan says. `owner` is given all that it names.
    pub async fn carry_out(&self, mut plan: Plan, owner: Option<&str>) -> Result<()> {
        let touched = touched_directories(&plan);
        let mut first = self.open_directories(&plan, &touched);
        let last = last_actions(&plan, &touched, owner);
        let mut files = std::mem::take(&mut plan.files);
        files.retain(|file| file.delta != Delta::Nothing);
        let blocked: Vec<File> = files.extract_if(.., |file| file.is_blocked).collect();
        let bytes = files.iter().chain(&blocked).map(File::bytes_to_send);
        self.workers.transfer.expect(bytes.sum());
        self.workers.expect(files.iter().map(File::cost).sum());

        first.extend(new_directories(&plan, false));
        self.arrange(first).await?;
        self.send(files).await?;

        // Nothing is deleted until all that could arrive without a deletion has.
        let mut clearing = removals(&plan, true);
        clearing.extend(new_directories(&plan, true));
        self.arrange(clearing).await?;
        self.workers.expect(blocked.iter().map(File::cost).sum());
        self.send(blocked).await?;

        let closings = self.closings.lock().clone();
        self.arrange([last, closings].concat()).await?;
        self.closings.lock().clear();
        Ok(())
    }

    /// Ends the run. After a failure it closes what it had opened, and removes the partial files
    /// from which no later copy can go on.
    pub async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        let host = self.workers.host.for_clean_up();
        drop(self.workers);
        let Err(error) = outcome else { return outcome };
        let may_pass = error.cause() == Some(Cause::NoSuchFile)
            || !matches!(error.kind(), ErrorKind::Failed | ErrorKind::Usage);
        let mut partials = self.partials.into_inner();
        partials.retain(|_, is_findable| !(may_pass && *is_findable));
        let example = partials.keys().min().map(|path| name::shown(path));
        let removals = partials.into_keys().map(|path| (Action::Remove, path));
        let actions: Actions = removals.chain(self.closings.into_inner()).collect();
        if actions.is_empty() {
            return Err(error);
        }
        let clean_up = async {
            if self.side == Side::Local {
                return arrange_locally(actions).await;
            }
            let transfer = Transfer::new(1);
            let run = Run::start(&host, self.side, &transfer).await?;
            run.arrange(actions).await
        };
        let tidied = tokio::time::timeout(CLEAN_UP_TIMEOUT, Box::pin(clean_up)).await;
        Err(match (tidied, example) {
            (Ok(Ok(())), _) | (_, None) => error,
            (_, Some(path)) => error.detail(format!("A partial copy may be left, as {path}.")),
        })
    }

    /// Records that a file's content is being written to `path`.
    pub fn begin_partial(&self, file: &File, path: &[u8]) {
        if file.placement != Placement::InPlace {
            let is_findable = file.partial != Partial::Private;
            self.partials.lock().insert(path.to_vec(), is_findable);
        }
    }

    /// Records that a partial file has been put in place.
    pub fn end_partial(&self, path: &[u8]) {
        self.partials.lock().remove(path);
    }

    /// Tells the user if a file that has been copied is larger by now.
    pub fn warn_if_grown(&self, file: &File, size_now: u64) {
        if size_now > file.size {
            self.workers.host.context().warn(&Error::failed(format!(
                "{} grew during the copy, which has its first {} bytes",
                name::shown(&file.source),
                file.size
            )));
        }
    }

    /// Returns what lets their owner into the existing directories that are to change, and notes
    /// how to close those and the new ones again.
    fn open_directories(&self, plan: &Plan, touched: &HashSet<Vec<u8>>) -> Actions {
        let is_opened =
            |path: &[u8], old: Old| old.can_be_opened_by(plan.user.id) && touched.contains(path);
        let mut openings = Actions::new();
        let mut closings = self.closings.lock();
        for Directory {
            path, attributes, ..
        } in &plan.directories
        {
            match attributes.old {
                Some(old) if is_opened(path, old) => {
                    openings.push((Action::SetMode(old.mode | OWNERS_BITS), path.clone()));
                    closings.push((Action::SetMode(attributes.mode), path.clone()));
                }
                None if attributes.mode & OWNERS_BITS != OWNERS_BITS => {
                    closings.push((Action::RestoreMode(attributes.mode), path.clone()));
                }
                _ => {}
            }
        }
        for stray in &plan.strays {
            if let Some(old) = stray.directory.filter(|old| is_opened(&stray.path, *old)) {
                openings.push((Action::SetMode(old.mode | OWNERS_BITS), stray.path.clone()));
                closings.push((Action::RestoreMode(old.mode), stray.path.clone()));
            }
        }
        closings.reverse();
        openings
    }

    /// Does the actions in order.
    async fn arrange(&self, actions: Actions) -> Result<()> {
        if self.side == Side::Local {
            return arrange_locally(actions).await;
        }
        for actions in actions.chunks(MAX_ACTIONS_IN_A_JOB) {
            let (action, path) = &actions[0];
            let verb = match action {
                Action::MakeDirectory(_) | Action::Link(_) => "create",
                Action::Remove | Action::RemoveIfEmpty | Action::RemovePartial => "remove",
                _ => "change",
            };
            let mut summary = format!("{verb} {}", name::shown(path));
            if actions.len() > 1 {
                summary.push_str(" and others");
            }
            let mut steps = self.workers.steps();
            steps.apply(actions);
            self.workers.run(steps.finish(summary, 0), 0).await?;
        }
        Ok(())
    }

    /// Sends files. The pieces of large ones and the batches of small ones take turns on all sessions.
    async fn send(&self, mut files: Vec<File>) -> Result<()> {
        let large: Vec<File> = files.extract_if(.., |file| !file.is_small()).collect();
        let room = Semaphore::new(MAX_OPEN_MIB as usize);
        let large = stream::iter(large)
            .map(|file| self.send_large(file, &room))
            .buffer_unordered(MAX_OPEN_MIB as usize)
            .try_collect::<()>();
        let cut = |files: &mut VecDeque<File>, size| cut_batch(files, size, File::cost);
        let work = |worker, batch| async move {
            match self.side {
                Side::Instance => upload::send_batch(self, worker, batch).await,
                Side::Local => download::fetch_batch(self, worker, batch).await,
            }
        };
        let small = self.workers.share(files.into(), cut, work);
        tokio::try_join!(large, small).map(drop)
    }

    async fn send_large(&self, file: File, room: &Semaphore) -> Result<()> {
        let mebibytes = u32::try_from(file.size >> 20).unwrap_or(u32::MAX);
        let _place = room
            .acquire_many(mebibytes.clamp(1, MAX_OPEN_MIB / 2))
            .await;
        match self.side {
            Side::Instance => Box::pin(upload::send_large(self, &file)).await,
            Side::Local => Box::pin(download::fetch_large(self, Arc::new(file))).await,
        }
    }
}

async fn arrange_locally(actions: Actions) -> Result<()> {
    locally(move |stop| {
        actions.iter().try_for_each(|(action, path)| {
            stop.check()?;
            write_locally::apply(action, path)
        })
    })
    .await
}

/// Returns the directories in which the plan makes or removes something.
fn touched_directories(plan: &Plan) -> HashSet<Vec<u8>> {
    let directories = plan.directories.iter();
    let directories = directories.filter(|directory| directory.attributes.old.is_none());
    let files = plan
        .files
        .iter()
        .filter(|file| file.delta != Delta::Nothing);
    let links = plan.links.iter().filter(|link| !link.is_there);
    let paths = (directories.map(|directory| &directory.path))
        .chain(files.map(|file| &file.destination))
        .chain(links.map(|link| &link.path))
        .chain(plan.strays.iter().map(|stray| &stray.path))
        .chain(&plan.litter);
    paths.map(|path| name::parent(path).to_vec()).collect()
}

/// A new directory has only its owner's bits beyond its own mode, so an interrupted copy leaves nothing open.
fn new_directories(plan: &Plan, are_blocked: bool) -> impl Iterator<Item = (Action, Vec<u8>)> {
    plan.directories
        .iter()
        .filter(move |new| new.attributes.old.is_none() && new.is_blocked == are_blocked)
        .map(|new| {
            let mode = new.attributes.mode | OWNERS_BITS;
            (Action::MakeDirectory(mode), new.path.clone())
        })
}

/// Returns what removes the obstacles or the other strays: the files, and then each directory before its parent.
fn removals(plan: &Plan, are_obstacles: bool) -> Actions {
    let strays = plan.strays.iter().rev();
    let mut actions: Actions = strays
        .filter(|stray| stray.is_obstacle == are_obstacles)
        .map(|stray| match stray.directory {
            Some(_) => (Action::RemoveIfEmpty, stray.path.clone()),
            None => (Action::Remove, stray.path.clone()),
        })
        .collect();
    actions.sort_by(|one, other| one.0.cmp(&other.0));
    actions
}

/// Returns what is left to do once all files have arrived.
///
/// Links come only now, so that no file is ever written through one. Directories get their times
/// last, since all else changes those.
fn last_actions(plan: &Plan, touched: &HashSet<Vec<u8>>, owner: Option<&str>) -> Actions {
    let links = plan.links.iter().filter(|link| !link.is_there);
    let mut actions: Actions = links
        .map(|link| (Action::Link(link.target.clone()), link.path.clone()))
        .collect();
    actions.extend(removals(plan, false));
    let litter = plan.litter.iter().cloned();
    actions.extend(litter.map(|path| (Action::RemovePartial, path)));

    let mut attributes = Actions::new();
    let unchanged = || {
        plan.files
            .iter()
            .filter(|file| file.delta == Delta::Nothing)
    };
    if let Some(owner) = owner {
        // The dot leads through a link that the user has named as the destination.
        let directories = plan.directories.iter();
        let paths = (directories.map(|directory| name::join(&directory.path, b".")))
            .chain(plan.links.iter().map(|link| link.path.clone()))
            .chain(unchanged().map(|file| file.destination.clone()));
        attributes.extend(paths.map(|path| (Action::SetOwner(owner.to_owned()), path)));
    }
    for file in unchanged() {
        let corrections = file.attributes.corrections();
        attributes.extend(corrections.map(|action| (action, file.destination.clone())));
    }
    attributes.sort();
    actions.extend(attributes);

    let mut times = Actions::new();
    let mut modes = Actions::new();
    for directory in plan.directories.iter().rev() {
        let wanted = &directory.attributes;
        let old = wanted.old;
        let keeps_time =
            !touched.contains(&directory.path) && old.map(|old| old.modified) == wanted.modified;
        if let Some(time) = wanted.modified.filter(|_| !keeps_time) {
            times.push((Action::SetTime(time), directory.path.clone()));
        }
        // A new one has its mode, but for a setgid bit from its parent, which only -p takes away.
        if old.map_or(wanted.modified.is_some(), |old| old.mode != wanted.mode) {
            modes.push((Action::SetMode(wanted.mode), directory.path.clone()));
        }
    }
    times.sort();
    [actions, times, modes].concat()
}
