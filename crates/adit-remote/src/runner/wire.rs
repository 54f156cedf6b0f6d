//! What the runner's lines mean.

use adit_core::{Error, ErrorKind, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Report {
    Ready {
        has_gzip: bool,
    },
    Missing(String),
    Started {
        pid: u32,
    },
    InputTaken,
    InputRefused,
    Output {
        stream: Stream,
        count: u64,
        data: Vec<u8>,
    },
    OutputEnded(Stream),
    Exited(u8),
    Heartbeat,
}

impl Report {
    /// `None` for a line that is not this job's: an earlier job's daemon, or a message to all
    /// terminals. Should such a message land inside a line, the count or the full stop shows it.
    pub fn parse(line: &[u8], job: u64) -> Result<Option<Self>> {
        let line = String::from_utf8_lossy(line);
        let Some(rest) = line.strip_prefix(&format!("{job} ")) else {
            return Ok(None);
        };
        let (verb, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        let (first, tail) = rest.split_once(' ').unwrap_or((rest, ""));
        let stream = if verb == "o" {
            Stream::Stdout
        } else {
            Stream::Stderr
        };
        let report = || {
            Some(match verb {
                "r" => Self::Ready {
                    has_gzip: !rest.is_empty(),
                },
                "m" => Self::Missing(rest.to_owned()),
                "p" => Self::Started {
                    pid: rest.parse().ok().filter(|pid| *pid > 1)?,
                },
                "i" => Self::InputTaken,
                "c" => Self::InputRefused,
                "o" | "e" if rest.is_empty() => Self::OutputEnded(stream),
                "o" | "e" => Self::Output {
                    stream,
                    count: first.parse().ok()?,
                    data: STANDARD.decode(tail.strip_suffix(" .")?).ok()?,
                },
                "x" => Self::Exited(first.parse().ok()?),
                "h" => Self::Heartbeat,
                _ => return None,
            })
        };
        report().map(Some).ok_or_else(damaged)
    }
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::Failed, "the session's output is damaged")
        .detail("Something else on the instance may have written to its terminal.")
}

/// One of a job's output streams, without the mark that is written into it when the command exits.
pub(super) struct Marked<'a> {
    mark: &'a [u8],
    chunks: u64,
    held: Vec<u8>,
    pub is_past_mark: bool,
}

impl<'a> Marked<'a> {
    pub fn new(mark: &'a str) -> Self {
        Self {
            mark: mark.as_bytes(),
            chunks: 0,
            held: Vec::new(),
            is_past_mark: false,
        }
    }

    /// The mark can only follow the exit status, so before that nothing has to be held back.
    pub fn accept(&mut self, count: u64, data: Vec<u8>, has_exited: bool) -> Result<Vec<u8>> {
        if count != self.chunks {
            return Err(damaged());
        }
        self.chunks += 1;
        if !has_exited || self.is_past_mark {
            return Ok(data);
        }
        let mut data = [std::mem::take(&mut self.held), data].concat();
        if let Some(end) = memchr::memmem::find(&data, self.mark) {
            self.is_past_mark = true;
            data.drain(end..end + self.mark.len());
        } else {
            self.held = data.split_off(data.len().saturating_sub(self.mark.len() - 1));
        }
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_message_to_all_terminals_is_skipped_between_lines_and_noticed_inside_one() {
        assert_eq!(Report::parse(b"Broadcast message from root", 1), Ok(None));
        assert_eq!(Report::parse(b"12 o 0 aGk= .", 1), Ok(None));
        assert!(Report::parse(b"1 o 0 aGVs", 1).is_err());
        assert!(
            Marked::new("mark")
                .accept(1, b"after a lost chunk".to_vec(), false)
                .is_err()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn the_mark_is_taken_out_wherever_it_is_cut(output in "[mar]{0,30}", daemon in "[a-z]{0,9}", cut in 1..12_usize) {
            let (mut stream, mut seen) = (Marked::new("mark"), Vec::new());
            for (count, chunk) in (0..).zip(format!("{output}mark{daemon}").as_bytes().chunks(cut)) {
                seen.extend(stream.accept(count, chunk.to_vec(), true).unwrap());
            }
            prop_assert!(stream.is_past_mark);
            prop_assert_eq!(seen, (output + &daemon).into_bytes());
        }

        #[test]
        fn any_line_of_this_job_is_a_report_or_an_error(rest in "[a-z]?( [ -~é]{0,6}){0,4}") {
            prop_assert_ne!(Report::parse(format!("1 {rest}").as_bytes(), 1), Ok(None));
        }
    }
}
