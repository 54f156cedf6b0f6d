//! Windows's rules for paths, names and modes. They are plain functions, so that every system tests them.

#![cfg_attr(
    not(any(windows, test)),
    expect(dead_code, reason = "only Windows converts paths")
)]

use super::Kind;

const DRIVE_ROOTS: &str =
    "A:/B:/C:/D:/E:/F:/G:/H:/I:/J:/K:/L:/M:/N:/O:/P:/Q:/R:/S:/T:/U:/V:/W:/X:/Y:/Z:/";

/// Returns a path with `/` between its parts. A drive or a `\\server\share` is its first part.
pub(crate) fn with_slashes(path: &[u8]) -> Vec<u8> {
    let is_separator = |byte: &u8| b"/\\".contains(byte);
    let path = match path.strip_prefix(br"\\?\") {
        Some([b'U', b'N', b'C', rest @ ..]) => [br"\", rest].concat(),
        Some(rest @ [_, b':', ..]) => rest.to_vec(),
        _ => path.to_vec(),
    };
    let parts: Vec<&[u8]> = path.split(is_separator).collect();
    let (first, rest) = match &parts[..] {
        [b"", b"", server, share, rest @ ..] if !server.is_empty() && !share.is_empty() => {
            ([br"\\", *server, br"\", *share].concat(), rest)
        }
        [drive @ [_, b':'], rest @ ..] => (drive.to_vec(), rest),
        _ => return parts.join(&b'/'),
    };
    // A root has no name to be copied under, so it stands for its content.
    let rest = rest.join(&b'/');
    let rest: &[u8] = if rest.is_empty() { b"." } else { &rest };
    [&first[..], rest].join(&b'/')
}

/// Returns what the system's calls take for a path of [`with_slashes`], or for a directory above it.
pub(crate) fn for_calls(path: &[u8]) -> &str {
    match path {
        // By itself, `C:` would mean that drive's working directory.
        [letter, b':'] if letter.is_ascii_alphabetic() => {
            let start = 3 * usize::from(letter.to_ascii_uppercase() - b'A');
            &DRIVE_ROOTS[start..start + 3]
        }
        // No file has such a name, and every call refuses a NUL.
        _ => str::from_utf8(path).unwrap_or("\0"),
    }
}

/// Returns why no file can have this name. Some such names would lead to another folder or to a device.
pub(crate) fn flaw_in(name: &[u8]) -> Option<String> {
    let Ok(name) = str::from_utf8(name) else {
        return Some("its name is not UTF-8".to_owned());
    };
    if let Some(bad) = name
        .chars()
        .find(|c| *c < ' ' || r#"\/:*?"<>|"#.contains(*c))
    {
        let bad = if bad < ' ' {
            "a control character".to_owned()
        } else {
            format!("the character {bad}")
        };
        return Some(format!("Windows does not allow {bad} in a name"));
    }
    if name.ends_with(['.', ' ']) {
        return Some("Windows drops a dot or a space at the end of a name".to_owned());
    }
    let stem = name.split('.').next().unwrap_or_default();
    let stem = stem.trim_end().to_ascii_uppercase();
    let number = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_device = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
        || number.is_some_and(|it| it.chars().count() == 1 && "123456789¹²³".contains(it));
    is_device.then(|| format!("Windows takes {stem} for a device"))
}

/// Returns the mode for something that starts with `head`. Scripts and Linux programs are executable,
/// so that a tree from Windows arrives as it does from a teammate's Mac.
pub(crate) fn mode(kind: &Kind, head: &[u8]) -> u32 {
    match kind {
        Kind::File if !head.starts_with(b"#!") && !head.starts_with(b"\x7fELF") => 0o644,
        _ => 0o755,
    }
}

#[cfg(test)]
mod tests {
    use super::super::name;
    use super::*;

    #[test]
    fn a_path_keeps_its_drive_or_share_up_to_the_root() {
        for (given, held, source_name, folder) in [
            (r"site\a.txt", "site/a.txt", "a.txt", "site"),
            (r"..\a", "../a", "a", ".."),
            (r"\top\a", "/top/a", "a", "/top"),
            (r"c:\a", "c:/a", "a", "C:/"),
            (r"C:\a/b\", "C:/a/b", "b", "C:/a"),
            (r"C:\", "C:/", "", "."),
            (r"\\?\D:\a\b", "D:/a/b", "b", "D:/a"),
            (r"\\host\share\a", r"\\host\share/a", "a", r"\\host\share"),
            ("//host/share/a", r"\\host\share/a", "a", r"\\host\share"),
            (r"\\?\UNC\host\share", r"\\host\share", "", "."),
        ] {
            let path = with_slashes(given.as_bytes());
            assert_eq!(name::of_source(&path), source_name.as_bytes(), "{given}");
            let path = name::normal(&path);
            assert_eq!(for_calls(name::short(&path)), held);
            assert_eq!(for_calls(name::short(name::parent(&path))), folder);
        }
    }

    #[test]
    fn names_that_would_lead_elsewhere_are_flawed() {
        for name in [
            r"..\x",
            r"C:\x",
            "C:",
            "a:stream",
            "a.",
            "a ",
            ".. ",
            "...",
            "nul",
            "Con.txt",
            "aux .tar.gz",
            "com1",
            "LPT².log",
            "conout$",
            "a?",
            "a*",
            "a\"",
            "a|b",
            "<a>",
            "a\n",
        ] {
            assert!(flaw_in(name.as_bytes()).is_some(), "{name}");
        }
        assert!(flaw_in(b"\xff").is_some());
        for name in [
            "a.txt", ".env", "console", "com", "com10", "null", " é ü", "a..b",
        ] {
            assert_eq!(flaw_in(name.as_bytes()), None);
        }
    }

    #[test]
    fn scripts_and_programs_are_executable() {
        assert_eq!(mode(&Kind::File, b"#!/b"), 0o755);
        assert_eq!(mode(&Kind::File, b"\x7fELF"), 0o755);
        assert_eq!(mode(&Kind::File, b"# Ti"), 0o644);
        assert_eq!(mode(&Kind::Directory, b""), 0o755);
    }
}
