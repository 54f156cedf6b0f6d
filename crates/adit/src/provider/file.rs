use std::path::Path;

use adit_core::{Error, ExposeSecret, Reporter, Result, secret};
use adit_remote::files::{self, Content, Mode, RemotePath, Secrecy, Transfer, Upload};
use adit_tfplugin::{Attr, CreateError, Diagnostic, Found, Map, Resource, block};
use serde::{Deserialize, Serialize};

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, at_most_one, host, login, on_unreachable, parse, reporter, required,
    stored_host, unless_gone, wait,
};

block! {
    /// A file on an instance. It is checked by SHA-256 and moved into place whole, and missing
    /// directories above it are made.
    ///
    /// Give one of `content`, `source`, `content_wo` and `content_env`.
    pub struct File {
        /// An instance id, a Name tag, or `tag:Key=Value`, with `USER@` in front if wanted.
        target: String [required, replace],
        /// Where it goes. A relative path starts in the user's home. A symbolic link is followed, also at destroy.
        path: String [required, replace],
        /// The content. It is kept in state.
        content: String [optional, redo],
        /// A local file to copy. It is copied again when its content changes.
        source: String [optional, redo],
        /// Secret content. Change `triggers` to write it again. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        content_wo: String [optional, sensitive, write_only],
        /// The name of a variable in Terraform's own environment that holds secret content.
        content_env: String [optional],
        /// Any values whose change should write the file again.
        triggers: Map<String> [optional, redo],
        /// In octal, such as `"0640"`. Default: `"0600"` for secret content; otherwise that of the file it replaces, or `"0644"`.
        mode: String [optional, redo],
        /// A name or a number. Giving a file away takes `user = "root"`.
        owner: String [optional, redo],
        /// A name or a number.
        group: String [optional, redo],
        /// Write as this user, through `sudo -n`. Default: the session's own user.
        user: String [optional, redo],
        /// Look at the file in every refresh, and write it again if it has changed or gone. Secret content is judged by its metadata alone.
        detect_drift: bool [optional],
        /// Leave the file there at destroy, and when `target` or `path` changes.
        keep_on_destroy: bool [optional],
        /// What a destroy does if the instance is stopped or cannot be reached: `"fail"` (the default), or `"continue"` with a warning. It counts once it has been applied.
        on_unreachable: String [optional],
        /// How long a booting instance is given. Default `"10m"`.
        wait: String [optional],
        /// Where it was written.
        instance_id: String [computed],
        /// Of the content. Null for secret content.
        sha256: String [computed],
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Private {
    /// As the file was when it was written.
    fingerprint: Option<String>,
    has_drifted: bool,
    /// For a change of user that then failed.
    is_removed: bool,
}

impl File {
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

    fn secrecy(&self) -> Secrecy {
        if self.content.is_set() || self.source.is_set() {
            Secrecy::Plain
        } else {
            Secrecy::Secret
        }
    }

    async fn write(&mut self, private: &mut Private, call: &Call) -> Checked {
        let from_env = parse(&self.content_env, "content_env", secret::from_env)?;
        let text = self
            .content
            .text()
            .or(self.content_wo.text())
            .or(from_env.as_ref().map(ExposeSecret::expose_secret));
        let from_file = parse(&self.source, "source", |path| {
            Content::path(Path::new(path))
        })?;
        let content = required(
            from_file.or(text.map(|text| Content::bytes(text.to_owned()))),
            "content",
        )?;
        let path = required(self.remote_path()?, "path")?;
        let secrecy = self.secrecy();
        let default_mode = if secrecy == Secrecy::Secret {
            Mode::Exactly(0o600)
        } else {
            Mode::IfNew(0o644)
        };
        let mode = self.mode_bits()?.map_or(default_mode, Mode::Exactly);

        let host = host(call, login(&self.target, &self.user)?, wait(&self.wait)?).await?;
        self.instance_id = Attr::Known(host.instance().to_string());
        self.sha256 = if secrecy == Secrecy::Plain {
            Attr::Known(content.sha256().await.at("source")?)
        } else {
            Attr::Null
        };
        files::make_directory(&host, &path.parent(), None)
            .await
            .at("path")?;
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
            ..Private::default()
        };
        Ok(())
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

    async fn is_due(&self, prior: &Self, private: &Private) -> bool {
        let source_has_changed = match self
            .source
            .text()
            .map(|path| Content::path(Path::new(path)))
        {
            Some(Ok(content)) => content.sha256().await.ok() != prior.sha256.cloned(),
            // It may be made during the apply.
            Some(Err(_)) => true,
            None => false,
        };
        source_has_changed
            || private.is_removed
            || private.has_drifted
                && self.detect_drift != Attr::Null
                && self.detect_drift != Attr::Known(false)
    }

    async fn create(&mut self, private: &mut Private, call: &Call) -> Result<(), CreateError> {
        Ok(self.write(private, call).await?)
    }

    async fn redo(&mut self, prior: &Self, private: &mut Private, call: &Call) -> Checked {
        // In another user's home it is another file.
        if prior.user != self.user && self.remote_path()?.is_some_and(|path| path.is_in_home()) {
            prior.delete(private, call).await?;
            private.is_removed = true;
        }
        self.write(private, call).await
    }

    async fn refresh(&mut self, private: &mut Private, call: &Call) -> Checked<Found> {
        if self.detect_drift != Attr::Known(true) || !call.provider.is_configured() {
            return Ok(Found::Present);
        }
        let Some(host) =
            stored_host(call, &self.instance_id, login(&self.target, &self.user)?).await?
        else {
            return Ok(Found::Present);
        };
        let path = required(self.remote_path()?, "path")?;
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
            reporter(call).warn(&Error::failed(format!(
                "{path} on {} was changed outside Terraform",
                host.instance()
            )));
        }
        Ok(Found::Present)
    }

    async fn delete(&self, _: &Private, call: &Call) -> Checked {
        if self.keep_on_destroy == Attr::Known(true) {
            return Ok(());
        }
        let host = stored_host(call, &self.instance_id, login(&self.target, &self.user)?).await?;
        let path = required(self.remote_path()?, "path")?;
        let step = format!("remove {path}");
        let if_unreachable = on_unreachable(&self.on_unreachable)?;
        let Some(host) = unless_gone(call, host, wait(&self.wait)?, if_unreachable, &step).await?
        else {
            return Ok(());
        };
        files::remove(&host, &path).await.diagnose()
    }
}
