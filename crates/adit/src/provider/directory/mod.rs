//! The resource `adit_directory`.

mod record;

use std::collections::BTreeMap;
use std::path::Path;

use adit_core::{Error, Reporter};
use adit_remote::files::{self, Exclude, Item, Manifest, Modes, Options, RemotePath};
use adit_tfplugin::{Attr, CreateError, Found, List, Map, Outlook, Resource, Typed, block};
use serde::{Deserialize, Serialize};

use self::record::{Record, shown};
use super::Adit;
use super::support::{
    Call, Checked, Diagnose, Placement, Succession, announce, begin_removal,
    check_source_is_as_planned, login, on_unreachable, parse, planned_host, reporter, required,
    stored_host, wait, warn_source_changed,
};

block! {
    /// A directory on an instance, which is kept in sync with a local one. Only what differs is sent, and no
    /// content is kept in state.
    ///
    /// New files get the mode 0644, or 0755 if their source is executable, and new directories get 0755. Existing files and
    /// directories keep their modes, apart from a file's execute bits. Symbolic links are copied as links.
    ///
    /// If you delete a file from the source, it is removed from the instance. A destroy removes the source's files, and the
    /// directories that adit created if they are then empty. The state holds a hash of each file, so put a secret
    /// in an `adit_file` with `content_wo` instead.
    pub struct Directory {
        /// An instance id, a Name tag, or [another target](../cli.md#targets). You can prefix it with `USER@`. Prefer the id, because a name still matches the old instance while that is being replaced.
        target: String [required, replace],
        /// The directory on the instance that gets the source's content. It is created if it is missing. A relative path starts in the user's home.
        path: String [required, replace],
        /// The local directory. It is copied again when its content changes, and not when only its path does.
        source: String [required],
        /// Patterns of paths to leave out, as for `adit cp --exclude`, such as `["*.log", "/cache/"]`. What they match is never deleted.
        exclude: List<String> [optional, redo],
        /// Remove everything in `path` that is not in the source, including files that adit did not create. With this set, `path` must not end in a slash.
        delete: bool [optional, redo],
        /// The user who is to own the directory and its content, by name or number. Setting another user needs `user = "root"`.
        owner: String [optional, redo],
        /// The group that is to own the directory and its content, by name or number.
        group: String [optional, redo],
        /// Any values whose change should copy the directory again. If the same apply builds the source, put the id of the resource that builds it here.
        triggers: Map<String> [optional, redo],
        /// Write as this user, through `sudo -n`. Default: the session's own user.
        user: String [optional, redo],
        /// Check the directory on the instance in every refresh, and copy again if a file has changed or is missing. With `delete`, extra files count as drift too.
        detect_drift: bool [optional],
        /// Leave the files on the instance when the resource is destroyed, and when `target` or `path` changes.
        keep_on_destroy: bool [optional],
        /// What a destroy does if the instance is stopped or cannot be reached: `"fail"` (the default), or `"continue"` with a warning. A new value takes effect once it has been applied.
        on_unreachable: String [optional],
        /// How long to wait for an instance that is booting. Default `"10m"`.
        wait: String [optional],
        /// The instance that it was copied to.
        instance_id: String [computed],
        /// One hash of all names, contents, execute bits and links. It is known in the plan.
        sha256: String [computed],
        /// A short description of each path, so that the plan lists the files that will change. It is meant for reading, so do not parse it.
        files: Map<String> [computed],
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    /// What the last copy that succeeded put there.
    manifest: Record,
    /// A copy has failed since, so the instance may hold any mix of old and new.
    is_unfinished: bool,
    has_drifted: bool,
    /// At the last refresh the instance was gone, and `target` named another.
    is_superseded: bool,
    #[serde(flatten)]
    succession: Succession,
    /// The SHA-256 of `source` at the last refresh, unless that is what was copied.
    refreshed_source: Option<String>,
}

impl Private {
    /// Returns why the directory is to be copied although neither side is known to have changed.
    fn reason_to_copy(&self) -> Option<&'static str> {
        if self.is_superseded {
            Some("The instance that it was copied to is gone.")
        } else if self.is_unfinished {
            Some("The last copy failed.")
        } else if self.succession.has_predecessor {
            Some(
                "The state holds an older object for the same directory, whose destroy would empty it. \
                 If two resources manage this directory, take one of them away.",
            )
        } else {
            None
        }
    }
}

