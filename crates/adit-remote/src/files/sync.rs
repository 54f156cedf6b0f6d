//! One pass of a copy: see what is there, decide, compare, and carry it out.

use std::collections::{BTreeSet, HashSet};

use adit_core::{Error, Result};

use super::compare::compare;
use super::item::Delta;
use super::plan::{Plan, Planner, Wanted, owner};
use super::run::Run;
use super::spelling;
use super::survey::{Expect, Questions, Side};
use super::{
    Change, Content, Depth, Entry, Exclude, Kind, Options, Report, Survey, Verb, name, streams,
};
use crate::Context;

/// One of the things that the user has asked to copy.
pub(super) struct Source {
    pub path: Vec<u8>,
    /// What it is called in a destination that is a directory. Without a name, its content goes there.
    pub name: Vec<u8>,
    /// It and all below it, less what is excluded.
    pub entries: Vec<Entry>,
    /// Its bytes, if they are not at `path`.
    pub content: Option<Content>,
}

/// Where a copy goes.
#[derive(Default)]
pub(super) struct Destination {
    pub path: Vec<u8>,
    /// Whether it was written with a slash at its end, so that it cannot be a file.
    pub ends_in_slash: bool,
    /// What an earlier copy put below it, and whether each is a directory. What the source no longer has is removed.
    pub retired: Vec<(Vec<u8>, bool)>,
}

impl Destination {
    /// Takes a path as the user wrote it.
    pub fn new(path: &[u8]) -> Self {
        Self {
            path: name::normal(path),
            ends_in_slash: path.ends_with(b"/") || path.ends_with(b"/."),
            retired: Vec::new(),
        }
    }
}

impl Source {
    /// Takes the listing of a path as the user wrote it. A source that is itself excluded gives `None`.
    pub fn new(path: &[u8], mut entries: Vec<Entry>, options: &Options) -> Result<Option<Self>> {
        let name = name::of_source(path);
        let shown = name::shown(path);
        let root = &entries[0];
        match root.kind {
            _ if options.exclude.matches_source(name, root.is_directory()) => return Ok(None),
            Kind::Directory if !options.recursive => {
                let error = Error::usage(format!("{shown} is a directory"));
                return Err(error.hint("Give -r to copy it."));
            }
            Kind::Other => return Err(Error::failed(format!("{shown} is not a regular file"))),
            _ => options.exclude.below(name).filter(&mut entries),
        }
        Ok(Some(Self {
            path: name::normal(path),
            name: name.to_vec(),
            entries,
            content: None,
        }))
    }

    /// Returns a source that has nothing in it.
    pub fn nothing() -> Self {
        Self {
            path: Vec::new(),
            name: Vec::new(),
            entries: Vec::new(),
            content: None,
        }
    }

    fn is_directory(&self) -> bool {
        self.entries.first().is_some_and(Entry::is_directory)
    }

    fn is_file(&self) -> bool {
        self.entries
            .first()
            .is_some_and(|root| !root.is_directory())
    }
}

/// Makes the destination have the sources. As with `cp`, one that is a directory receives each under its name.
pub(super) async fn sync(
    run: &Run<'_>,
    mut sources: Vec<Source>,
    destination: &Destination,
    options: &Options,
) -> Result<Report> {
    let context = run.workers.host.context();
    if run.side == Side::Local {
        suit_this_computer(&mut sources, destination, context)?;
    }
    let mut survey = questions(&sources, destination, options)
        .ask(run.side, &run.workers)
        .await?;
    if let [source] = &sources[..]
        && source.is_file()
        && kind_at(&survey, &survey.resolved[0]) == Some(&Kind::Other)
    {
        return streams::pour(run, source, &destination.path, options).await;
    }
    let roots = roots(run, &sources, destination, &mut survey).await?;
    if run.side == Side::Local && options.delete {
        let directories = sources.iter().zip(&roots).filter(|it| it.0.is_directory());
        for ((source, root), listing) in directories.zip(&mut survey.listings) {
            let exists = |path: &[u8]| survey.found.contains_key(&name::join(root, path));
            spelling::respell(listing, &source.entries, exists);
        }
    }
    // The disks of macOS and Windows usually ignore case, and to spare too much loses nothing.
    let spared = if run.side == Side::Local && !cfg!(target_os = "linux") {
        options.exclude.ignoring_case()
    } else {
        options.exclude.clone()
    };
    let mut plan = plan(sources, &roots, destination, &survey, &spared, options)?;
    drop(survey);
    for path in &plan.left_out {
        context.warn(&Error::failed(format!(
            "left out {}, which is a device, socket or pipe",
            name::shown(path)
        )));
    }

    context.progress("comparing");
    compare(&run.workers, run.side, &mut plan.files).await?;
    context.progress_done();
    let report = report(&plan);
    if !options.dry_run {
        run.carry_out(plan, owner(options).as_deref()).await?;
    }
    Ok(report)
}

