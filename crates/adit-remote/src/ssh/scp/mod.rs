//! The far side of the old scp protocol, played here so that the instance needs no scp.

mod peer;
mod sink;
mod source;

use adit_core::{Error, Result, text};

use self::peer::Peer;
use super::channel::{Ending, Pipes};
use super::client::Client;
use super::words::{self, Syntax};
use crate::filesystem::Filesystem;
use crate::{Command, Host, Streams};

/// The most that patterns may expand to, which is more than a real scp could be started with.
const MAX_EXPANSION: usize = 8 << 20;

/// The command with which an scp client starts its far side.
pub(super) struct Invocation {
    flags: Vec<u8>,
    paths: Vec<Vec<u8>>,
    /// The line, if only a shell can tell what its paths are.
    unexpanded: Option<Vec<u8>>,
}

impl Invocation {
    /// Reads a line that runs scp as a far side and nothing else, however its words are quoted.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let syntax = words::syntax(line);
        if syntax == Syntax::Compound {
            return None;
        }
        let mut invocation = Self::from_words(shlex::bytes::split(line)?)?;
        invocation.unexpanded = (syntax == Syntax::Expanding).then(|| line.trim_ascii().to_vec());
        Some(invocation)
    }

    fn from_words(words: Vec<Vec<u8>>) -> Option<Self> {
        let mut words = words.into_iter().peekable();
        words.next().filter(|program| program == b"scp")?;
        let mut flags = Vec::new();
        while let Some(option) = words.next_if(|word| word.len() > 1 && word[0] == b'-') {
            if option == b"--" {
                break;
            }
            flags.extend(&option[1..]);
        }
        let invocation = Self {
            flags,
            paths: words.collect(),
            unexpanded: None,
        };
        let is_far_side = invocation.has(b't') != invocation.has(b'f')
            && invocation
                .flags
                .iter()
                .all(|flag| b"tfrpdvq".contains(flag));
        (is_far_side && !invocation.paths.is_empty()).then_some(invocation)
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    /// Plays the far side. Errors go to the client as replies, which is where it shows them.
    pub async fn run(self, client: &Client, pipes: Pipes<'_>) -> Ending {
        let mut peer = Peer::new(pipes);
        let copy = Box::pin(self.copy(client, &mut peer));
        let outcome = client.hung_up.run_until_cancelled(copy).await;
        if let Some(Err(error)) = outcome {
            client
                .hung_up
                .run_until_cancelled(peer.give_up(error))
                .await;
        }
        peer.into_failure()
            .map_or(Ending::Exited(0), Ending::Failed)
    }

    async fn copy(self, client: &Client, peer: &mut Peer<'_>) -> Result<()> {
        let host = client.host().await?;
        let invocation = self.expand(&host).await?;
        let is_sink = invocation.has(b't');
        let path = text::printable(&String::from_utf8_lossy(&invocation.paths[0]));
        let direction = if is_sink { "to" } else { "from" };
        let files = Filesystem::open(&host, format!("adit: scp {direction} {path}")).await?;
        let outcome = if is_sink {
            sink::receive(&invocation, client, &files, peer).await
        } else {
            source::send(&invocation, &files, peer).await
        };
        files.close().await;
        outcome
    }

    /// Has the login shell expand any patterns and variables, as it would before a real scp.
    async fn expand(self, host: &Host) -> Result<Self> {
        let Some(line) = &self.unexpanded else {
            return Ok(self);
        };
        // Zeroed memory costs nothing until it is written, and a full slice refuses more.
        let mut printed = vec![0; MAX_EXPANSION];
        let mut stdout = std::io::Cursor::new(&mut printed[..]);
        let streams = Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut stdout,
            stderr: &mut tokio::io::sink(),
        };
        host.run(&Command::print_words(line), streams).await?;
        let length = usize::try_from(stdout.position()).unwrap_or(MAX_EXPANSION);
        // Before the first NUL is whatever the shell's start-up files printed.
        let words = printed[..length].split(|&byte| byte == 0).skip(1);
        Self::from_words(words.map(Vec::from).collect())
            .ok_or_else(|| Error::failed("the instance's shell found no path in the command"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_side_is_known_by_its_words_and_not_by_their_quoting() {
        for line in [
            "scp -r -t 'a b'",
            "'scp' -rt a\\ b\n",
            "\"scp\"  '-tr' -- \"a b\"",
        ] {
            let invocation = Invocation::parse(line.as_bytes()).unwrap();
            assert!(invocation.has(b't') && invocation.has(b'r'), "{line}");
            assert_eq!(invocation.paths, [b"a b"]);
            assert!(invocation.unexpanded.is_none());
        }
        assert!(
            Invocation::parse(b"scp -f *.log")
                .unwrap()
                .unexpanded
                .is_some()
        );
        for other in [
            "scp a host:b",
            "scp -t a; ls",
            "scp -t",
            "scp -tf a",
            "sudo scp -t a",
        ] {
            assert!(Invocation::parse(other.as_bytes()).is_none(), "{other}");
        }
    }
}