impl Directory {
    fn placement(&self) -> Placement<'_> {
        Placement {
            target: &self.target,
            user: &self.user,
            instance_id: &self.instance_id,
        }
    }

    fn remote_path(&self) -> Checked<Option<RemotePath>> {
        parse(&self.path, "path", |text| {
            match text.trim_end_matches('/') {
                "" if text.is_empty() => Err(Error::usage("the path is empty")),
                "" => RemotePath::new("/"),
                trimmed => RemotePath::new(trimmed),
            }
        })
    }

    fn options(&self) -> Checked<Options> {
        Ok(Options {
            recursive: true,
            modes: Modes::ExecuteBits,
            owner: self.owner.cloned(),
            group: self.group.cloned(),
            exclude: Exclude::new(self.exclude.items()).at("exclude")?,
            delete: self.delete == Attr::Known(true),
            ..Options::default()
        })
    }

    fn missing_source(&self) -> Option<&str> {
        let source = self.source.text();
        source.filter(|path| matches!(std::fs::exists(path), Ok(false)))
    }

    async fn read_source(&self) -> Checked<Manifest> {
        let source = Path::new(required(self.source.text(), "source")?);
        let manifest = Manifest::read(source, &self.options()?.exclude).await;
        if source.is_file() {
            let hinted = manifest.map_err(|error| error.hint("Use adit_file for one file."));
            return hinted.at("source");
        }
        manifest.at("source")
    }

    /// Returns what the source holds now, or `None` if the apply has yet to make or name it.
    async fn current_source(&self) -> Checked<Option<Manifest>> {
        if self.source == Attr::Unknown
            || self.exclude.to_value().has_unknown()
            || self.missing_source().is_some()
        {
            return Ok(None);
        }
        self.read_source().await.map(Some)
    }

    async fn current_sha256(&self) -> Option<String> {
        Some(self.current_source().await.ok()??.sha256())
    }

    /// Sets `sha256` and `files` for a plan that copies. Where they are known, nothing else is copied under it.
    async fn plan_content(&mut self, outlook: &Outlook<'_, Self, Private>, call: &Call) -> Checked {
        if let Some(path) = self.missing_source() {
            let warning = Error::failed(format!("there is no directory {path} yet"));
            reporter(call).warn(&warning.detail("The apply fails unless it makes it first."));
        }
        let Some(manifest) = self.current_source().await? else {
            return Ok(());
        };
        let sha256 = manifest.sha256();
        let is_unchanged = (outlook.prior).is_some_and(|it| it.sha256.known() == Some(&sha256));
        let has_new_triggers = outlook.changed.contains(&"triggers");
        // Triggers are how a configuration says that another resource is about to rewrite the source.
        if self.triggers.to_value().has_unknown() || is_unchanged && has_new_triggers {
            return Ok(());
        }
        let has_same_source = (outlook.prior)
            .is_some_and(|prior| prior.source == self.source && prior.exclude == self.exclude);
        let refreshed = outlook.private.refreshed_source.as_ref();
        if has_same_source && !has_new_triggers && refreshed.is_some_and(|it| *it != sha256) {
            warn_source_changed(call);
        }
        self.sha256 = Attr::Known(sha256);
        // Terraform applies nothing unless it sees a difference.
        if !is_unchanged || outlook.private.reason_to_copy().is_none() {
            self.files = shown(&manifest, &BTreeMap::new());
        }
        Ok(())
    }

    /// Says what the apply does that the plan's own list of files does not show.
    fn announce(&self, outlook: &Outlook<'_, Self, Private>, call: &Call) {
        let path = self.path.text().unwrap_or("the directory");
        let place = format!("{path} on {}", self.placement().describe());
        if let Some(why) = outlook.private.reason_to_copy() {
            announce(call, &format!("copies to {place}"), why);
        }
        let exclude = Exclude::new(self.exclude.items()).unwrap_or_default();
        let is_excluded = |(part, item): (&Vec<u8>, &Item)| {
            exclude.covers(part, matches!(item, Item::Directory { .. }))
        };
        let keeps_strays = outlook.private.has_drifted
            && outlook.changed.contains(&"delete")
            && self.delete != Attr::Known(true);
        if keeps_strays || outlook.private.manifest.0.0.iter().any(is_excluded) {
            let why = "The plan shows them leaving `files`, because adit no longer manages them. What is excluded is \
                       never deleted, and other files only under delete = true.";
            announce(
                call,
                &format!("leaves some files in {place} where they are"),
                why,
            );
        }
        let has_listed_strays = outlook.changed.is_empty()
            && outlook.prior.is_some_and(|prior| {
                prior.detect_drift == Attr::Known(true) && prior.instance_id == self.instance_id
            });
        if self.delete == Attr::Known(true) && !has_listed_strays {
            let why =
                "The reason is delete = true. With detect_drift, later plans name those files.";
            announce(call, &format!("removes all other files from {place}"), why);
        }
    }

    async fn copy(&mut self, prior: Option<&Self>, private: &mut Private, call: &Call) -> Checked {
        let path = required(self.remote_path()?, "path")?;
        // A source that is missing is reported before the wait for the instance.
        if let Some(source) = self.missing_source() {
            let error = Error::failed(format!("there is no directory {source}"))
                .hint("If another resource builds it, have that one run again with -replace.");
            return Err(error).at("source");
        }
        let host = planned_host(call, self.placement(), wait(&self.wait)?).await?;
        self.instance_id = Attr::Known(host.instance().to_string());

        let manifest = self.read_source().await?;
        let sha256 = manifest.sha256();
        check_source_is_as_planned(&self.sha256, &sha256)?;
        let mut previous = match prior {
            Some(prior) if prior.instance_id == self.instance_id => private.manifest.0.clone(),
            _ => Manifest::default(),
        };
        let claims = &call.provider.claims;
        let parts: Vec<&[u8]> = manifest.0.keys().map(Vec::as_slice).collect();
        let _removal = if previous.loses_any_to(&manifest) {
            let removal = claims.removal(&host, &path).await.at("path")?;
            (previous.0)
                .retain(|part, _| manifest.0.contains_key(part) || !removal.is_claimed(part));
            removal.claim(&host, &path, &parts).await.at("path")?;
            Some(removal)
        } else {
            claims.claim(&host, &path, &parts).await.at("path")?;
            None
        };
        private.is_unfinished = true;
        let source = Path::new(required(self.source.text(), "source")?);
        let options = self.options()?;
        let install = files::install(&host, source, manifest, &path, &previous, &options);
        let manifest = Box::pin(install).await.diagnose()?;
        self.sha256 = Attr::Known(sha256);
        self.files = shown(&manifest, &BTreeMap::new());
        *private = Private {
            manifest: Record(manifest),
            succession: Succession::now(),
            ..Private::default()
        };
        Ok(())
    }

    /// Compares the instance with what was copied, and shows the differences in `files`.
    async fn look_for_drift(&mut self, private: &mut Private, call: &Call) -> Checked {
        let login = login(&self.target, &self.user)?;
        let Some(host) = stored_host(call, &self.instance_id, login).await? else {
            return Ok(());
        };
        let path = required(self.remote_path()?, "path")?;
        let place = format!("{path} on {}", host.instance());
        match files::drift(&host, &path, &private.manifest.0, &self.options()?).await {
            Ok(drift) => {
                private.has_drifted = !drift.is_empty();
                self.files = shown(&private.manifest.0, &drift);
            }
            // A plan often runs under a role that may start no session.
            Err(error) => {
                let warning = Error::failed(format!("cannot tell whether {place} has changed"));
                reporter(call).warn(&warning.detail(format!("{error:#}")));
            }
        }
        if private.has_drifted && !private.is_unfinished {
            let warning = Error::failed(format!("{place} was changed outside Terraform"));
            reporter(call).warn(&warning);
        }
        Ok(())
    }
}

