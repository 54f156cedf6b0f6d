//! The patterns that keep paths out of a copy.

use std::collections::HashSet;

use adit_core::{Error, Result};
use globset::{Candidate, GlobBuilder, GlobSet, GlobSetBuilder};

use super::{Entry, name};

/// Patterns as rsync reads them, for paths below a source directory.
///
/// A pattern matches at any depth unless it starts with `/`, and only directories if it ends with one.
/// It may start with the source's own name, which rsync requires of an anchored one.
#[derive(Clone, Debug, Default)]
pub struct Exclude {
    globs: GlobSet,
    /// The same, in any case.
    caseless_globs: GlobSet,
    /// For each glob, whether it matches only directories, and whether only from the top.
    limits: Vec<(bool, bool)>,
    prunes: Vec<Prune>,
    /// The name of the source that paths are below, if it has one.
    source: Vec<u8>,
}

/// A pattern that `find` reads as adit does, so that a listing need not enter what it matches.
#[derive(Clone, Debug)]
pub(crate) enum Prune {
    Name(String),
    Path(String),
}

impl Exclude {
    /// Reads the patterns.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut exclude = Self::default();
        let mut sets = [false, true].map(|is_caseless| (is_caseless, GlobSetBuilder::new()));
        for pattern in patterns {
            let pattern = pattern.as_ref();
            let refuse = |why: &dyn std::fmt::Display| {
                Error::usage(format!("the pattern {pattern:?} is not valid: {why}"))
            };
            let from_top = pattern.strip_prefix("./").or(pattern.strip_prefix('/'));
            let body = from_top.unwrap_or(pattern).trim_end_matches('/');
            if body.is_empty() {
                return Err(refuse(&"it names nothing"));
            }
            let start = if from_top.is_some() { "" } else { "**/" };
            for (is_caseless, set) in &mut sets {
                let glob = GlobBuilder::new(&format!("{start}{}", with_plain_braces(body)))
                    .literal_separator(true)
                    .backslash_escape(true)
                    .case_insensitive(*is_caseless)
                    .build();
                set.add(glob.map_err(|error| refuse(error.kind()))?);
            }
            let limits = (pattern.ends_with('/'), from_top.is_some());
            exclude.limits.push(limits);
            exclude.prunes.extend(prune(body, from_top.is_some()));
        }
        let [exact, caseless] = sets.map(|(_, set)| {
            let built = set.build();
            built.map_err(|error| Error::usage(format!("the patterns are not valid: {error}")))
        });
        exclude.globs = exact?;
        exclude.caseless_globs = caseless?;
        Ok(exclude)
    }

    /// Returns the same patterns, for a disk on which `/Uploads` also names `uploads`.
    pub(super) fn ignoring_case(&self) -> Self {
        Self {
            globs: self.caseless_globs.clone(),
            ..self.clone()
        }
    }

    /// Returns the same patterns, for paths below the source of this name.
    pub(super) fn below(&self, source: &[u8]) -> Self {
        Self {
            source: source.to_vec(),
            ..self.clone()
        }
    }

    /// Returns whether a pattern matches this path below a source. Its directories are not tried.
    pub(super) fn matches(&self, path: &[u8], is_directory: bool) -> bool {
        let is_hit = |path: &[u8]| self.hits(path, is_directory).next().is_some();
        !path.is_empty()
            && (is_hit(path) || !self.source.is_empty() && is_hit(&name::join(&self.source, path)))
    }

    /// Returns whether a pattern matches the name of a source itself.
    pub(super) fn matches_source(&self, name: &[u8], is_directory: bool) -> bool {
        !name.is_empty() && self.hits(name, is_directory).any(|from_top| !from_top)
    }

    /// Returns whether this path below a source, or a directory above it, is matched.
    pub fn covers(&self, path: &[u8], is_directory: bool) -> bool {
        self.matches(path, is_directory)
            || name::ancestors(path).any(|folder| self.matches(folder, true))
    }

    /// Takes out of a source's listing what is excluded, and adit's own partial files.
    pub(super) fn filter(&self, listing: &mut Vec<Entry>) {
        let mut dropped = HashSet::new();
        listing.retain(|entry| {
            let is_dropped = dropped.contains(name::parent(&entry.path))
                || name::is_partial(&entry.path)
                || self.matches(&entry.path, entry.is_directory());
            if is_dropped && entry.is_directory() {
                dropped.insert(entry.path.clone());
            }
            !is_dropped
        });
    }

    pub(super) fn prunes(&self) -> &[Prune] {
        &self.prunes
    }

    /// Returns, for each pattern that matches, whether it does so only from the top.
    fn hits(&self, path: &[u8], is_directory: bool) -> impl Iterator<Item = bool> {
        self.globs
            .matches_candidate(&Candidate::from_bytes(path))
            .into_iter()
            .map(|index| self.limits[index])
            .filter(move |(only_directories, _)| is_directory || !only_directories)
            .map(|(_, from_top)| from_top)
    }
}

/// Escapes braces, which globset would take for alternatives and rsync does not.
fn with_plain_braces(pattern: &str) -> String {
    let mut escaped = String::new();
    let mut is_escaped = false;
    for character in pattern.chars() {
        if matches!(character, '{' | '}') && !is_escaped {
            escaped.push('\\');
        }
        is_escaped = character == '\\' && !is_escaped;
        escaped.push(character);
    }
    escaped
}

fn prune(body: &str, is_from_top: bool) -> Option<Prune> {
    if body.contains(['[', '{', '\\', '?']) {
        return None;
    }
    match (is_from_top, body.contains('/')) {
        (false, false) => Some(Prune::Name(body.to_owned())),
        // In a path, find's star also matches a slash.
        _ if body.contains('*') => None,
        (false, true) => Some(Prune::Path(format!("*/{body}"))),
        (true, _) => Some(Prune::Path(format!("./{body}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_may_start_with_the_sources_name_and_has_no_alternatives() {
        for (pattern, path, is_covered) in [
            ("src/up", "up/photo", true),
            ("/src/up", "up/photo", true),
            ("/up", "up/photo", true),
            ("/src/up", "deep/up", false),
            ("other/up", "up", false),
            ("{a,b}", "a", false),
            ("{a,b}", "{a,b}", true),
            (r"\{a", "{a", true),
        ] {
            let exclude = Exclude::new([pattern]).unwrap().below(b"src");
            assert_eq!(
                exclude.covers(path.as_bytes(), false),
                is_covered,
                "{pattern} {path}"
            );
        }
    }

    #[test]
    fn case_counts_unless_it_is_to_be_ignored() {
        let exclude = Exclude::new(["/Uploads/", "*.log"]).unwrap();
        for path in [&b"uploads/photo"[..], b"a/keep.LOG"] {
            assert!(!exclude.covers(path, false));
            assert!(exclude.ignoring_case().covers(path, false));
        }
    }
}
