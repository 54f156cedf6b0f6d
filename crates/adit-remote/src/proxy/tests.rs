//! The proxy's answers, byte for byte, in memory and on a paused clock.

use std::sync::Arc;

use adit_core::Reporter;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::exercise::exercise;
use super::handshake::{REQUEST_TIMEOUT, negotiate};
use super::*;
use crate::transport::echo::Echo;

const LOGIN: &[u8] = b"\x05\x02\x00\x02\x01\x04adit\x02pw";
const LOGGED_IN: &[u8] = b"\x05\x02\x01\x00";
const BASIC: &str = "Proxy-Authorization: Basic YWRpdDpwdw==\r\n";

#[derive(Default)]
struct Warnings(Mutex<String>);

impl Reporter for Warnings {
    fn progress(&self, _: &str) {}

    fn warn(&self, warning: &Error) {
        self.0.lock().push_str(&warning.one_line());
    }
}

struct Outcome {
    reply: Vec<u8>,
    /// What goes on to the destination, if one was reached.
    early: Option<Vec<u8>>,
    warnings: String,
}

/// Sends a request to a proxy with the password `pw`, and then stays silent.
async fn ask(request: impl AsRef<[u8]>) -> Outcome {
    let warnings = Arc::new(Warnings::default());
    let proxy = Proxy {
        target: "web".parse().unwrap(),
        allow: vec!["*:80".parse().unwrap()],
        wait: Duration::ZERO,
        needs_existing_instance: false,
    };
    let remote = Echo::remote().0.reporting_to(warnings.clone());
    let server = Server::new(&proxy, &remote, Some("pw".into()));
    let (mut client, mut stream) = tokio::io::duplex(1 << 20);
    client.write_all(request.as_ref()).await.unwrap();
    let opened = negotiate(&server, &mut stream).await;
    let opened = opened.inspect_err(|error| warnings.warn(error));
    drop(stream);
    let mut reply = Vec::new();
    client.read_to_end(&mut reply).await.unwrap();
    Outcome {
        reply,
        early: opened.ok().flatten().map(|opened| opened.early),
        warnings: warnings.0.lock().clone(),
    }
}

#[tokio::test(start_paused = true)]
async fn socks_gets_the_code_for_each_outcome() {
    for (request, code, cause) in [
        (&b"\x05\x01\x00\x03\x02db\x00\x50early"[..], 0, ""),
        (b"\x05\x01\x00\x01\x0a\x00\x00\x01\x00\x50early", 0, ""),
        (b"\x05\x01\x00\x03\x07refuses\x00\x50", 5, "it refuses"),
        (b"\x05\x01\x00\x03\x02db\x00\x16", 2, "not allow port 22"),
        (b"\x05\x01\x00\x03\x04a\n;b\x00\x50", 1, r#""a\n;b" is not"#),
        (b"\x05\x03\x00\x03\x02db\x00\x50", 7, "asks for UDP"),
        (b"\x05\x01\x00\x09", 8, "is malformed"),
    ] {
        let outcome = ask([LOGIN, request].concat()).await;
        let reply = [LOGGED_IN, &[5, code, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
        assert_eq!(outcome.reply, reply, "{cause}");
        assert_eq!(outcome.early, (code == 0).then(|| b"early".to_vec()));
        assert!(outcome.warnings.contains(cause), "{}", outcome.warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn socks_needs_version_5_and_the_password() {
    for (request, reply, cause) in [
        (&b"\x05\x01\x00"[..], &b"\x05\xff"[..], "missing or wrong"),
        (
            b"\x05\x01\x02\x01\x04adit\x02no",
            b"\x05\x02\x01\xff",
            "missing or wrong",
        ),
        (b"\x04\x01\x00\x50", b"\0\x5b\0\0\0\0\0\0", "SOCKS4"),
        (b"\x16\x03\x01", b"", "speaks TLS"),
    ] {
        let outcome = ask(request).await;
        assert_eq!((&outcome.reply[..], outcome.early), (reply, None));
        assert!(outcome.warnings.contains(cause), "{}", outcome.warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn http_gets_the_status_for_each_outcome() {
    let long = format!("X: {}\r\n", "x".repeat(200_000));
    let wrong = "Proxy-Authorization: Basic YWRpdDpubw==\r\n";
    for (line, headers, status, cause) in [
        ("CONNECT db:80", BASIC, 200, ""),
        ("CONNECT [fd00::1]:80", BASIC, 200, ""),
        ("CONNECT db:80", "", 407, "missing or wrong"),
        ("GET http://db/", wrong, 407, "missing or wrong"),
        ("CONNECT refuses:80", BASIC, 502, "it refuses"),
        ("CONNECT db:22", BASIC, 403, "not allow port 22"),
        ("GET http://db:22/", BASIC, 403, "not allow port 22"),
        ("CONNECT db", BASIC, 400, "CONNECT HOST:PORT"),
        ("GET /", BASIC, 400, "CONNECT HOST:PORT"),
        ("what is this", "", 400, "neither SOCKS5 nor HTTP"),
        ("CONNECT db:80", &long, 431, "too large"),
    ] {
        let early = if status == 200 { "early" } else { "" };
        let outcome = ask(format!("{line} HTTP/1.1\r\n{headers}\r\n{early}")).await;
        let reply = String::from_utf8_lossy(&outcome.reply);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
        assert_eq!(outcome.early, (status == 200).then(|| early.into()));
        assert!(outcome.warnings.contains(cause), "{}", outcome.warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_ends_is_given_up() {
    for request in [&b""[..], b"\x05", LOGIN, b"CONNECT db:80 HTTP/1.1\r\n"] {
        let began = Instant::now();
        let outcome = ask(request).await;
        assert!(outcome.warnings.contains("no whole request in 15s"));
        assert!(began.elapsed() <= 2 * REQUEST_TIMEOUT);
    }
}

#[test]
fn damaged_requests_neither_panic_nor_hang_nor_pass_the_login() {
    let samples: [&[u8]; 4] = [
        b"\x05\x01\x00\x05\x01\x00\x03\x02db\x00\x50early",
        b"\x05\x01\x02\x01\x01u\x01p\x05\x01\x00\x04aaaabbbbccccdddd\x00\x50",
        b"CONNECT db:80 HTTP/1.1\r\nProxy-Authorization: Basic dTpw\r\n\r\nearly",
        b"POST http://db/ HTTP/1.1\r\nProxy-Authorization: Basic dTpw\r\nContent-Length: 2\r\n\r\nab",
    ];
    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..4000 {
        let mut bytes = [&[random.u8(..4)], samples[random.usize(..4)]].concat();
        for _ in 0..random.usize(..4) {
            let place = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => bytes.truncate(place + 1),
                1 => bytes.insert(place, random.u8(..)),
                _ => bytes[place] = random.u8(..),
            }
        }
        exercise(&bytes);
    }
}