impl Resource<Adit> for Directory {
    const NAME: &str = "adit_directory";
    type Private = Private;

    fn validate(&self) -> Checked {
        login(&self.target, &self.user)?;
        wait(&self.wait)?;
        on_unreachable(&self.on_unreachable)?;
        if self.source.text() == Some("") {
            return Err(Error::usage("the source is empty")).at("source");
        }
        let is_unnamed = self.remote_path()?.is_some_and(|it| it.name().is_none());
        let ends_in_slash = self.path.text().is_some_and(|path| path.ends_with('/'));
        if self.options()?.delete && (is_unnamed || ends_in_slash) {
            let error = Error::usage("with delete, the path must end in a directory's name")
                .detail("It may not end in a slash either. This keeps a variable that is empty from clearing the directory above.");
            return Err(error).at("path");
        }
        Ok(())
    }

    fn ignores_change(&self, argument: &str, prior: &Self) -> bool {
        match argument {
            "target" | "user" => self.placement().is_same(prior.placement()),
            "path" => self.remote_path() == prior.remote_path(),
            _ => false,
        }
    }

    async fn is_due(&self, prior: &Self, private: &Private) -> bool {
        let heeds_drift = !matches!(self.detect_drift, Attr::Null | Attr::Known(false));
        private.reason_to_copy().is_some()
            || private.has_drifted && heeds_drift
            // `plan` then reports a source that cannot be read.
            || self.current_sha256().await.as_ref() != prior.sha256.known()
    }

