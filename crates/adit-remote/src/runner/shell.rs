//! Text for a POSIX shell.

/// One word for any POSIX shell.
pub fn quote(word: impl AsRef<[u8]>) -> Vec<u8> {
    let parts: Vec<&[u8]> = word.as_ref().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

/// One of adit's own scripts, as it is sent.
pub(crate) fn without_comments(script: &str) -> String {
    let lines = script
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.collect::<Vec<_>>().join("\n")
}
