//! The escape sequence in which adit's own shell text reports an exit code on a terminal.

const BEL: u8 = 7;
/// The digits of an exit code.
const MAX_CODE: usize = 3;

/// Takes a mark, and the exit code and BEL that follow it, out of a terminal's output.
pub(crate) struct ExitMark {
    mark: Vec<u8>,
    /// The end of the output so far, if it may be the start of the mark.
    held: Vec<u8>,
    /// The code, once it has come.
    pub code: Option<u8>,
}

impl ExitMark {
    pub fn new(mark: impl Into<Vec<u8>>) -> Self {
        Self {
            mark: mark.into(),
            held: Vec::new(),
            code: None,
        }
    }

    /// Returns what may be shown now. What follows a whole mark is held.
    pub fn remove(&mut self, data: &[u8]) -> Vec<u8> {
        let mut shown = [&self.take_held(), data].concat();
        let is_mark = |start: &usize| {
            let tail = &shown[*start..];
            match tail.strip_prefix(&self.mark[..]) {
                Some(rest) => rest.len() <= MAX_CODE || rest[..=MAX_CODE].contains(&BEL),
                None => self.mark.starts_with(tail),
            }
        };
        let Some(start) = memchr::memchr_iter(self.mark[0], &shown).find(is_mark) else {
            return shown;
        };
        self.held = shown.split_off(start);
        let rest = self.held.get(self.mark.len()..).unwrap_or_default();
        if let Some(end) = memchr::memchr(BEL, rest) {
            self.code = String::from_utf8_lossy(&rest[..end]).parse().ok();
            self.held.drain(..=self.mark.len() + end);
        }
        shown
    }

    /// Returns the output that has been held back.
    pub fn take_held(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_is_taken_out_wherever_the_output_is_cut() {
        let output = "\x1b[1mbye\x1b]0;title\x07\r\n\x1b]mark=137\x07\x1b[0m";
        for cut in 1..=output.len() {
            let mut mark = ExitMark::new("\x1b]mark=");
            let pieces = output.as_bytes().chunks(cut);
            let mut shown: Vec<u8> = pieces.flat_map(|data| mark.remove(data)).collect();
            shown.extend(mark.take_held());
            assert_eq!(shown, b"\x1b[1mbye\x1b]0;title\x07\r\n\x1b[0m");
            assert_eq!(mark.code, Some(137));
        }
    }
}
