//! The syntax of the shared files, in its two dialects.
//!
//! The aws CLI reads them with Python's `configparser`, and hashicorp/aws with the Go SDK's own
//! parser. The two disagree on indentation, quotes, comments and lines that make no sense, and each
//! of those can decide whose keys are used.

use std::collections::{BTreeMap, HashMap};

use crate::Dialect;

/// The settings under one header. A header that is repeated adds to its first section.
#[derive(Debug, Default)]
pub(super) struct Section {
    /// What stands between the brackets.
    pub header: String,
    pub line: usize,
    /// By their names in lower case.
    pub entries: BTreeMap<String, Entry>,
    /// What makes this section unsafe to use. It is no obstacle to using the others.
    pub fault: Option<Fault>,
}

/// One setting.
#[derive(Debug)]
pub(super) struct Entry {
    /// The value without a comment. Each line that continues it follows after a newline.
    pub value: String,
    /// The value with what looks like a comment. The aws CLI knows no comment after a value, which
    /// matters in the few settings that may hold a space.
    pub whole: String,
    pub line: usize,
}

/// A line that is wrong. It is never quoted, since it may hold a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub line: usize,
    pub why: String,
}

/// Returns a file's sections in their order, or the line for which the whole file is refused.
pub(super) fn parse(text: &str, dialect: Dialect) -> Result<Vec<Section>, Fault> {
    let mut parser = Parser::default();
    for (index, line) in text.lines().enumerate() {
        parser.line = index + 1;
        if line.trim().is_empty() || line.trim_start().starts_with(['#', ';']) {
            continue;
        }
        match dialect {
            Dialect::Cli => parser.read_like_python(line)?,
            Dialect::Terraform => parser.read_like_go(line),
        }
    }
    Ok(parser.sections)
}

#[derive(Default)]
struct Parser {
    sections: Vec<Section>,
    by_header: HashMap<String, usize>,
    line: usize,
    section: Option<usize>,
    /// The name of the section's last setting, which further lines may continue.
    name: Option<String>,
    /// The indentation of that setting.
    indentation: usize,
}

impl Parser {
    fn read_like_python(&mut self, line: &str) -> Result<(), Fault> {
        let text = line.trim();
        let indentation = line.chars().take_while(|c| c.is_whitespace()).count();
        if indentation > self.indentation
            && let Some(entry) = self.last_entry()
        {
            entry.continue_with(text);
            return Ok(());
        }
        self.indentation = indentation;
        // The header ends at the line's last bracket, and whatever follows is ignored.
        let header = text
            .strip_prefix('[')
            .and_then(|rest| rest.rsplit_once(']'));
        if let Some((header, _)) = header.filter(|(header, _)| !header.is_empty()) {
            self.open(header);
            return Ok(());
        }
        let Some((name, whole)) = split_setting(text).filter(|(name, _)| !name.is_empty()) else {
            return Err(self.fault("it is neither a [header] nor a name = value"));
        };
        if self.section.is_none() {
            return Err(self.fault("it comes before the first [header]"));
        }
        let value = without_comment(whole);
        let earlier = self.set(&name, value, whole);
        if let Some(earlier) = earlier.filter(|earlier| earlier.value != value) {
            let why = format!("it sets a value that line {} has set already", earlier.line);
            self.spoil_section(&why);
        }
        Ok(())
    }

    fn read_like_go(&mut self, line: &str) {
        let text = line.trim();
        let before_comment = text.split(['#', ';']).next().unwrap_or_default().trim_end();
        let header = before_comment.strip_prefix('[');
        if let Some(header) = header.and_then(|rest| rest.strip_suffix(']')) {
            match header.trim().split_once([' ', '\t']) {
                Some((kind, name)) => self.open(&format!("{kind} {}", name.trim_start())),
                None => self.open(header.trim()),
            }
            return;
        }
        // Go passes over such a line, so the keys of the next profile would replace this one's.
        if header.is_some() {
            return self.spoil_section("it starts like a [header], and does not end like one");
        }
        let setting = split_setting(without_comment(text));
        if line.starts_with([' ', '\t'])
            && let Some(entry) = self.last_entry()
        {
            let is_parent = entry.value.is_empty() || entry.value.starts_with('\n');
            if is_parent == setting.is_some() {
                return entry.continue_with(text);
            }
        }
        if let Some((name, value)) = setting {
            let value = without_quotes(value);
            self.set(&name, value, value);
        }
    }

    fn open(&mut self, header: &str) {
        let place = self.by_header.entry(header.to_owned()).or_insert_with(|| {
            self.sections.push(Section {
                header: header.to_owned(),
                line: self.line,
                ..Section::default()
            });
            self.sections.len() - 1
        });
        self.section = Some(*place);
        self.name = None;
    }

    /// Adds a setting to the section, if there is one, and returns the setting that it replaces.
    fn set(&mut self, name: &str, value: &str, whole: &str) -> Option<Entry> {
        let entry = Entry {
            value: value.to_owned(),
            whole: whole.to_owned(),
            line: self.line,
        };
        let section = &mut self.sections[self.section?];
        self.name = Some(name.to_owned());
        section.entries.insert(name.to_owned(), entry)
    }

    fn last_entry(&mut self) -> Option<&mut Entry> {
        let section = &mut self.sections[self.section?];
        section.entries.get_mut(self.name.as_ref()?)
    }

    fn spoil_section(&mut self, why: &str) {
        let fault = self.fault(why);
        if let Some(place) = self.section {
            self.sections[place].fault.get_or_insert(fault);
        }
    }

    fn fault(&self, why: &str) -> Fault {
        Fault {
            line: self.line,
            why: why.to_owned(),
        }
    }
}

impl Entry {
    fn continue_with(&mut self, line: &str) {
        self.value.extend(["\n", line]);
        self.whole.extend(["\n", line]);
    }
}

/// Splits a line at its first `=` or `:`, into a name in lower case and a value.
pub(super) fn split_setting(text: &str) -> Option<(String, &str)> {
    let (name, value) = text.split_once(['=', ':'])?;
    Some((name.trim().to_lowercase(), value.trim()))
}

/// Cuts off a comment, which starts with a space and `#` or `;`.
fn without_comment(text: &str) -> &str {
    let mut marks = text.match_indices(['#', ';']).map(|(at, _)| at);
    let start = marks.find(|at| text[..*at].ends_with([' ', '\t']));
    text[..start.unwrap_or(text.len())].trim_end()
}

fn without_quotes(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_or_refused_by_one_of_its_lines() {
        const PIECES: [&str; 14] = [
            "[", "]", "\n", "\n", " ", "\t", "=", ":", "#", ";", "\"", "a", "é", "[a]\n",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let pieces = (0..random.usize(..24)).map(|_| PIECES[random.usize(..PIECES.len())]);
            let text: String = pieces.collect();
            assert!(parse(&text, Dialect::Terraform).is_ok(), "{text:?}");
            if let Err(fault) = parse(&text, Dialect::Cli) {
                let before: Vec<&str> = text.lines().take(fault.line - 1).collect();
                assert!(parse(&before.join("\n"), Dialect::Cli).is_ok(), "{text:?}");
            }
        }
    }
}
