//! One shared file, and what its headers stand for.

use std::path::{Path, PathBuf};

use adit_core::{Error, ErrorKind, Result};

use super::ini::{self, Fault, Section};
use crate::{Dialect, files};

/// Which of the two shared files something is. Their headers differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Config,
    Credentials,
}

/// What a section describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SectionKind {
    Profile,
    SsoSession,
    Services,
}

impl SectionKind {
    /// Returns the word with which its header starts in a config file.
    pub fn word(self) -> &'static str {
        match self {
            Self::Profile => "profile",
            Self::SsoSession => "sso-session",
            Self::Services => "services",
        }
    }
}

/// A file in the format of the shared files.
pub(crate) struct File {
    pub(super) path: PathBuf,
    pub(super) kind: FileKind,
    pub(super) dialect: Dialect,
    /// Each section, with its kind and name unless the dialect ignores it.
    sections: Vec<(Option<(SectionKind, String)>, Section)>,
    /// `[DEFAULT]`, whose settings the aws CLI adds to every section of the same file.
    pub(super) defaults: Section,
}

impl File {
    /// Reads a file. One that does not exist has no sections.
    pub fn read(path: &Path, kind: FileKind, dialect: Dialect) -> Result<Self> {
        let mut file = Self {
            path: path.to_owned(),
            kind,
            dialect,
            sections: Vec::new(),
            defaults: Section::default(),
        };
        // The aws CLI takes a device, a pipe or a directory for no file at all.
        let is_special = file.path.metadata().is_ok_and(|found| !found.is_file());
        if dialect == Dialect::Cli && is_special {
            return Ok(file);
        }
        let text = files::read_text(&file.path, "the AWS profiles")?.unwrap_or_default();
        for section in ini::parse(&text, dialect).map_err(|fault| file.refuse(&fault))? {
            if dialect == Dialect::Cli && section.header == "DEFAULT" {
                file.defaults = section;
            } else {
                let meaning = file.meaning_of(&section.header);
                file.sections.push((meaning, section));
            }
        }
        Ok(file)
    }

    /// Returns the section of this kind and name. Where two headers mean the same, as `[default]`
    /// and `[profile default]` do, one replaces the other whole.
    pub(super) fn section(&self, kind: SectionKind, name: &str) -> Option<&Section> {
        let mut matching = self.named(kind).filter(|(own, _)| *own == name);
        let (_, section) = match self.dialect {
            Dialect::Cli => matching.next_back()?,
            Dialect::Terraform => matching.max_by_key(|(_, section)| section.header.len())?,
        };
        Some(section)
    }

    /// Returns the sections of one kind, with their names.
    pub(super) fn named(
        &self,
        kind: SectionKind,
    ) -> impl DoubleEndedIterator<Item = (&str, &Section)> {
        self.sections.iter().filter_map(move |(meaning, section)| {
            let (own_kind, name) = meaning.as_ref()?;
            (*own_kind == kind).then_some((name.as_str(), section))
        })
    }

    /// Describes a header that was surely meant for the profile `name`, and does not count as it.
    pub(super) fn near_miss(&self, name: &str) -> Option<String> {
        if self.section(SectionKind::Profile, name).is_some() {
            return None;
        }
        let (_, section) = self.sections.iter().find(|(_, section)| {
            let header = section.header.trim();
            let rest = header.strip_prefix("profile ").unwrap_or(header);
            rest.trim().trim_matches(['"', '\'']) == name
        })?;
        let has_spaces = name.contains(' ') && self.dialect == Dialect::Cli;
        let right = match self.kind {
            FileKind::Config if has_spaces => format!("profile \"{name}\""),
            FileKind::Config if name != "default" => format!("profile {name}"),
            _ => name.to_owned(),
        };
        let place = self.place(section.line);
        Some(format!("The header at {place} must read [{right}]."))
    }

    /// Describes where a line is, for messages.
    pub(super) fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.path.display())
    }

    /// Returns the error for a line that is wrong.
    pub(super) fn refuse(&self, fault: &Fault) -> Error {
        let summary = format!("cannot use {}: {}", self.place(fault.line), fault.why);
        Error::new(ErrorKind::Credentials, summary).hint("Correct that line.")
    }

    fn meaning_of(&self, header: &str) -> Option<(SectionKind, String)> {
        if self.kind == FileKind::Credentials || header == "default" {
            return Some((SectionKind::Profile, header.to_owned()));
        }
        let kinds = [
            SectionKind::Profile,
            SectionKind::SsoSession,
            SectionKind::Services,
        ];
        let kind = kinds
            .into_iter()
            .find(|kind| header.starts_with(kind.word()))?;
        let name = match self.dialect {
            Dialect::Cli => {
                let [_, name] = <[String; 2]>::try_from(files::split_words(header)?).ok()?;
                name
            }
            Dialect::Terraform => header[kind.word().len()..].strip_prefix(' ')?.to_owned(),
        };
        Some((kind, name))
    }
}
