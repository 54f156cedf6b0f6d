//! Output that is shown line by line, while it is still being written.

use super::Masker;
use super::decode::colour_length;
use crate::text;

/// The length at which a line that has not ended is shown all the same.
const MAX_LINE_LENGTH: usize = 16 << 10;

/// Turns a stream of bytes into lines that are masked and safe to print.
///
/// A secret is hidden however the stream is cut into chunks. A line is given out as soon as it has
/// ended, unless it stops in the middle of a secret. A carriage return ends a line too.
pub struct MaskedLines {
    masker: Masker,
    /// The most bytes that one secret can take up.
    longest: usize,
    /// The end of what was given out, in which a secret may have begun, and then all that was not.
    buffer: Vec<u8>,
    /// How many bytes of `buffer` were given out.
    shown: usize,
}

impl MaskedLines {
    /// Starts a stream in which the masker's secrets are hidden.
    pub fn new(masker: &Masker) -> Self {
        Self {
            masker: masker.clone(),
            longest: masker.longest(),
            buffer: Vec::new(),
            shown: 0,
        }
    }

    /// Takes the next chunk, and returns the lines that can be shown now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<String> {
        self.buffer.extend_from_slice(chunk);
        let mut end = self.shown;
        if memchr::memchr2(b'\r', b'\n', chunk).is_some() {
            end = self.line_start(self.buffer.len());
            if let Some(start) = self.masker.unfinished(&self.buffer[..end]) {
                end = self.line_start(start);
            }
        }
        if self.buffer.len() - end > MAX_LINE_LENGTH + self.longest {
            end = self.buffer.len() - self.longest - 1;
            let is_inside_character = |at: &usize| self.buffer[*at] & 0xc0 == 0x80;
            end -= (end - 2..=end)
                .rev()
                .take_while(is_inside_character)
                .count();
        }
        self.take(end)
    }

    /// Returns the lines that are left when the stream has ended.
    pub fn finish(&mut self) -> Vec<String> {
        self.take(self.buffer.len())
    }

    /// Returns where the line that holds the offset `at` starts, but nothing that was given out.
    fn line_start(&self, at: usize) -> usize {
        let line_break = memchr::memrchr2(b'\r', b'\n', &self.buffer[..at]);
        line_break.map_or(0, |found| found + 1).max(self.shown)
    }

    fn take(&mut self, end: usize) -> Vec<String> {
        if end == self.shown {
            return Vec::new();
        }
        let is_split_crlf = self.buffer[..=self.shown].ends_with(b"\r\n");
        let start = self.shown + usize::from(is_split_crlf);
        let masked = without_colours(&self.masker.mask_range(&self.buffer, start..end));
        let forgotten = end.saturating_sub(self.longest + 1);
        self.buffer.drain(..forgotten);
        self.shown = end - forgotten;
        String::from_utf8_lossy(&masked)
            .replace("\r\n", "\n")
            .split_terminator(['\r', '\n'])
            .map(text::printable)
            .collect()
    }
}

fn without_colours(mut bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(bytes.len());
    while let Some(at) = memchr::memchr(0x1b, bytes) {
        let length = colour_length(&bytes[at..]);
        plain.extend_from_slice(&bytes[..at + usize::from(length.is_none())]);
        bytes = &bytes[at + length.unwrap_or(1)..];
    }
    plain.extend_from_slice(bytes);
    plain
}

#[cfg(test)]
mod tests {
    use base64::Engine as _;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const SECRET: &str = "correct horse/battery's-staple";

    fn stream() -> MaskedLines {
        let mut masker = Masker::default();
        masker.add(SECRET);
        MaskedLines::new(&masker)
    }

    fn lines(text: &str, chunk_size: usize) -> Vec<String> {
        let mut stream = stream();
        let chunks = text.as_bytes().chunks(chunk_size);
        let mut lines: Vec<_> = chunks.flat_map(|chunk| stream.push(chunk)).collect();
        lines.extend(stream.finish());
        lines
    }

    #[test]
    fn the_lines_do_not_depend_on_where_the_chunks_end() {
        let encoded = STANDARD.encode(SECRET);
        let text = format!(
            "a {SECRET}\r\n\n1%\r2%\rcorrect+horse%2fbattery%27s-staple\n<{}\n{}\n{}>\n\x1b[32mgrün\x1b[0m \x1b[2J",
            &encoded[..9],
            &encoded[9..30],
            &encoded[30..],
        );
        for chunk_size in 1..=text.len() {
            assert_eq!(
                lines(&text, chunk_size),
                ["a ***", "", "1%", "2%", "***", "<***>", "grün \u{fffd}[2J"],
                "in chunks of {chunk_size}"
            );
        }
    }

    #[test]
    fn only_a_line_that_stops_inside_a_secret_waits() {
        let mut stream = stream();
        assert_eq!(stream.push(b"basic\nthat is correct\n"), ["basic"]);
        assert_eq!(stream.push(b"next\npart"), ["that is correct", "next"]);
    }

    #[test]
    fn a_line_without_end_is_cut_between_characters_and_shows_no_secret() {
        let shown = lines(&format!("éé{SECRET}").repeat(3000), 1001);
        assert!(shown.len() > 3);
        assert_eq!(shown.concat().replace('*', ""), "é".repeat(6000));
    }
}
