//! What must hold of a handshake whatever a client sends. The fuzzer and a seeded test share it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use adit_core::{Error, Result};
use tokio::io::{AsyncReadExt, DuplexStream};

use super::handshake::{Gateway, negotiate};

/// Plays `bytes` as a client. The first byte chooses whether a login is needed, and whether the
/// client then hangs up or stays silent. It panics if the handshake does, if it never ends, or if it
/// connects without the login.
pub fn exercise(bytes: &[u8]) {
    let Some((&choices, request)) = bytes.split_first() else {
        return;
    };
    let gateway = Watched {
        needs_login: choices & 1 == 1,
        has_logged_in: AtomicBool::new(false),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O needs nothing");
    runtime.block_on(async {
        let (silence, client) = tokio::io::duplex(1);
        let _open = (choices & 2 == 0).then_some(client);
        let mut stream = tokio::io::join(request.chain(silence), tokio::io::sink());
        let handshake = negotiate(&gateway, &mut stream);
        let outcome = tokio::time::timeout(Duration::from_hours(1), handshake).await;
        if let Ok(Some(opened)) = outcome.expect("a handshake ends") {
            assert!(request.ends_with(&opened.early) || request.len() > 1024);
            drop(opened.pipe);
        }
    });
}

struct Watched {
    needs_login: bool,
    has_logged_in: AtomicBool,
}

impl Gateway for Watched {
    type Pipe = DuplexStream;

    fn needs_login(&self) -> bool {
        self.needs_login
    }

    fn accepts(&self, username: &str, password: &str) -> bool {
        let is_good = username == "u" && password == "p";
        self.has_logged_in.fetch_or(is_good, Ordering::Relaxed);
        is_good
    }

    /// Odd ports refuse, and even ones close at once.
    async fn open(&self, _: &str, port: u16) -> Result<DuplexStream> {
        assert!(!self.needs_login || self.has_logged_in.load(Ordering::Relaxed));
        tokio::task::yield_now().await;
        if port % 2 == 1 {
            return Err(Error::failed("it refuses"));
        }
        Ok(tokio::io::duplex(64).0)
    }

    fn warn(&self, _: &Error) {}
}
