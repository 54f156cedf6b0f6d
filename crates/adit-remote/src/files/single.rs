//! Single files whose content the caller has, which may be a secret.

use adit_core::{Error, Result};

use super::item::Partial;
use super::plan::{Planner, Wanted};
use super::run::Run;
use super::survey::{Questions, Side};
use super::{Content, Entry, Kind, Mode, Modes, Options, RemotePath, Transfer, name};
use crate::Host;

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
}

/// Writes files on the instance, through any link. Their directories must exist.
///
/// Nothing is compared and nothing is kept for a later try, so no hash of the content reaches the
/// session's output, and no part of it outlasts a failure.
pub async fn upload(host: &Host, files: Vec<Upload>, transfer: &Transfer) -> Result<()> {
    let run = Run::start(host, Side::Instance, transfer).await?;
    let work = async {
        let paths = files.iter().map(|file| file.path.as_bytes());
        let questions = Questions {
            probes: paths.map(name::normal).collect(),
            ..Questions::default()
        };
        let survey = questions.ask(Side::Instance, &run.workers).await?;
        let mut planner = Planner::new(&survey);
        for (file, path) in files.into_iter().zip(&survey.resolved) {
            let found = survey.found.get(path);
            if found.is_some_and(|found| found.kind != Kind::File) {
                let summary = format!("cannot write {}: it is not a regular file", file.path);
                return Err(Error::failed(summary));
            }
            let options = Options {
                modes: Modes::Given(file.mode),
                owner: file.owner,
                group: file.group,
                ..Options::default()
            };
            let wanted = Wanted {
                entry: Entry::file(file.content.size, 0),
                source: [b"the source of ", name::short(path)].concat(),
                content: Some(file.content),
                destination: path.clone(),
                may_clear: false,
            };
            planner.add(wanted, &options)?;
        }
        let mut plan = planner.finish()?;
        for file in &mut plan.files {
            file.partial = Partial::Private;
        }
        run.carry_out(plan, None).await
    };
    let outcome = host.context().interruptible(Box::pin(work)).await;
    run.end(outcome).await
}
