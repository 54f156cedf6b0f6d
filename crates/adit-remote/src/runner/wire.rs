//! What the runner's lines mean.

use adit_core::{Error, ErrorKind, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

/// What the runner says before its first job.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Startup {
    Ready {
        has_gzip: bool,
    },
    /// It cannot run without this tool.
    Missing(String),
    BrokenDd,
    /// It cannot enter this home directory, and goes on in `/`.
    ClosedHome(String),
    /// Its shell does not let this variable be set.
    ReadOnly(String),
}

/// One line from the runner.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Report {
    Startup(Startup),
    Started {
        pid: u32,
    },
    InputTaken,
    InputRefused,
    /// A part of adit's input arrived twice.
    InputDamaged,
    /// A terminal takes no more commands.
    Quit,
    Output {
        stream: Stream,
        count: u64,
        data: Vec<u8>,
    },
    OutputEnded(Stream),
    Exited(u8),
    /// The command's processes that could not be killed, as text. It is empty if there are none.
    Survivors(String),
    Heartbeat,
}

impl Report {
    /// Reads a line, and returns `None` for one that is not this job's: an earlier job's daemon, or a message to all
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
                "r" => Self::Startup(Startup::Ready {
                    has_gzip: !rest.is_empty(),
                }),
                "m" => Self::Startup(Startup::Missing(rest.to_owned())),
                "b" => Self::Startup(Startup::BrokenDd),
                "w" => Self::Startup(Startup::ClosedHome(rest.to_owned())),
                // Such as `readonly -a BASH_VERSINFO=(…)`.
                "v" => {
                    let name = rest.split('=').next()?.rsplit(' ').next()?;
                    Self::Startup(Startup::ReadOnly(name.to_owned()))
                }
                "l" => Self::Survivors(rest.to_owned()),
                "f" => Self::InputDamaged,
                "q" => Self::Quit,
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

/// Returns the error for [`Report::InputDamaged`].
pub(super) fn damaged_input() -> Error {
    Error::failed("a part of the session's input reached the instance twice")
        .detail("The agent can repeat input when its own connection is reset. None of the wrong bytes were used.")
}

/// Returns the error for output that is not the runner's.
pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::Failed, "the session's output is damaged")
        .detail("Something else on the instance may have written to its terminal.")
}

/// One of a job's output streams, without the mark that is written into it when the command exits.
pub(super) struct Marked {
    mark: Vec<u8>,
    chunks: u64,
    held: Vec<u8>,
    pub is_past_mark: bool,
}

impl Marked {
    pub fn new(mark: &str) -> Self {
        Self {
            mark: mark.into(),
            chunks: 0,
            held: Vec::new(),
            is_past_mark: false,
        }
    }

    /// Takes chunk number `count`, and returns what may be shown. The mark can only follow the exit
    /// status, so before that nothing has to be held back.
    pub fn accept(&mut self, count: u64, data: Vec<u8>, has_exited: bool) -> Result<Vec<u8>> {
        if count != self.chunks {
            return Err(damaged());
        }
        self.chunks += 1;
        if !has_exited || self.is_past_mark {
            return Ok(data);
        }
        let mut data = [std::mem::take(&mut self.held), data].concat();
        if let Some(end) = memchr::memmem::find(&data, &self.mark) {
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
