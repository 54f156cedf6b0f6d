//! Deciding what a copy does, from what is on each side. Nothing here reads or changes a file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use adit_core::{Error, Result};

use super::item::{Attributes, Delta, Directory, File, Link, Old, Partial, Stray};
use super::{
    Content, Entry, Exclude, Folder, Kind, Mode, Modes, Options, Placement, Survey, User, name,
};

/// Any partial file that has not been written to for this long is removed.
const MAX_PARTIAL_AGE: Duration = Duration::from_hours(24);
const MAX_FILE: u64 = 1 << 40;

/// All that a copy is to bring about. Directories come before their content.
#[derive(Default)]
pub(super) struct Plan {
    pub user: User,
    pub directories: Vec<Directory>,
    pub files: Vec<File>,
    pub links: Vec<Link>,
    pub strays: Vec<Stray>,
    /// Partial files that are of no use once the copy is done.
    pub litter: Vec<Vec<u8>>,
    /// The source's devices, sockets and pipes, which are not copied.
    pub left_out: Vec<Vec<u8>>,
}

/// One thing of the source, with where it goes.
pub(super) struct Wanted {
    pub entry: Entry,
    pub source: Vec<u8>,
    pub content: Option<Content>,
    pub destination: Vec<u8>,
    /// Whether something else that is there may be deleted.
    pub may_clear: bool,
}

/// Builds a [`Plan`]. Give it each directory before its content, and then any strays.
pub(super) struct Planner<'a> {
    survey: &'a Survey,
    plan: Plan,
    /// Where each directory stands in the plan.
    directories: HashMap<Vec<u8>, usize>,
    /// The destinations of all else.
    others: HashSet<Vec<u8>>,
    /// The existing directories that the copy works in.
    folders: HashSet<Vec<u8>>,
    obstacles: HashSet<Vec<u8>>,
    strays: BTreeMap<Vec<u8>, Option<Old>>,
    /// What is excluded, and the directories that hold it.
    spared: HashSet<Vec<u8>>,
    litter: HashSet<Vec<u8>>,
}

