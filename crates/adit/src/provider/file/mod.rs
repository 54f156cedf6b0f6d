//! The resource `adit_file`.

mod content;

use std::time::Duration;

use adit_core::{Error, Reporter, secret};
use adit_remote::Login;
use adit_remote::files::{self, Mode, RemotePath, Secrecy, Transfer, Upload};
use adit_tfplugin::{Attr, CreateError, Diagnostic, Found, Map, Outlook, Resource, block};
use serde::{Deserialize, Serialize};

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, Placement, Succession, announce, at_most_one, begin_removal, host,
    login, on_unreachable, parse, planned_host, reporter, required, stored_host, wait,
};

block! {
    /// A file on an instance. adit verifies its SHA-256 and then moves it into place in one step.
    /// Missing parent directories are created.
    ///
    /// Give one of `content`, `source`, `content_wo` and `content_env`.
    ///
    /// A file that exists can be imported as `TARGET:PATH`. The first apply then writes the configured content.
    pub struct File {
        /// An instance id, a Name tag, or [another target](../cli.md#targets). You can prefix it with `USER@`. Prefer the id, because a name still matches the old instance while that is being replaced.
        target: String [required, replace],
        /// The file's path on the instance. A relative path starts in the user's home. A symbolic link is followed, also at destroy.
        path: String [required, replace],
        /// The content. It is kept in state, and its hash shows in the plan even if it is marked as sensitive. For a secret, use `content_wo`.
        content: String [optional, redo],
        /// A local file to copy. It is copied again when its content changes, and not when only its path does. The apply fails if the content has changed since the plan.
        source: String [optional],
        /// Secret content. Change `triggers` to write it again. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        content_wo: String [optional, sensitive, write_only],
        /// The name of a variable in Terraform's own environment that holds secret content. Change `triggers` to write it again.
        content_env: String [optional],
        /// Any values whose change should write the file again.
        triggers: Map<String> [optional, redo],
        /// The file's mode in octal, such as `"0640"`. Default: `"0600"` for secret content; otherwise that of the file it replaces, or `"0644"`.
        mode: String [optional, redo],
        /// The file's owner, by name or number. Setting another user as the owner needs `user = "root"`.
        owner: String [optional, redo],
        /// The file's group, by name or number.
        group: String [optional, redo],
        /// Write as this user, through `sudo -n`. Default: the session's own user.
        user: String [optional, redo],
        /// Check the file in every refresh, and write it again if it has changed or is missing. For secret content, only the file's metadata is checked.
        detect_drift: bool [optional],
        /// Leave the file on the instance when the resource is destroyed, and when `target` or `path` changes.
        keep_on_destroy: bool [optional],
        /// What a destroy does if the instance is stopped or cannot be reached: `"fail"` (the default), or `"continue"` with a warning. A new value takes effect once it has been applied.
        on_unreachable: String [optional],
        /// How long to wait for an instance that is booting. Default `"10m"`.
        wait: String [optional],
        /// The id of the instance that the file was written to.
        instance_id: String [computed],
        /// The SHA-256 of the content. It is known in the plan, and null for secret content.
        sha256: String [computed],
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is found out by itself")]
pub struct Private {
    /// As the file was when it was written.
    fingerprint: Option<String>,
    has_drifted: bool,
    /// For a change of user that then failed.
    is_removed: bool,
    /// It was imported, and has not been written since.
    is_imported: bool,
    /// At the last refresh the instance was gone, and `target` named another.
    is_superseded: bool,
    #[serde(flatten)]
    succession: Succession,
    /// The SHA-256 of `source` at the last refresh, unless that is what was written.
    refreshed_source: Option<String>,
}

impl Private {
    fn needs_writing(&self) -> bool {
        self.is_removed || self.is_imported || self.is_superseded || self.succession.has_predecessor
    }
}

impl File {
    fn placement(&self) -> Placement<'_> {
        Placement {
            target: &self.target,
            user: &self.user,
            instance_id: &self.instance_id,
        }
    }

    fn remote_path(&self) -> Checked<Option<RemotePath>> {
        let read = |text: &str| match RemotePath::new(text)? {
            path if path.ends_in_slash() || path.name().is_none() => {
                Err(Error::usage("the path must end in a file's name"))
            }
            path => Ok(path),
        };
        parse(&self.path, "path", read)
    }

    fn mode_bits(&self) -> Checked<Option<u32>> {
        let refuse = || {
            Error::usage("the mode is not valid")
                .hint("Write three or four octal digits, in quotes, such as \"0644\".")
        };
        let is_octal = |text: &str| {
            (3..=5).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
        };
        parse(&self.mode, "mode", |text| {
            u32::from_str_radix(text, 8)
                .ok()
                .filter(|bits| *bits <= 0o7777 && is_octal(text))
                .ok_or_else(refuse)
        })
    }

    async fn write(&mut self, private: &mut Private, call: &Call) -> Checked {
        // Content that is missing is reported before the wait for the instance.
        self.read_content()?;
        let path = required(self.remote_path()?, "path")?;
        let secrecy = self.secrecy();
        let default_mode = if secrecy == Secrecy::Secret {
            Mode::Exactly(0o600)
        } else {
            Mode::IfNew(0o644)
        };
        let mode = self.mode_bits()?.map_or(default_mode, Mode::Exactly);

        let host = planned_host(call, self.placement(), wait(&self.wait)?).await?;
        self.instance_id = Attr::Known(host.instance().to_string());
        let claims = &call.provider.claims;
        claims.claim(&host, &path, &[b""]).await.at("path")?;
        let content = self.read_content()?;
        self.record_sha256(&content).await?;
        let file = Upload {
            content,
            path: path.clone(),
            mode,
            owner: self.owner.cloned(),
            group: self.group.cloned(),
        };
        files::upload(&host, vec![file], &Transfer::default())
            .await
            .diagnose()?;
        // The user may not be allowed to read what it has just written.
        *private = Private {
            fingerprint: files::fingerprint(&host, &path, secrecy)
                .await
                .ok()
                .flatten(),
            succession: Succession::now(),
            ..Private::default()
        };
        Ok(())
    }

    /// Says why the apply writes the file, where the plan's own list of changes does not.
    fn announce(&self, prior: &Self, private: &Private, call: &Call) {
        let why = if private.is_imported {
            "It was imported, and adit has not compared its content with the configured one."
                .to_owned()
        } else if private.is_superseded {
            format!(
                "It was written on {}, which is gone.",
                prior.placement().describe()
            )
        } else if private.succession.has_predecessor {
            "The state holds an older object for the same file, whose destroy would remove it. \
             If two resources manage this file, take one of them away."
                .to_owned()
        } else {
            return;
        };
        let path = self.path.text().unwrap_or("the file");
        announce(
            call,
            &format!("writes {path} on {}", self.placement().describe()),
            &why,
        );
    }
}

impl Resource<Adit> for File {
    const NAME: &str = "adit_file";
    type Private = Private;

    fn validate(&self) -> Checked {
        login(&self.target, &self.user)?;
        self.remote_path()?;
        self.mode_bits()?;
        wait(&self.wait)?;
        on_unreachable(&self.on_unreachable)?;
        parse(
            &self.content_env,
            "content_env",
            secret::check_variable_name,
        )?;
        let sources = [
            ("content", &self.content),
            ("source", &self.source),
            ("content_wo", &self.content_wo),
            ("content_env", &self.content_env),
        ];
        if !sources.iter().any(|(_, value)| value.is_set()) {
            return Err(Diagnostic::error(
                "The file has no content",
                "Give one of content, source, content_wo and content_env.",
            ));
        }
        at_most_one(&sources.map(|(name, value)| (name, value.known().is_some())))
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
        private.needs_writing()
            || private.has_drifted && heeds_drift
            || self.source.is_set() != prior.source.is_set()
            // `plan` then reports a source that cannot be read.
            || self.current_sha256().await.ok().as_ref() != Some(&prior.sha256)
    }

    async fn plan(&mut self, outlook: &Outlook<'_, Self, Private>, call: &Call) -> Checked {
        if !outlook.has_work {
            if outlook
                .prior
                .is_some_and(|prior| prior.content_env != self.content_env)
            {
                let what = format!(
                    "does not write {}, although content_env changes",
                    self.path.text().unwrap_or("the file")
                );
                let why = "adit keeps no trace of secret content, so it cannot tell whether that differs. Change triggers too to have it written.";
                announce(call, &what, why);
            }
            return Ok(());
        }
        self.sha256 = self.planned_sha256(outlook, call).await?;
        let prior = outlook.prior.map(Self::placement);
        self.instance_id = self
            .placement()
            .planned_instance(prior, outlook, call)
            .await;
        if let Some(prior) = outlook.prior.filter(|_| !outlook.is_replaced) {
            self.announce(prior, outlook.private, call);
        }
        Ok(())
    }

    /// Neither the content nor its hash is read, since the file may be a secret.
    async fn import(id: &str, private: &mut Private, call: &Call) -> Checked<Self> {
        let Some((Login { user, target }, path)) =
            crate::cli::remote_side(id.as_ref()).diagnose()?
        else {
            let error = Error::usage("the id of an adit_file is TARGET:PATH");
            return Err(
                error.hint("Write both as in the configuration, such as root@web-1:/etc/motd.")
            )
            .diagnose();
        };
        let mut file = Self {
            target: Attr::Known(user.map_or(target.to_string(), |user| format!("{user}@{target}"))),
            path: Attr::Known(path.to_string()),
            ..Self::default()
        };
        let path = required(file.remote_path()?, "path")?;
        let host = host(call, login(&file.target, &file.user)?, Duration::ZERO).await?;
        let found = files::fingerprint(&host, &path, Secrecy::Secret)
            .await
            .diagnose()?;
        if found.is_none() {
            return Err(
                Error::failed(format!("there is no file {path} on {}", host.instance()))
                    .hint("A file that only another user can see needs USER@ before the target."),
            )
            .diagnose();
        }
        file.instance_id = Attr::Known(host.instance().to_string());
        private.is_imported = true;
        Ok(file)
    }

    async fn create(&mut self, private: &mut Private, call: &Call) -> Result<(), CreateError> {
        Ok(self.write(private, call).await?)
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        // In another user's home it is another file.
        let has_other_user = prior.user != self.user && !self.ignores_change("user", prior);
        if has_other_user && self.remote_path()?.is_some_and(|path| path.is_in_home()) {
            prior.delete(private, call).await?;
            private.is_removed = true;
        }
        self.write(private, call).await
    }

    async fn refresh(&mut self, private: &mut Private, call: &Call) -> Checked<Found> {
        private.refreshed_source = self.changed_source().await;
        let path = required(self.remote_path()?, "path")?;
        let refreshed = &call.provider.refreshed;
        refreshed.meet(self.placement(), &path, &mut private.succession)?;
        private.is_superseded = self.placement().is_superseded(call).await;
        let is_own_file = !private.is_superseded && !private.succession.has_successor;
        if self.detect_drift != Attr::Known(true) || !call.provider.is_configured() || !is_own_file
        {
            return Ok(Found::Present);
        }
        let Some(host) =
            stored_host(call, &self.instance_id, login(&self.target, &self.user)?).await?
        else {
            return Ok(Found::Present);
        };
        match files::fingerprint(&host, &path, self.secrecy()).await {
            Ok(None) => return Ok(Found::Gone),
            Ok(Some(now)) => {
                private.has_drifted = *private.fingerprint.get_or_insert_with(|| now.clone()) != now
            }
            // A plan often runs under a role that may start no session.
            Err(error) => reporter(call).warn(
                &Error::failed(format!(
                    "cannot tell whether {path} on {} has changed",
                    host.instance()
                ))
                .detail(format!("{error:#}")),
            ),
        }
        if private.has_drifted {
            // The plan then shows the content's own hash coming back, and disturbs nothing that uses it.
            self.sha256 = Attr::Null;
            reporter(call).warn(&Error::failed(format!(
                "{path} on {} was changed outside Terraform",
                host.instance()
            )));
        }
        Ok(Found::Present)
    }

    async fn delete(&self, private: &Private, call: &Call) -> Checked {
        if self.keep_on_destroy == Attr::Known(true) || private.succession.has_successor {
            return Ok(());
        }
        let path = required(self.remote_path()?, "path")?;
        let step = format!("remove {path}");
        let if_unreachable = on_unreachable(&self.on_unreachable)?;
        let wait = wait(&self.wait)?;
        let begun = begin_removal(call, self.placement(), &path, wait, if_unreachable, &step);
        let Some((host, removal)) = begun.await? else {
            return Ok(());
        };
        if removal.is_claimed(b"") {
            return Ok(());
        }
        files::remove(&host, &path).await.diagnose()
    }
}
