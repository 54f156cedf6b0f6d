//! How much of a shell a client's line needs, so that a plain one can be understood here.

/// What a line holds outside its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// One command, whose words are as they stand.
    Plain,
    /// One command, with patterns or variables.
    Expanding,
    /// Anything more: several commands, a redirection, a substitution.
    Compound,
}

/// Classifies a line for a POSIX shell.
pub(super) fn syntax(line: &[u8]) -> Syntax {
    let mut syntax = Syntax::Plain;
    let mut quote = None;
    let mut bytes = line.trim_ascii().iter();
    while let Some(&byte) = bytes.next() {
        match (quote, byte) {
            (Some(open), _) if byte == open => quote = None,
            (Some(b'\''), _) => {}
            (_, b'\\') => drop(bytes.next()),
            (_, b'`') | (None, b';' | b'|' | b'&' | b'<' | b'>' | b'(' | b')' | b'\n') => {
                return Syntax::Compound;
            }
            (_, b'$') | (None, b'*' | b'?' | b'[' | b'{' | b'~') => syntax = Syntax::Expanding,
            (None, b'\'' | b'"') => quote = Some(byte),
            _ => {}
        }
    }
    syntax
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stands_outside_quotes_counts() {
        for (line, expected) in [
            (r#"a 'b; $c' "d*|" e\;f"#, Syntax::Plain),
            ("a\n", Syntax::Plain),
            (r#"a "$b""#, Syntax::Expanding),
            ("a ~/b", Syntax::Expanding),
            ("a * >b", Syntax::Compound),
            (r"a '\';b", Syntax::Compound),
            ("a\nb", Syntax::Compound),
        ] {
            assert_eq!(syntax(line.as_bytes()), expected, "{line}");
        }
    }
}
