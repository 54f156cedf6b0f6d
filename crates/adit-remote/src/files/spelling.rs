//! Names from an instance that this computer cannot keep apart, or cannot have at all.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::ErrorKind;

use adit_core::{Error, Result};
use unicode_normalization::UnicodeNormalization;

use super::{Entry, name, windows};

const HINT: &str =
    "Nothing was copied. Leave it out with --exclude, and copy it by itself under another name.";

/// Returns what is the same for all spellings that some file system takes for one name.
fn folded(path: &[u8]) -> Vec<u8> {
    str::from_utf8(path).map_or_else(
        |_| path.to_vec(),
        |text| {
            let text = text.nfd().collect::<String>();
            text.to_lowercase().to_uppercase().into_bytes()
        },
    )
}

/// Refuses a path below the destination that has a part which Windows does not allow.
pub(super) fn check_for_windows(relative: &[u8]) -> Result<()> {
    let mut parts = relative.split(|byte| *byte == b'/');
    match parts.find_map(windows::flaw_in) {
        None => Ok(()),
        Some(flaw) => {
            let summary = format!("cannot write {}: {flaw}", name::shown(relative));
            Err(Error::failed(summary).hint(HINT))
        }
    }
}

/// Refuses two paths that would be one file. `is_one_name` is asked only about names that might be.
pub(super) fn check_apart(
    paths: impl Iterator<Item = Vec<u8>>,
    is_one_name: impl Fn(&[u8], &[u8]) -> bool,
) -> Result<()> {
    let mut seen: HashMap<Vec<u8>, Vec<Vec<u8>>> = HashMap::new();
    for path in paths {
        let similar = seen.entry(folded(&path)).or_default();
        let is_twin = |other: &&Vec<u8>| {
            **other != path
                && name::parent(other) == name::parent(&path)
                && is_one_name(name::last(other), name::last(&path))
        };
        if let Some(twin) = similar.iter().find(is_twin) {
            return Err(Error::failed(format!(
                "cannot write {}: this file system takes it and {} for one name",
                name::shown(&path),
                name::shown(twin)
            ))
            .hint(HINT));
        }
        similar.push(path);
    }
    Ok(())
}

/// Returns whether two names lead to one file in or under a local directory. It tries them, since
/// that depends on the disk and not on the system.
pub(super) fn is_one_name_at(destination: &[u8], one: &[u8], other: &[u8]) -> bool {
    let mut folders = std::iter::once(destination).chain(name::ancestors(destination));
    let trial = folders
        .find(|folder| name::local(folder).is_dir())
        .and_then(|folder| tempfile::TempDir::with_prefix_in(".adit-", name::local(folder)).ok());
    let Some(trial) = trial else {
        return !cfg!(target_os = "linux");
    };
    let create = |it| File::create_new(trial.path().join(name::local(it)));
    create(one).is_ok()
        && create(other).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
}

/// Gives what a destination lists the source's spelling, where both lead to one file. Otherwise a
/// `README` that has just received the source's `Readme` would be deleted as a stray.
pub(super) fn respell(listing: &mut [Entry], source: &[Entry], exists: impl Fn(&[u8]) -> bool) {
    let listed: HashSet<&[u8]> = listing.iter().map(|entry| &entry.path[..]).collect();
    let aliases: HashMap<Vec<u8>, &Vec<u8>> = (source.iter().map(|entry| &entry.path))
        .filter(|path| !listed.contains(&path[..]) && exists(path))
        .map(|path| (folded(path), path))
        .collect();
    if aliases.is_empty() {
        return;
    }
    for entry in listing {
        if let Some(path) = aliases.get(&folded(&entry.path)) {
            entry.path.clone_from(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(paths: &[&str], is_one_name: bool) -> Result<()> {
        let paths = paths.iter().map(|path| path.as_bytes().to_vec());
        check_apart(paths, |_, _| is_one_name)
    }

    #[test]
    fn names_that_differ_in_case_or_composition_are_refused_where_they_are_one() {
        for pair in [
            ["d/Makefile", "d/makefile"],
            ["caf\u{e9}", "cafe\u{301}"],
            ["ς", "Σ"],
        ] {
            let error = check(&[pair[0], "other", pair[1]], true).unwrap_err();
            assert!(error.summary().contains(pair[0]) && error.summary().contains(pair[1]));
            assert_eq!(check(&pair, false), Ok(()));
        }
        assert_eq!(check(&["a/x", "b/X", "a/x", "a/y"], true), Ok(()));
    }

    #[test]
    fn the_trial_agrees_with_the_disk_and_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let missing = name::normal(&crate::os::files::to_bytes(&folder.path().join("not/yet")));
        let is_one = is_one_name_at(&missing, b"a", b"A");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        File::create(folder.path().join("a")).unwrap();
        assert_eq!(is_one, folder.path().join("A").exists());
    }

    #[test]
    fn a_listing_takes_the_sources_spelling_only_where_that_leads_to_it() {
        let entries = |paths: &[&str]| -> Vec<Entry> {
            let entry = |path: &&str| Entry {
                path: path.as_bytes().to_vec(),
                ..Entry::file(0, 0)
            };
            paths.iter().map(entry).collect()
        };
        let source = entries(&["Docs", "Docs/Readme", "new"]);
        let before = entries(&["docs", "docs/README", "docs/old", "NEW"]);
        let mut listing = before.clone();
        respell(&mut listing, &source, |_| false);
        assert_eq!(listing, before);
        respell(&mut listing, &source, |path| path != b"new");
        assert_eq!(
            listing,
            entries(&["Docs", "Docs/Readme", "docs/old", "NEW"])
        );
    }

    #[test]
    fn every_part_of_a_path_must_suit_windows() {
        assert_eq!(check_for_windows(b"site/a.txt"), Ok(()));
        let error = check_for_windows(br"site/..\x/a").unwrap_err();
        assert!(error.summary().contains("the character \\"), "{error}");
    }
}
