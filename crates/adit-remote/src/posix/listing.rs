//! What `list` in `files.sh` prints. None of it is trusted.

use std::collections::{HashMap, HashSet};

use crate::files::{Entry, Kind};

/// Returns the entries, or `None` if the listing is damaged or names a path outside its directory.
pub(crate) fn parse(listing: &[u8]) -> Option<Vec<Entry>> {
    let mut fields = listing.split(|&byte| byte == 0);
    let mut rows = Vec::new();
    while let Some(stats) = fields.next().filter(|stats| !stats.is_empty()) {
        for line in str::from_utf8(stats).ok()?.lines() {
            let (mode, size) = line.split_once(' ')?;
            rows.push((
                u32::from_str_radix(mode, 16).ok()?,
                size.parse().ok()?,
                fields.next()?,
            ));
        }
        fields.next().filter(|end| end.is_empty())?;
    }
    let targets: HashMap<_, _> = std::iter::from_fn(|| fields.next().zip(fields.next())).collect();

    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    let mut directories = HashSet::new();
    for (mode, size, name) in rows {
        let is_inside = match memchr::memrchr(b'/', name) {
            None => name == b".",
            Some(slash) => {
                directories.contains(&name[..slash])
                    && !matches!(&name[slash + 1..], b"" | b"." | b"..")
            }
        };
        if !is_inside || !seen.insert(name) {
            return None;
        }
        let kind = match mode >> 12 {
            0o10 => Kind::File,
            0o04 => Kind::Directory,
            0o12 if name != b"." => Kind::Link(targets.get(name)?.to_vec()),
            _ => Kind::Other,
        };
        if kind == Kind::Directory {
            directories.insert(name);
        }
        entries.push(Entry {
            path: name.get(2..).unwrap_or_default().to_vec(),
            mode: mode & kind.kept_bits(),
            kind,
            size,
        });
    }
    (!entries.is_empty()).then_some(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(rows: &[(&str, &str)]) -> Vec<u8> {
        let stats: Vec<String> = rows.iter().map(|(mode, _)| format!("{mode} 3\n")).collect();
        let names: Vec<&str> = rows.iter().map(|(_, name)| *name).collect();
        format!(
            "41ed 0\n{}\0.\0{}\0\0\0./link\0/etc\0",
            stats.concat(),
            names.join("\0")
        )
        .into_bytes()
    }

    #[test]
    fn reads_odd_names_and_drops_set_id_bits() {
        let entries = parse(&listing(&[
            ("41c0", "./a\nb"),
            ("8ded", "./a\nb/-c"),
            ("a1ff", "./link"),
        ]))
        .unwrap();
        let read: Vec<_> = entries
            .iter()
            .map(|entry| (&entry.path[..], entry.mode))
            .collect();
        assert_eq!(
            read,
            [
                (&b""[..], 0o755),
                (b"a\nb", 0o700),
                (b"a\nb/-c", 0o755),
                (b"link", 0o777)
            ]
        );
        assert_eq!(entries[3].kind, Kind::Link(b"/etc".to_vec()));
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
            assert_eq!(parse(&listing(rows)), None, "{rows:?}");
        }
    }
}
