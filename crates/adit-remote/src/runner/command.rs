//! What to run, as text for the instance's shell. Users' bytes only ever appear in it quoted.

use std::time::Duration;

use adit_core::{Error, ExposeSecret, Masker, Result, SecretString, secret, text};

use super::{quote, without_comments};

const LONGEST_SUMMARY: usize = 200;
/// Past what Linux allows for arguments and environment together.
const LARGEST: usize = 16 << 20;

#[derive(Clone)]
pub struct Command {
    /// Runs before the exports, since one of them may be PATH.
    prelude: Vec<u8>,
    exports: Vec<u8>,
    body: Vec<u8>,
    summary: String,
    masker: Masker,
    pub(super) timeout: Option<Duration>,
    /// Runs even after an interruption.
    pub(super) is_clean_up: bool,
}

impl Command {
    /// A program and its arguments, which arrive as they are.
    pub fn argv(words: &[impl AsRef<[u8]>]) -> Self {
        let mut quoted: Vec<Vec<u8>> = words.iter().map(quote).collect();
        // bash's exec would take the name for an option, and dash's knows no `--`.
        if words
            .first()
            .is_some_and(|name| name.as_ref().starts_with(b"-"))
        {
            quoted[0] = [
                b"\"$(command -v -- ",
                &quoted[0][..],
                b" || printf ./%s ",
                &quoted[0],
                b")\"",
            ]
            .concat();
        }
        let readable: Vec<_> = words
            .iter()
            .map(|word| String::from_utf8_lossy(word.as_ref()))
            .collect();
        Self::new(
            [b"exec ", &quoted.join(&b' ')[..]].concat(),
            readable.join(" "),
        )
    }

    /// A line for `sh`, as ssh sends one.
    pub fn shell(line: impl AsRef<[u8]>) -> Self {
        Self::new(
            [b"eval ", &quote(&line)[..]].concat(),
            String::from_utf8_lossy(line.as_ref()).into_owned(),
        )
    }

    /// A script, for the interpreter on its `#!` line or else `sh`. `script.sh` says where it is kept.
    pub fn script(script: &[u8]) -> Self {
        let decoded = text::decode(script, "the script").map(|text| text::unix_script(&text));
        let script = decoded.as_ref().map_or(script, String::as_bytes);
        let first_line = script
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default();
        let interpreter = match first_line.strip_prefix(b"#!").map(<[u8]>::trim_ascii) {
            None | Some(b"") => b"\"$1\"".to_vec(),
            // As the kernel reads it: a program, and all the rest as one argument.
            Some(line) => line
                .splitn(2, u8::is_ascii_whitespace)
                .map(|part| quote(part.trim_ascii()))
                .collect::<Vec<_>>()
                .join(&b' '),
        };
        let functions = without_comments(include_str!("script.sh"));
        let prelude = [
            functions.as_bytes(),
            b"\nkeep_script ",
            &quote(script),
            b"\nset -- \"$(command -v sh)\"\n",
        ];
        // This shell stays, to hold the file open. Its trap lets the script's own traps finish, and
        // its notices about signals are not the script's output.
        let body = [
            b"trap : TERM; exec 7>&2 2>/dev/null; (exec ",
            &interpreter[..],
            b" /proc/$$/fd/9 2>&7 7>&- 9<&-); exit",
        ];
        Self {
            prelude: prelude.concat(),
            ..Self::new(body.concat(), String::from_utf8_lossy(script).into_owned())
        }
    }

    fn new(body: Vec<u8>, summary: String) -> Self {
        Self {
            prelude: Vec::new(),
            exports: Vec::new(),
            body,
            summary,
            masker: Masker::default(),
            timeout: None,
            is_clean_up: false,
        }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        secret::check_variable_name(name)?;
        self.exports
            .extend([b"export ", name.as_bytes(), b"=", &quote(value), b"\n"].concat());
        Ok(self)
    }

    /// Also hides the value wherever adit shows or keeps the command or its output.
    pub fn secret_env(mut self, name: &str, value: &SecretString) -> Result<Self> {
        self.masker.add(value.expose_secret());
        self.env(name, value.expose_secret())
    }

    /// Counted from the command's start.
    pub fn timeout(mut self, timeout: Option<Duration>) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sends stderr to stdout at the source, which keeps their order.
    pub fn merge_output(mut self) -> Self {
        self.prelude.splice(..0, *b"exec 2>&1\n");
        self
    }

    /// What the session's output says was run, in place of the text itself.
    pub fn described_as(mut self, summary: impl Into<String>) -> Self {
        self.summary = summary.into();
        self
    }

    pub(crate) fn for_clean_up(mut self) -> Self {
        self.is_clean_up = true;
        self
    }

    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    /// In braces, so that a text that is cut short is a syntax error and none of it runs.
    pub(crate) fn text(&self) -> Result<Vec<u8>> {
        let text = [
            b"{ set --\n",
            &self.prelude[..],
            &self.exports,
            &self.body,
            b"\n}",
        ]
        .concat();
        if text.len() > LARGEST {
            return Err(
                Error::usage("the command and its environment are larger than 16 MiB")
                    .hint("Send large data as a file or on stdin."),
            );
        }
        if text.contains(&0) {
            return Err(Error::usage(
                "the command or its environment holds a NUL byte, which no shell can take",
            ));
        }
        Ok(text)
    }

    /// One masked line, for auditors.
    pub(super) fn summary(&self) -> String {
        let masked = self.masker.mask(self.summary.trim());
        let mut shown: String = masked.chars().take(LONGEST_SUMMARY).collect();
        shown.extend((shown.len() < masked.len()).then_some('…'));
        format!(
            "`{}`",
            text::printable(&shown)
                .replace('\n', "; ")
                .replace('\t', " ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_reads_alike_however_it_was_saved() {
        let clean = "#!/bin/sh -e\necho é\n";
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.as_bytes(), &utf16] {
            assert_eq!(
                Command::script(saved).text(),
                Command::script(clean.as_bytes()).text()
            );
        }
    }

    #[test]
    fn the_summary_is_one_masked_line() {
        let command = Command::script(b"login hunter22\n\x1b[2Jexit\n")
            .secret_env("P", &"hunter22".into())
            .unwrap();
        assert_eq!(command.summary(), "`login ***; \u{fffd}[2Jexit`");
    }

    #[test]
    fn what_no_shell_can_take_is_refused() {
        assert!(Command::shell("a\0b").text().is_err());
        assert!(Command::shell("true").env("A;B", "").is_err());
        assert!(Command::shell(vec![b'a'; LARGEST]).text().is_err());
    }
}
