//! The records that `copy.sh` prints about paths. None of it is trusted.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead};

use crate::files::{Entry, Folder, Kind, Survey, User};

const RECORD_END: &[u8] = b"//\n";

/// Reads all records. It fails if they are damaged, or if a listing names a path outside its directory.
pub(crate) fn parse(mut printed: impl BufRead) -> io::Result<Survey> {
    let mut survey = Survey::default();
    // Where each link stands in the last listing.
    let mut links = HashMap::new();
    let mut record = Vec::new();
    while printed.read_until(b'\n', &mut record)? > 0 {
        let Some(body) = record.strip_suffix(RECORD_END) else {
            continue;
        };
        let mut target = Vec::new();
        if body.starts_with(b"l ") {
            printed.read_until(0, &mut target)?;
        }
        add(&mut survey, &mut links, body, target).ok_or_else(invalid)?;
        record.clear();
    }
    if !record.is_empty() {
        return Err(invalid());
    }
    for listing in &mut survey.listings {
        confine(listing).ok_or_else(invalid)?;
    }
    Ok(survey)
}

fn invalid() -> io::Error {
    io::Error::other("it is damaged, or names a path outside its directory")
}

fn add(
    survey: &mut Survey,
    links: &mut HashMap<Vec<u8>, usize>,
    record: &[u8],
    mut target: Vec<u8>,
) -> Option<()> {
    let rest = record.get(2..).unwrap_or_default();
    let listing = survey.listings.last_mut();
    match record.first()? {
        b'u' => survey.user = user(str::from_utf8(rest).ok()?)?,
        b'r' => survey.resolved.push(rest.to_vec()),
        b'c' => drop(survey.folders.insert(rest.to_vec(), Folder::Closed)),
        b'x' => drop(survey.folders.insert(rest.to_vec(), Folder::Sealed)),
        b'm' => drop(survey.folders.insert(rest.to_vec(), Folder::Missing)),
        b'd' => {
            links.clear();
            survey.listings.push(Vec::new());
        }
        b's' => match (entry(rest)?, listing) {
            (entry, None) => survey.add(entry),
            (entry, Some(listing)) => {
                if matches!(entry.kind, Kind::Link(_)) {
                    links.insert(entry.path.clone(), listing.len());
                }
                listing.push(entry);
            }
        },
        b'l' => {
            target.pop_if(|end| *end == 0)?;
            let link = match listing {
                Some(listing) => links.get(rest).map(|place| &mut listing[*place]),
                None => survey.found.get_mut(rest),
            };
            if let Some(link) = link {
                link.kind = Kind::Link(target);
            }
        }
        _ => return None,
    }
    Some(())
}

fn user(text: &str) -> Option<User> {
    let mut words = text.split(' ');
    Some(User {
        umask: u32::from_str_radix(words.next()?, 8).ok()?,
        id: words.next()?.parse().ok()?,
        groups: words.filter_map(|word| word.parse().ok()).collect(),
    })
}

fn entry(record: &[u8]) -> Option<Entry> {
    let mut fields = record.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let mode = u32::from_str_radix(word()?, 16).ok()?;
    Some(Entry {
        kind: match mode >> 12 {
            0o10 => Kind::File,
            0o04 => Kind::Directory,
            0o12 => Kind::Link(Vec::new()),
            _ => Kind::Other,
        },
        mode: mode & 0o7777,
        size: word()?.parse().ok()?,
        owner: word()?.parse().ok()?,
        group: word()?.parse().ok()?,
        modified: word()?.parse().ok()?,
        path: fields.next()?.to_vec(),
    })
}

/// Checks that every path is new, and lies in a directory that came before. Then takes off each `./`.
fn confine(listing: &mut [Entry]) -> Option<()> {
    let mut seen = HashSet::new();
    let mut directories = HashSet::new();
    for Entry { path, kind, .. } in &*listing {
        let is_inside = match memchr::memrchr(b'/', path) {
            None => path == b"." && !matches!(kind, Kind::Link(_)),
            Some(slash) => {
                directories.contains(&path[..slash])
                    && !matches!(&path[slash + 1..], b"" | b"." | b"..")
            }
        };
        if !is_inside || path.contains(&0) || !seen.insert(path) {
            return None;
        }
        if *kind == Kind::Directory {
            directories.insert(&path[..]);
        }
    }
    for entry in listing {
        entry.path.drain(..entry.path.len().min(2));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(rows: &[(&str, &str)]) -> Option<Vec<Entry>> {
        let records: Vec<String> = rows
            .iter()
            .map(|(mode, name)| format!("s {mode} 3 0 0 -1 {name}//\n"))
            .collect();
        let printed = format!(
            "d//\ns 41ed 0 0 0 0 .//\n{}l ./link//\n/etc//\n\0",
            records.concat()
        );
        parse(printed.as_bytes()).ok()?.listings.pop()
    }

    #[test]
    fn reads_odd_names() {
        let rows = [
            ("41c0", "./a\nb"),
            ("81ed", "./a\nb/\n c"),
            ("a1ff", "./link"),
        ];
        let entries = listing(&rows).unwrap();
        let read: Vec<_> = entries
            .iter()
            .map(|entry| (&entry.path[..], entry.mode))
            .collect();
        assert_eq!(
            read,
            [
                (&b""[..], 0o755),
                (b"a\nb", 0o700),
                (b"a\nb/\n c", 0o755),
                (b"link", 0o777)
            ]
        );
        assert_eq!(entries[3].kind, Kind::Link(b"/etc//\n".to_vec()));
    }

    #[test]
    fn no_path_leads_outside() {
        let (file, folder, link) = ("81a4", "41ed", "a1ff");
        for rows in [
            &[(file, "/etc/passwd")][..],
            &[(file, "../x")],
            &[(file, "./../x")],
            &[(folder, "./..")],
            &[(file, "x")],
            &[(file, ".//x")],
            &[(link, "./link"), (file, "./link/passwd")],
            &[
                (link, "./link"),
                (folder, "./link"),
                (file, "./link/passwd"),
            ],
            &[(file, "./unlisted/x")],
        ] {
            assert_eq!(listing(rows), None, "{rows:?}");
        }
    }
}
