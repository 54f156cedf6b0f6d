//! What an `adit_file` is to hold, at plan and at apply.

use std::path::Path;

use adit_core::{Error, ExposeSecret, Reporter, secret};
use adit_remote::files::{Content, Secrecy};
use adit_tfplugin::{Attr, Outlook, Typed};

use super::{File, Private};
use crate::provider::support::{
    Call, Checked, Diagnose, check_source_is_as_planned, parse, reporter, required,
    warn_source_changed,
};

impl File {
    pub(super) fn secrecy(&self) -> Secrecy {
        if self.content.is_set() || self.source.is_set() {
            Secrecy::Plain
        } else {
            Secrecy::Secret
        }
    }

    /// Returns the content, from whichever argument gives it.
    pub(super) fn read_content(&self) -> Checked<Content> {
        if let Some(path) = self.source.text() {
            if Path::new(path).is_dir() {
                let error = Error::usage(format!("the source {path} is a directory"));
                return Err(error.hint("Use adit_directory for a directory.")).at("source");
            }
            return Content::path(Path::new(path)).at("source");
        }
        let from_env = parse(&self.content_env, "content_env", secret::from_env)?;
        let text = self
            .content
            .text()
            .or(self.content_wo.text())
            .or(from_env.as_ref().map(ExposeSecret::expose_secret));
        Ok(Content::bytes(required(text, "content")?.to_owned()))
    }

    /// Returns the SHA-256 that the content has now. It is null for a secret, and unknown for
    /// content that the apply has yet to make.
    pub(super) async fn current_sha256(&self) -> Checked<Attr<String>> {
        if self.secrecy() == Secrecy::Secret {
            return Ok(Attr::Null);
        }
        if self.content == Attr::Unknown
            || self.source == Attr::Unknown
            || self.missing_source().is_some()
        {
            return Ok(Attr::Unknown);
        }
        let sha256 = self.read_content()?.sha256().await.at("source")?;
        Ok(Attr::Known(sha256))
    }

    /// Returns the `sha256` of a plan that writes the file. Where it is known, no other content is
    /// written under that plan.
    pub(super) async fn planned_sha256(
        &self,
        outlook: &Outlook<'_, Self, Private>,
        call: &Call,
    ) -> Checked<Attr<String>> {
        if let Some(path) = self.missing_source() {
            let warning = Error::failed(format!("there is no file {path} yet"));
            reporter(call)
                .warn(&warning.detail("The apply fails unless it makes that file first."));
        }
        let sha256 = self.current_sha256().await?;
        let is_unchanged = outlook.prior.is_some_and(|prior| prior.sha256 == sha256);
        // Triggers are how a configuration says that another resource is about to rewrite the source.
        let awaits_source = self.source.is_set()
            && (self.triggers.to_value().has_unknown()
                || is_unchanged && outlook.changed.contains(&"triggers"));
        // Terraform applies nothing unless it sees a difference.
        let needs_difference =
            is_unchanged && (outlook.private.needs_writing() || outlook.private.has_drifted);
        if awaits_source || needs_difference {
            return Ok(Attr::Unknown);
        }
        // A saved plan holds the refreshed state, and nothing else of it reaches the apply.
        let has_same_source = outlook
            .prior
            .is_some_and(|prior| prior.source == self.source);
        if let Some(refreshed) = &outlook.private.refreshed_source
            && has_same_source
            && sha256.known() != Some(refreshed)
            && !outlook.changed.contains(&"triggers")
        {
            warn_source_changed(call);
        }
        Ok(sha256)
    }

    /// Returns the SHA-256 of `source`, if that is not what was written.
    pub(super) async fn changed_source(&self) -> Option<String> {
        self.source.known()?;
        let sha256 = self.current_sha256().await.ok()?;
        sha256.cloned().filter(|_| sha256 != self.sha256)
    }

    /// Sets `sha256` to that of `content`, unless the plan was made for other content.
    pub(super) async fn record_sha256(&mut self, content: &Content) -> Checked {
        if self.secrecy() == Secrecy::Secret {
            self.sha256 = Attr::Null;
            return Ok(());
        }
        let sha256 = content.sha256().await.at("source")?;
        check_source_is_as_planned(&self.sha256, &sha256)?;
        self.sha256 = Attr::Known(sha256);
        Ok(())
    }

    fn missing_source(&self) -> Option<&str> {
        self.source
            .text()
            .filter(|path| matches!(std::fs::exists(path), Ok(false)))
    }
}
