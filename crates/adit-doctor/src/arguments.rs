//! Another process's command line, in a form that is safe to print in a CI log.
//!
//! A secret can stand anywhere and look like anything. So only the words that are known to be
//! harmless are shown, which is enough to recognise the process.

use std::path::Path;

const HIDDEN: &str = "***";
const MAX_WORDS: usize = 30;
const MAX_WORD_LENGTH: usize = 100;
/// How many words after the program may be subcommands, as in `aws ssm start-session`.
const MAX_SUBCOMMANDS: usize = 2;
/// What follows an option with one of these in its name is hidden, even a short number.
const SECRET_OPTIONS: [&str; 8] = [
    "pass", "pw", "secret", "token", "key", "auth", "pin", "code",
];

/// Returns the program, its subcommands, options, ports and files, with `***` for all the rest.
/// `folder` is the process's working directory.
pub(crate) fn masked(command_line: &str, folder: &Path) -> String {
    let mut words = command_line.trim_end_matches('\0').split('\0');
    // A process may have put all of its arguments into its first word.
    let title = words.next().unwrap_or_default();
    let program = title.split(' ').next().unwrap_or_default();
    let mut shown = vec![program.chars().take(MAX_WORD_LENGTH).collect::<String>()];
    if program != title {
        shown.push(HIDDEN.to_owned());
    }
    let mut previous = "";
    let mut may_be_subcommand = true;
    for (place, word) in words.take(MAX_WORDS).enumerate() {
        may_be_subcommand &= place < MAX_SUBCOMMANDS && is_name(word) && !word.starts_with('-');
        let is_value_safe = !announces_secret(previous)
            && (may_be_subcommand || is_address(word) || folder.join(word).is_file());
        let text = match word.split_once('=') {
            _ if word.len() > MAX_WORD_LENGTH => HIDDEN.to_owned(),
            _ if is_value_safe || is_option(word) => word.to_owned(),
            Some((option, _)) if is_option(option) => format!("{option}={HIDDEN}"),
            _ => HIDDEN.to_owned(),
        };
        if text != HIDDEN || shown.last() != Some(&text) {
            shown.push(text);
        }
        previous = word;
    }
    shown.join(" ")
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
}

/// Returns whether this is `--name` or a few letters after one dash. More could be a value, as in
/// mysql's `-pPASSWORD`.
fn is_option(word: &str) -> bool {
    match (word.strip_prefix("--"), word.strip_prefix('-')) {
        (Some(name), _) => name.is_empty() || is_name(name),
        (None, Some(letters)) => {
            let max_length = if letters.starts_with('p') { 1 } else { 4 };
            letters.len() <= max_length && letters.chars().all(|c| c.is_ascii_alphabetic())
        }
        (None, None) => false,
    }
}

fn announces_secret(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let is_named = SECRET_OPTIONS.iter().any(|part| word.contains(part));
    is_named && !word.contains('=') || ["-p", "-a", "-w", "-u"].contains(&word.as_str())
}

/// Returns whether this is a port, a forward such as `5432:db:5432`, or an instance's id.
fn is_address(word: &str) -> bool {
    let is_port = |part: &str| part.parse::<u16>().is_ok();
    let is_host = |part: &str| {
        part.chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    match word.split(':').collect::<Vec<_>>()[..] {
        [one] => {
            let digits = one.strip_prefix("i-");
            is_port(one)
                || digits.is_some_and(|digits| digits.chars().all(|c| c.is_ascii_hexdigit()))
        }
        [local, remote] => is_port(local) && is_port(remote),
        [local, host, remote] => is_port(local) && is_host(host) && is_port(remote),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_words_are_shown() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        for (words, expected) in [
            ("sleep|601", "sleep 601"),
            (
                "ssh|-fNL|5432:db.test:5432|me@hop",
                "ssh -fNL 5432:db.test:5432 ***",
            ),
            (
                "aws|ssm|start-session|--target|i-0123456789abcdef0",
                "aws ssm start-session --target i-0123456789abcdef0",
            ),
            (
                r#"session-manager-plugin|{"TokenValue": "AAE"}|us-east-1|StartSession"#,
                "session-manager-plugin ***",
            ),
            (
                "mysql|-psecret|--password=secret|-u|me",
                "mysql *** --password=*** -u ***",
            ),
            ("sshpass|-p|1234|ssh", "sshpass -p ***"),
            ("psql|postgres://me:secret@db/app", "psql ***"),
            ("sh|-c|TOKEN=secret run", "sh -c ***"),
            ("tool|password|secret", "tool password ***"),
            ("terraform|plan|-var|pin=1234", "terraform plan -var ***"),
            ("python3|Cargo.toml|s3cret", "python3 Cargo.toml ***"),
            ("server --token secret", "server ***"),
            ("", ""),
        ] {
            assert_eq!(masked(&(words.replace('|', "\0") + "\0"), folder), expected);
        }
    }
}