/// Refuses names that this computer cannot write as they are, before any is used in a path. On
/// Windows it leaves out links, which take a privilege to make.
fn suit_this_computer(
    sources: &mut [Source],
    destination: &Destination,
    context: &Context,
) -> Result<()> {
    let keeps_names = name::local(&destination.path).is_dir();
    let relative = |source: &Source, entry: &Entry| {
        name::join(if keeps_names { &source.name } else { b"" }, &entry.path)
    };
    if cfg!(windows) {
        if let Some(given) = name::local(&destination.path).file_name() {
            spelling::check_for_windows(given.as_encoded_bytes()).map_err(Error::without_hints)?;
        }
        for source in sources.iter_mut() {
            for link in (source.entries).extract_if(.., |it| matches!(it.kind, Kind::Link(_))) {
                context.warn(&Error::failed(format!(
                    "left out {}, which is a symbolic link",
                    name::shown(&name::join(&source.path, &link.path))
                )));
            }
            for entry in &source.entries {
                spelling::check_for_windows(&relative(source, entry))?;
            }
        }
    }
    let paths = (sources.iter())
        .flat_map(|source| source.entries.iter().map(|entry| relative(source, entry)));
    spelling::check_apart(paths, |one, other| {
        spelling::is_one_name_at(&destination.path, one, other)
    })
}

/// Asks as if the destination were a directory. If it is none, there is nothing below it to ask about.
fn questions(sources: &[Source], destination: &Destination, options: &Options) -> Questions {
    let mut questions = Questions {
        probes: vec![destination.path.clone()],
        paths: vec![(destination.path.clone(), Expect::Directory)],
        listings: Vec::new(),
        exclude: options.exclude.clone(),
    };
    for source in sources {
        let root = name::join(&destination.path, &source.name);
        for entry in &source.entries {
            let expect = match entry.kind {
                Kind::Directory => Expect::Directory,
                Kind::Link(_) => Expect::Link,
                Kind::File | Kind::Other => Expect::File,
            };
            questions
                .paths
                .push((name::join(&root, &entry.path), expect));
        }
        if options.delete && source.is_directory() {
            let depth = match source.name[..] {
                [] => Depth::All,
                _ => Depth::AllUnlessLink,
            };
            questions.listings.push((root, depth));
        }
    }
    let mut folders = BTreeSet::new();
    for (path, _) in &destination.retired {
        let full = name::join(&destination.path, path);
        questions.paths.push((full, Expect::Link));
        folders.extend(name::ancestors(path));
    }
    for folder in folders {
        let full = name::join(&destination.path, folder);
        questions.paths.push((full, Expect::Directory));
    }
    questions
}

fn kind_at<'a>(survey: &'a Survey, path: &[u8]) -> Option<&'a Kind> {
    survey.found.get(path).map(|entry| &entry.kind)
}

