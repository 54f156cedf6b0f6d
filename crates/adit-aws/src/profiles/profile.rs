//! The settings of one profile, and where each was written.

use adit_core::{Error, ErrorKind, Result};

use super::file::{File, FileKind, SectionKind};
use super::ini::{Entry, Fault, Section};
use crate::Dialect;

/// The settings that decide who signs, and that can only be wrong if they take several lines.
const ONE_LINE_SETTINGS: [&str; 17] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_security_token",
    "aws_session_token",
    "credential_source",
    "external_id",
    "login_session",
    "mfa_serial",
    "role_arn",
    "role_session_name",
    "source_profile",
    "sso_account_id",
    "sso_region",
    "sso_role_name",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

/// A profile, or another named section, as all the files together describe it.
#[derive(Clone)]
pub(crate) struct Profile<'a> {
    pub name: String,
    /// Its section in each file that has one. A later one wins.
    layers: Vec<(&'a File, &'a Section)>,
}

/// One setting of a [`Profile`].
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    file: &'a File,
    entry: &'a Entry,
}

impl<'a> Profile<'a> {
    /// Collects the sections of this kind and name. There may be none.
    pub fn new(files: &'a [File], kind: SectionKind, name: &str) -> Self {
        let layer = |file: &'a File| Some((file, file.section(kind, name)?));
        Self {
            name: name.to_owned(),
            layers: files.iter().filter_map(layer).collect(),
        }
    }

    /// Returns whether any file has a section for it.
    pub fn exists(&self) -> bool {
        !self.layers.is_empty()
    }

    /// Returns a setting. For the aws CLI an empty one is set, and for hashicorp/aws it is not.
    pub fn setting(&self, name: &str) -> Option<Setting<'a>> {
        let setting = self.layers.iter().rev().find_map(|(file, section)| {
            let own = section.entries.get(name);
            let entry = own.or_else(|| file.defaults.entries.get(name))?;
            Some(Setting { file, entry })
        })?;
        let counts = setting.file.dialect == Dialect::Cli || !setting.value().is_empty();
        counts.then_some(setting)
    }

    /// Returns whether it has a setting.
    pub fn has(&self, name: &str) -> bool {
        self.setting(name).is_some()
    }

    /// Returns a setting's value, unless that is empty.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        Some(self.setting(name)?.value()).filter(|value| !value.is_empty())
    }

    /// Returns what each file says of it by itself, from the file that wins down. A key id and its
    /// secret must come from the same file.
    pub fn by_file(&self) -> impl Iterator<Item = (FileKind, Self)> {
        self.layers.iter().rev().map(|layer| {
            let alone = Self {
                name: self.name.clone(),
                layers: vec![*layer],
            };
            (layer.0.kind, alone)
        })
    }

    /// Returns the names of its settings. One that several files have comes several times.
    pub(super) fn setting_names(&self) -> impl Iterator<Item = &'a str> {
        let sections = self.layers.iter().map(|(_, section)| *section);
        sections.flat_map(|section| section.entries.keys().map(String::as_str))
    }

    /// Refuses a profile that does not clearly say who is to sign.
    pub fn check(&self) -> Result<()> {
        for (file, section) in &self.layers {
            if let Some(fault) = section.fault.as_ref().or(file.defaults.fault.as_ref()) {
                return Err(file.refuse(fault));
            }
        }
        for name in ONE_LINE_SETTINGS {
            if let Some(setting) = self.setting(name)
                && setting.value().contains('\n')
            {
                let why = format!("the next line is indented, which makes it a part of {name}");
                let error = setting.refuse(&why).without_hints();
                return Err(error.hint("Indent all the settings of a profile alike."));
            }
        }
        Ok(())
    }

    /// Returns the error for a profile that lacks something. It points at the header.
    pub fn refuse(&self, why: &str) -> Error {
        match self.layers.first() {
            Some((file, section)) => file.refuse(&Fault {
                line: section.line,
                why: why.to_owned(),
            }),
            None => Error::new(ErrorKind::Credentials, why),
        }
        .without_hints()
    }
}

impl<'a> Setting<'a> {
    /// Returns the value, without a comment that follows it.
    pub fn value(self) -> &'a str {
        &self.entry.value
    }

    /// Returns the value as the dialect's own tool reads it, where `#` may be a part of it.
    pub fn whole(self) -> &'a str {
        &self.entry.whole
    }

    /// Describes where it is written, for messages.
    pub fn place(self) -> String {
        self.file.place(self.entry.line)
    }

    /// Returns the error for a setting that is wrong.
    pub fn refuse(self, why: &str) -> Error {
        self.file.refuse(&Fault {
            line: self.entry.line,
            why: why.to_owned(),
        })
    }
}
