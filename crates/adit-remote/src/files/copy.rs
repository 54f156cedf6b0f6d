//! `cp` between this computer and an instance.

use std::path::{Path, PathBuf};

use adit_core::{Cause, Error, Result};

use super::local::{local_error, locally, walk};
use super::run::Run;
use super::survey::{Questions, Side};
use super::sync::{Destination, Source, sync};
use super::{
    Change, Depth, Mode, Modes, Options, RemotePath, Report, Transfer, Verb, name, streams,
};
use crate::Host;
use crate::os::files::{private_directory, to_bytes};

/// How often a copy looks again at both sides when something has gone from under it.
const MAX_RESTARTS: u32 = 2;

/// Copies local files and directories to the instance, and sends only what is not there yet.
///
/// As with `cp`, a destination that is a directory receives each source under its own name. A
/// source of `-` is stdin.
pub async fn send(
    host: &Host,
    sources: &[PathBuf],
    destination: &RemotePath,
    options: &Options,
    transfer: &Transfer,
) -> Result<Report> {
    let destination = Destination::new(destination.as_bytes());
    send_to(host, sources, &destination, options, transfer).await
}

pub(super) async fn send_to(
    host: &Host,
    paths: &[PathBuf],
    destination: &Destination,
    options: &Options,
    transfer: &Transfer,
) -> Result<Report> {
    let context = host.context();
    // A mistake in the sources shows before any session is started.
    let mut kept = Vec::new();
    let mut stream = None;
    for path in paths {
        if !streams::is_stream(path) {
            kept.extend(list_locally(path, false, options).await?.map(|_| path));
        } else if paths.len() == 1 {
            stream = Some(context.interruptible(streams::spool(path)).await?);
        } else {
            let summary = format!("{} is not a regular file", path.display());
            return Err(Error::usage(summary).hint("Copy stdin or a pipe by itself."));
        }
    }
    let list = || async {
        let mut sources = Vec::new();
        for path in &kept {
            sources.extend(list_locally(path, true, options).await?);
        }
        Ok(sources)
    };
    let start = Run::start(host, Side::Instance, transfer);
    let (run, mut sources) = tokio::try_join!(start, context.interruptible(list()))?;
    let copy = async {
        if let Some(stream) = stream {
            return sync(&run, vec![stream], destination, options).await;
        }
        for _ in 0..MAX_RESTARTS {
            match sync_several(&run, sources, paths.len(), destination, options).await {
                Err(error) if is_overtaken(&error) => sources = list().await?,
                outcome => return outcome,
            }
        }
        sync_several(&run, sources, paths.len(), destination, options).await
    };
    let outcome = context.interruptible(copy).await;
    run.end(outcome).await
}

/// Copies files and directories from the instance, and fetches only what is not here yet.
///
/// It writes nothing outside `destination`, whatever the instance says. A destination of `-` is
/// stdout, which gets each file once it has arrived whole.
pub async fn receive(
    host: &Host,
    sources: &[RemotePath],
    destination: &Path,
    options: &Options,
    transfer: &Transfer,
) -> Result<Report> {
    let run = Run::start(host, Side::Local, transfer).await?;
    let copy = async {
        if streams::is_stream(destination) {
            return receive_stream(&run, sources, destination, options).await;
        }
        let destination = Destination::new(&to_bytes(destination));
        let mut restarts = 0;
        loop {
            let listed = list_remotely(&run, sources, options).await?;
            match sync_several(&run, listed, sources.len(), &destination, options).await {
                Err(error) if is_overtaken(&error) && restarts < MAX_RESTARTS => restarts += 1,
                outcome => return outcome,
            }
        }
    };
    let outcome = host.context().interruptible(copy).await;
    run.end(outcome).await
}

/// Copies one file or directory from the instance, with its modes and times.
pub async fn copy_from(
    host: &Host,
    source: &RemotePath,
    destination: &Path,
    recursive: bool,
    transfer: &Transfer,
) -> Result<()> {
    let options = Options {
        recursive,
        modes: Modes::Preserve,
        ..Options::default()
    };
    let sources = std::slice::from_ref(source);
    Box::pin(receive(host, sources, destination, &options, transfer))
        .await
        .map(drop)
}

/// Returns whether a source has been removed, or another copy has finished the same file.
fn is_overtaken(error: &Error) -> bool {
    error.cause() == Some(Cause::NoSuchFile)
}

/// Syncs what is left of the `named` sources after the exclusions.
async fn sync_several(
    run: &Run<'_>,
    mut sources: Vec<Source>,
    named: usize,
    destination: &Destination,
    options: &Options,
) -> Result<Report> {
    if sources.is_empty() {
        return Ok(Report::default());
    }
    // That others are excluded must not let the last one take the directory's name.
    if named > sources.len() {
        sources.push(Source::nothing());
    }
    Box::pin(sync(run, sources, destination, options)).await
}

async fn list_locally(path: &Path, is_deep: bool, options: &Options) -> Result<Option<Source>> {
    let root = path.to_owned();
    let exclude = options.exclude.clone();
    let entries = locally(move |stop| walk(&exclude, &root, is_deep, stop)).await?;
    Source::new(&to_bytes(path), entries, options)
}

async fn list_remotely(
    run: &Run<'_>,
    paths: &[RemotePath],
    options: &Options,
) -> Result<Vec<Source>> {
    let depth = if options.recursive {
        Depth::All
    } else {
        Depth::Itself
    };
    let listing = |path: &RemotePath| (name::normal(path.as_bytes()), depth);
    let questions = Questions {
        listings: paths.iter().map(listing).collect(),
        exclude: options.exclude.clone(),
        ..Questions::default()
    };
    let survey = questions.ask(Side::Instance, &run.workers).await?;
    let mut sources = Vec::new();
    for (path, entries) in paths.iter().zip(survey.listings) {
        if entries.is_empty() {
            let instance = run.workers.host.instance();
            return Err(Error::failed(format!("there is no {path} on {instance}")));
        }
        sources.extend(Source::new(path.as_bytes(), entries, options)?);
    }
    Ok(sources)
}

/// Fetches files into a private directory, one at a time, and writes each to `stream`.
async fn receive_stream(
    run: &Run<'_>,
    paths: &[RemotePath],
    stream: &Path,
    options: &Options,
) -> Result<Report> {
    let sources = list_remotely(run, paths, options).await?;
    if let Some(source) = sources.iter().find(|it| it.entries[0].is_directory()) {
        return Err(Error::usage(format!(
            "{} is a directory, which cannot be written to {}",
            name::shown(&source.path),
            stream.display()
        )));
    }
    let folder = private_directory("adit-cp-").map_err(|error| local_error(&error))?;
    let file = folder.path().join("file");
    let destination = Destination::new(&to_bytes(&file));
    let options = Options {
        modes: Modes::Given(Mode::Exactly(0o600)),
        dry_run: options.dry_run,
        ..Options::default()
    };
    let mut report = Report::default();
    for source in sources {
        let one = Box::pin(sync(run, vec![source], &destination, &options)).await?;
        if !options.dry_run {
            streams::drain(&file, stream).await?;
        }
        report.bytes += one.bytes;
        report.changes.push(Change {
            verb: Verb::Send,
            path: to_bytes(stream),
        });
    }
    Ok(report)
}