/// Returns where each source goes. A file that the user has named is written through any link there.
async fn roots(
    run: &Run<'_>,
    sources: &[Source],
    destination: &Destination,
    survey: &mut Survey,
) -> Result<Vec<Vec<u8>>> {
    let shown = name::shown(&destination.path);
    let resolved = survey.resolved[0].clone();
    if kind_at(survey, &resolved) != Some(&Kind::Directory) {
        if let [source] = sources
            && !(source.is_file() && destination.ends_in_slash)
        {
            return Ok(vec![resolved]);
        }
        return Err(Error::failed(match run.side {
            Side::Instance => {
                let instance = run.workers.host.instance();
                format!("there is no directory {shown} on {instance}")
            }
            Side::Local => format!("there is no directory {shown}"),
        }));
    }

    let mut roots = Vec::new();
    let mut links = Vec::new();
    for source in sources {
        if source.is_file() && source.name.is_empty() {
            return Err(Error::usage(format!("{shown} is a directory"))
                .hint("Give the name of the file that stdin is to be written to."));
        }
        let root = name::join(&resolved, &source.name);
        if source.is_file() && matches!(kind_at(survey, &root), Some(Kind::Link(_))) {
            links.push(roots.len());
        }
        roots.push(root);
    }
    if !links.is_empty() {
        let questions = Questions {
            probes: links.iter().map(|place| roots[*place].clone()).collect(),
            ..Questions::default()
        };
        let followed = questions.ask(run.side, &run.workers).await?;
        survey.found.extend(followed.found);
        survey.folders.extend(followed.folders);
        for (place, path) in links.into_iter().zip(followed.resolved) {
            roots[place] = path;
        }
    }
    Ok(roots)
}

fn plan(
    sources: Vec<Source>,
    roots: &[Vec<u8>],
    destination: &Destination,
    survey: &Survey,
    spared: &Exclude,
    options: &Options,
) -> Result<Plan> {
    let retired: HashSet<(&[u8], bool)> = (destination.retired.iter())
        .map(|(path, is_directory)| (&path[..], *is_directory))
        .collect();
    let mut planner = Planner::new(survey);
    let mut listed_roots = Vec::new();
    for (source, root) in sources.into_iter().zip(roots) {
        let is_file = source.is_file();
        if options.delete && source.is_directory() {
            listed_roots.push((root, spared.below(&source.name)));
        }
        for entry in source.entries {
            let path = name::join(root, &entry.path);
            let is_named = is_file || path == survey.resolved[0];
            let is_ours =
                |found: &Entry| retired.contains(&(&entry.path[..], found.is_directory()));
            let may_clear = options.delete || survey.found.get(&path).is_some_and(is_ours);
            let wanted = Wanted {
                source: name::join(&source.path, &entry.path),
                content: source.content.clone(),
                destination: path,
                may_clear: may_clear && !is_named,
                entry,
            };
            planner.add(wanted, options)?;
        }
    }
    for ((root, exclude), listing) in listed_roots.into_iter().zip(&survey.listings) {
        if listing.first().is_some_and(Entry::is_directory) {
            planner.delete_others(root, listing, &exclude);
        }
    }
    for (path, is_directory) in &destination.retired {
        planner.retire(&destination.path, path, *is_directory)?;
    }
    planner.finish()
}

/// Returns what carrying out the plan will have done.
fn report(plan: &Plan) -> Report {
    let mut report = Report::default();
    let mut add = |verb, path: &[u8]| {
        let path = name::short(path).to_vec();
        report.changes.push(Change { verb, path });
    };
    for directory in &plan.directories {
        if directory.attributes.old.is_none() {
            add(Verb::Create, &directory.path);
        } else if directory.attributes.corrections().next().is_some() {
            add(Verb::Update, &directory.path);
        }
    }
    for file in &plan.files {
        if file.delta != Delta::Nothing {
            add(Verb::Send, &file.destination);
        } else if file.attributes.corrections().next().is_some() {
            add(Verb::Update, &file.destination);
        }
    }
    for link in plan.links.iter().filter(|link| !link.is_there) {
        add(Verb::Send, &link.path);
    }
    for stray in plan.strays.iter().filter(|it| !name::is_partial(&it.path)) {
        add(Verb::Delete, &stray.path);
    }
    report
        .changes
        .sort_by(|one, other| one.path.cmp(&other.path));
    report.skipped = plan.files.len() + plan.links.len() - report.count(Verb::Send);
    report.bytes = plan.files.iter().map(|file| file.bytes_to_send()).sum();
    report
}