impl<'a> Planner<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        Self {
            survey,
            plan: Plan::default(),
            directories: HashMap::new(),
            others: HashSet::new(),
            folders: HashSet::new(),
            obstacles: HashSet::new(),
            strays: BTreeMap::new(),
            spared: HashSet::new(),
            litter: HashSet::new(),
        }
    }

    /// Adds one thing of the source, unless something else is in its way.
    pub fn add(&mut self, wanted: Wanted, options: &Options) -> Result<()> {
        let path = &wanted.destination;
        let kind = &wanted.entry.kind;
        let is_directory = wanted.entry.is_directory();
        let is_known_directory = self.directories.contains_key(path);
        if is_known_directory && is_directory {
            return Ok(());
        }
        if is_known_directory || self.others.contains(path) {
            let summary = format!("two sources would be copied to {}", name::shown(path));
            return Err(Error::usage(summary));
        }
        if !is_directory {
            self.others.insert(path.clone());
        }
        if *kind == Kind::Other {
            self.plan.left_out.push(wanted.source);
            return Ok(());
        }

        let (mut existing, mut is_blocked) = self.existing(path)?;
        let is_in_the_way =
            |found: &mut &Entry| found.is_directory() != is_directory || found.kind == Kind::Other;
        if let Some(found) = existing.take_if(is_in_the_way) {
            if !wanted.may_clear {
                return Err(in_the_way(path, &found.kind, kind));
            }
            self.obstacles.insert(path.clone());
            self.add_stray(path.clone(), found);
            is_blocked = true;
        }
        let old = existing.filter(|found| found.kind == *kind).map(Old::from);
        let attributes = self.attributes(&wanted.entry, old, options);
        match wanted.entry.kind {
            Kind::Link(target) => self.plan.links.push(Link {
                path: wanted.destination,
                target,
                is_there: old.is_some(),
            }),
            Kind::Directory => {
                if old.is_some() {
                    self.folders.insert(path.clone());
                }
                let place = self.plan.directories.len();
                self.directories.insert(path.clone(), place);
                self.plan.directories.push(Directory {
                    path: wanted.destination,
                    attributes,
                    is_blocked,
                });
            }
            Kind::File | Kind::Other => self.add_file(wanted, attributes, is_blocked, options)?,
        }
        Ok(())
    }

    /// Marks for deletion what a listing of `root` has, and the source neither has nor excludes.
    pub fn delete_others(&mut self, root: &[u8], listing: &[Entry], exclude: &Exclude) {
        for entry in listing {
            let path = name::join(root, &entry.path);
            if exclude.covers(&entry.path, entry.is_directory()) {
                let ancestors = name::ancestors(&path);
                self.spared.extend(ancestors.map(<[u8]>::to_vec));
                self.spared.insert(path);
            } else if !self.has(&path) {
                self.add_stray(path, entry);
            }
        }
    }

    /// Marks for deletion something below `root` that an earlier copy put there, unless the source
    /// still has it, or something of another kind has taken its place.
    pub fn retire(&mut self, root: &[u8], relative: &[u8], is_directory: bool) -> Result<()> {
        let path = name::join(root, relative);
        let mut folders: Vec<&[u8]> = name::ancestors(&path)
            .take_while(|folder| folder.len() >= root.len())
            .collect();
        while let Some(folder) = folders.pop() {
            if !self
                .survey
                .found
                .get(folder)
                .is_some_and(Entry::is_directory)
            {
                return Ok(());
            }
            if self.survey.folders.get(folder) == Some(&Folder::Sealed) {
                return Err(sealed(folder).context(format!("cannot remove {}", name::shown(&path))));
            }
        }
        if let Some(found) = self.survey.found.get(&path)
            && found.is_directory() == is_directory
            && !self.has(&path)
        {
            self.add_stray(path, found);
        }
        Ok(())
    }

    /// Returns the plan, unless something that is in the way may not be deleted.
    pub fn finish(mut self) -> Result<Plan> {
        if let Some(path) = self.obstacles.intersection(&self.spared).min() {
            return Err(Error::failed(format!(
                "{} is in the way, and what is excluded is never deleted",
                name::shown(path)
            )));
        }
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        let stale = now.unwrap_or_default().saturating_sub(MAX_PARTIAL_AGE);
        for (path, found) in &self.survey.found {
            let is_stale = u64::try_from(found.modified).unwrap_or(0) < stale.as_secs();
            let folder = name::parent(path);
            if name::is_partial(path)
                && (is_stale || self.litter.contains(path))
                && found.owner == self.survey.user.id
                && self.folders.contains(folder)
                && !self.is_closed(folder)
            {
                self.plan.litter.push(path.clone());
            }
        }
        for (path, directory) in self.strays {
            if !self.spared.contains(&path) {
                let is_obstacle = self.obstacles.contains(&path)
                    || name::ancestors(&path).any(|folder| self.obstacles.contains(folder));
                self.plan.strays.push(Stray {
                    path,
                    directory,
                    is_obstacle,
                });
            }
        }
        self.plan.user = self.survey.user.clone();
        Ok(self.plan)
    }

    /// Returns whether the source has something for this path.
    fn has(&self, path: &[u8]) -> bool {
        self.directories.contains_key(path) || self.others.contains(path)
    }

    fn add_stray(&mut self, path: Vec<u8>, found: &Entry) {
        let directory = found.is_directory().then(|| Old::from(found));
        self.strays.insert(path, directory);
    }

    /// Returns what is at a path, and whether its directory waits for a deletion.
    fn existing(&mut self, path: &[u8]) -> Result<(Option<&'a Entry>, bool)> {
        let folder = name::parent(path);
        if let Some(planned) = self.planned(folder)
            && planned.attributes.old.is_none()
        {
            return Ok((None, planned.is_blocked));
        }
        let doing = || format!("cannot write {}", name::shown(path));
        match self.survey.folders.get(folder) {
            Some(Folder::Missing) => {
                let summary = format!("there is no directory {}", name::shown(folder));
                return Err(Error::failed(summary).context(doing()));
            }
            Some(Folder::Sealed) => return Err(sealed(folder).context(doing())),
            Some(Folder::Closed) | None => {}
        }
        if !self.folders.contains(folder) {
            self.folders.insert(folder.to_vec());
        }
        Ok((self.survey.found.get(path), false))
    }

    fn planned(&self, folder: &[u8]) -> Option<&Directory> {
        Some(&self.plan.directories[*self.directories.get(folder)?])
    }

    /// Returns whether no file can be made in an existing directory, even if the copy opens it.
    fn is_closed(&self, folder: &[u8]) -> bool {
        let old = self.planned(folder).and_then(|found| found.attributes.old);
        self.survey.folders.contains_key(folder)
            && !old.is_some_and(|old| old.can_be_opened_by(self.survey.user.id))
    }

    fn attributes(&self, entry: &Entry, old: Option<Old>, options: &Options) -> Attributes {
        let is_executable = entry.is_directory() || entry.is_executable();
        let mode = match (options.modes, old.map(|old| old.mode)) {
            (_, Some(mode)) if self.survey.lacks_modes => mode,
            (Modes::Preserve, _) => entry.kept_mode(),
            (Modes::Given(Mode::Exactly(mode)), _) | (Modes::Given(Mode::IfNew(mode)), None) => {
                mode
            }
            (Modes::Umask, None) => entry.kept_mode() & !self.survey.user.umask,
            (Modes::ExecuteBits, None) if is_executable => 0o755,
            (Modes::ExecuteBits, None) => 0o644,
            (Modes::ExecuteBits, Some(mode)) if !is_executable => mode & !0o111,
            // Whoever may read it may then run it.
            (Modes::ExecuteBits, Some(mode)) if mode & 0o100 == 0 => {
                mode | 0o100 | (mode & 0o044) >> 2
            }
            (_, Some(mode)) => mode,
        };
        Attributes {
            mode,
            modified: matches!(options.modes, Modes::Preserve).then_some(entry.modified),
            owner: owner(options),
            old,
        }
    }

    fn add_file(
        &mut self,
        wanted: Wanted,
        attributes: Attributes,
        is_blocked: bool,
        options: &Options,
    ) -> Result<()> {
        if wanted.entry.size > MAX_FILE {
            let source = name::shown(&wanted.source);
            return Err(Error::failed(format!("{source} is larger than 1 TiB")));
        }
        let folder = name::parent(&wanted.destination);
        let placement = match attributes.old {
            None => Placement::Rename,
            Some(_) if self.is_closed(folder) => Placement::InPlace,
            Some(old)
                if options.placement == Placement::Rename
                    && self.only_overwriting_keeps_owner(old, &attributes) =>
            {
                Placement::Overwrite
            }
            Some(_) => options.placement,
        };
        let partial_path = name::partial(&wanted.destination);
        let left = self.survey.found.get(&partial_path);
        let partial = match left.filter(|_| self.folders.contains(folder)) {
            None => Partial::Fresh,
            Some(left) if left.kind == Kind::File && left.owner == self.survey.user.id => {
                self.litter.insert(partial_path);
                Partial::Left(left.size)
            }
            Some(_) => Partial::Private,
        };
        self.plan.files.push(File {
            source: wanted.source,
            content: wanted.content.map(Box::new),
            destination: wanted.destination,
            size: wanted.entry.size,
            attributes,
            placement,
            partial,
            delta: Delta::Whole,
            is_blocked,
        });
        Ok(())
    }

    /// Returns whether the user may write to a file, but could not give a new one its owner and group.
    fn only_overwriting_keeps_owner(&self, old: Old, wanted: &Attributes) -> bool {
        let user = &self.survey.user;
        let is_in_group = user.groups.contains(&old.group);
        let write_bit = match (old.owner == user.id, is_in_group) {
            _ if user.id == 0 || wanted.owner.is_some() => return false,
            (true, true) => return false,
            (true, false) => return old.mode & 0o200 != 0,
            (false, true) => 0o020,
            (false, false) => 0o002,
        };
        // Only its owner could set its mode or time.
        old.mode & write_bit != 0 && wanted.mode == old.mode && wanted.modified.is_none()
    }
}

/// Returns the owner and group that are asked for, as `chown` takes them.
pub(super) fn owner(options: &Options) -> Option<String> {
    match (&options.owner, &options.group) {
        (owner, None) => owner.clone(),
        (owner, Some(group)) => Some(format!("{}:{group}", owner.as_deref().unwrap_or_default())),
    }
}

fn in_the_way(path: &[u8], found: &Kind, source: &Kind) -> Error {
    Error::failed(format!(
        "{} is in the way: it is a {}, and its source is a {}",
        name::shown(path),
        found.noun(),
        source.noun()
    ))
    .hint("Remove it. Inside a directory that is copied, --delete (in Terraform, `delete`) replaces it.")
}

fn sealed(folder: &[u8]) -> Error {
    Error::failed(format!(
        "Permission denied: {} cannot be entered",
        name::shown(folder)
    ))
}
