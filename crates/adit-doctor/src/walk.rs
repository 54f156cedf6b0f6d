//! Finding files in a tree.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// How many entries of one tree are looked at, so that a run on `/` ends.
const MAX_ENTRIES: usize = 200_000;

/// Returns the wanted files in `top` and up to `depth` folders below it, sorted.
///
/// Links are followed, since a package is often one. A link that leads nowhere counts as a file, so
/// that it gets reported. The reason why a folder could not be listed goes into `unread`.
pub(crate) fn files_under(
    top: &Path,
    depth: usize,
    is_wanted: impl Fn(&Path) -> bool,
    unread: &mut Vec<String>,
) -> Vec<PathBuf> {
    let entries = WalkDir::new(top)
        .follow_links(true)
        .min_depth(1)
        .max_depth(depth + 1)
        .into_iter()
        .filter_entry(|entry| !is_skipped(entry));
    let mut found = Vec::new();
    for (count, entry) in entries.enumerate() {
        if count == MAX_ENTRIES {
            unread.push(format!(
                "{} has more than the limit of {MAX_ENTRIES} entries: name a module or a cache in it.",
                top.display()
            ));
            break;
        }
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            Err(error) => {
                // A link back to a folder that is being walked has no I/O error, and holds nothing new.
                let Some(cause) = error.io_error() else {
                    continue;
                };
                let path = error.path().unwrap_or(top);
                let is_broken_link = error.depth() > 0 && path.is_symlink() && !path.exists();
                if !is_broken_link {
                    if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                        let folder = path.display();
                        unread.push(format!("failed to read directory `{folder}`: {cause}"));
                    }
                    continue;
                }
                path.to_owned()
            }
        };
        if is_wanted(&path) {
            found.push(path);
        }
    }
    found.sort();
    found
}

/// Returns whether this is one of the folders that are large and never hold a provider.
fn is_skipped(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    entry.file_type().is_dir() && (name == ".git" || name == "node_modules")
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_once_and_a_broken_one_is_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().join("top");
        for file in [
            "top/a/near",
            "top/a/b/c/far",
            "top/.git/skipped",
            "outside/linked",
        ] {
            let file = folder.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        for (link, target) in [
            ("package", "../outside"),
            ("broken", "nowhere"),
            ("itself", "itself"),
            ("up", "."),
        ] {
            symlink(target, top.join(link)).unwrap();
        }
        let mut unread = Vec::new();
        assert_eq!(
            files_under(&top, 2, |_| true, &mut unread),
            ["a/near", "broken", "itself", "package/linked"].map(|name| top.join(name))
        );
        for no_folder in ["absent", "broken", "a/near", "a/near/below"] {
            assert!(files_under(&top.join(no_folder), 2, |_| true, &mut unread).is_empty());
        }
        assert_eq!(unread, [""; 0]);
    }
}