    async fn plan(&mut self, outlook: &Outlook<'_, Self, Private>, call: &Call) -> Checked {
        if !outlook.has_work {
            return Ok(());
        }
        self.plan_content(outlook, call).await?;
        let prior = outlook.prior.map(Self::placement);
        let placement = self.placement();
        self.instance_id = placement.planned_instance(prior, outlook, call).await;
        // A replacement is planned a second time, as a creation.
        if !outlook.is_replaced {
            self.announce(outlook, call);
        }
        Ok(())
    }

    /// A copy that fails is not recorded. The next one then goes on from what has arrived, and no
    /// destroy removes a file that adit never got to replace.
    async fn create(&mut self, private: &mut Private, call: &Call) -> Result<(), CreateError> {
        Ok(self.copy(None, private, call).await?)
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        // In another user's home it is another directory.
        let has_other_user = prior.user != self.user && !self.ignores_change("user", prior);
        if has_other_user && self.remote_path()?.is_some_and(|path| path.is_in_home()) {
            prior.delete(private, call).await?;
            private.manifest = Record::default();
            private.is_unfinished = true;
        }
        self.copy(Some(prior), private, call).await
    }

    async fn refresh(&mut self, private: &mut Private, call: &Call) -> Checked<Found> {
        let sha256 = self.current_sha256().await;
        private.refreshed_source = sha256.filter(|now| self.sha256.known() != Some(now));
        let path = required(self.remote_path()?, "path")?;
        let refreshed = &call.provider.refreshed;
        refreshed.meet(self.placement(), &path, &mut private.succession)?;
        private.is_superseded = self.placement().is_superseded(call).await;
        let is_own = !private.is_superseded && !private.succession.has_successor;
        if self.detect_drift != Attr::Known(true) {
            private.has_drifted = false;
            self.files = shown(&private.manifest.0, &BTreeMap::new());
        } else if is_own && call.provider.is_configured() {
            self.look_for_drift(private, call).await?;
        }
        Ok(Found::Present)
    }

    async fn delete(&self, private: &Private, call: &Call) -> Checked {
        if self.keep_on_destroy == Attr::Known(true) || private.succession.has_successor {
            return Ok(());
        }
        let path = required(self.remote_path()?, "path")?;
        let step = format!("remove the files in {path}");
        let if_unreachable = on_unreachable(&self.on_unreachable)?;
        let wait = wait(&self.wait)?;
        let begun = begin_removal(call, self.placement(), &path, wait, if_unreachable, &step);
        let Some((host, removal)) = begun.await? else {
            return Ok(());
        };
        let mut manifest = private.manifest.0.clone();
        manifest.0.retain(|part, _| !removal.is_claimed(part));
        Box::pin(files::uninstall(&host, &path, &manifest))
            .await
            .diagnose()
    }
}
