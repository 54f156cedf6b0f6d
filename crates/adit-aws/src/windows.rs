//! How the aws CLI reads command lines and paths on Windows. They are plain functions, so that every system tests them.

/// Splits a command line as Windows programs do, or returns `None` if a quote is left open. A
/// backslash is itself, except before a double quote.
pub(crate) fn split_words(line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut is_quoted = false;
    let mut backslashes = 0;
    for character in line.chars() {
        match character {
            ' ' | '\t' if !is_quoted => words.extend(word.take()),
            '"' => {
                let word = word.get_or_insert_default();
                word.truncate(word.len() - usize::div_ceil(backslashes, 2));
                if backslashes % 2 == 1 {
                    word.push('"');
                } else {
                    is_quoted = !is_quoted;
                }
            }
            _ => word.get_or_insert_default().push(character),
        }
        backslashes = if character == '\\' {
            backslashes + 1
        } else {
            0
        };
    }
    words.extend(word);
    (!is_quoted).then_some(words)
}

/// Replaces each `%NAME%` by that variable, if it is set.
pub(crate) fn expand_variables(text: &str, look_up: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('%')
        && let Some((name, after)) = after.split_once('%')
    {
        expanded += before;
        expanded += &look_up(name).unwrap_or_else(|| format!("%{name}%"));
        rest = after;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_backslashes() {
        for (line, words) in [
            (
                r"C:\bin\helper.exe  --for 'a b'",
                &[r"C:\bin\helper.exe", "--for", "'a", "b'"][..],
            ),
            (
                r#""C:\Program Files\h.exe" "" x"y z""#,
                &[r"C:\Program Files\h.exe", "", "xy z"],
            ),
            (r#"h a\"b "c\\" d\\\"e"#, &["h", "a\"b", r"c\", r#"d\"e"#]),
        ] {
            assert_eq!(split_words(line).unwrap(), words);
        }
        assert_eq!(split_words("h \"open"), None);
    }

    #[test]
    fn only_variables_that_are_set_are_expanded() {
        let look_up = |name: &str| (name == "A").then(|| "%A%".to_owned());
        assert_eq!(expand_variables(r"%A%\%B%\5%", look_up), r"%A%\%B%\5%");
        let look_up = |name: &str| (name == "A").then(|| "C:".to_owned());
        assert_eq!(expand_variables(r"%A%\config", look_up), r"C:\config");
    }
}
