//! What adit makes of a proxy's answers to CONNECT.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use adit_sandbox::Config;

use crate::support::aws::{self, WEB_1};
use crate::support::servers::serve;

const OK: &str = "HTTP/1.1 200 OK\r\n\r\n";

fn tls() -> Config {
    Config {
        tls: true,
        ..Config::default()
    }
}

/// Starts a proxy that gives these answers in turn, and then repeats the last. It relays after a 200.
/// Returns its URL, with a login, and the number of requests.
fn proxy(answers: &[&'static str]) -> (String, Arc<AtomicUsize>) {
    let answers = answers.to_vec();
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let port = serve(move |mut client| {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let answer = answers[count.fetch_add(1, Ordering::SeqCst).min(answers.len() - 1)];
        client.write_all(answer.as_bytes()).unwrap();
        if answer.contains(" 200 ") {
            let server = TcpStream::connect(head[0].split(' ').nth(1).unwrap()).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &client, &mut &server));
                let _ = io::copy(&mut &server, &mut &client);
            });
        }
    });
    (format!("http://user:wrong@127.0.0.1:{port}"), requests)
}

#[test]
fn a_refusal_is_quoted_with_its_status() {
    let (home, _aws) = aws::start_with(tls());
    for (answer, words) in [
        (
            "HTTP/1.1 403 No\r\nContent-Length: 4\r\n\r\nNope",
            "answered 403 Forbidden",
        ),
        (
            "HTTP/1.0 502 Bad Gateway\r\n\r\n",
            "answered 502 Bad Gateway",
        ),
        ("HTTP/1.1 204 No Content\r\n\r\n", "answered 204 No Content"),
        ("SSH-2.0-OpenSSH_9.2\r\n", "answer is not HTTP"),
    ] {
        let adit = home
            .adit(["proxy", WEB_1])
            .env("HTTPS_PROXY", proxy(&[answer]).0);
        adit.run().exits_with(255).says(words);
    }
}

#[test]
fn a_rejected_password_is_not_tried_again() {
    let (home, _aws) = aws::start_with(tls());
    for answer in ["HTTP/1.1 407 No\r\n\r\n", "HTTP/1.1 401 No\r\n\r\n"] {
        for (arguments, words, calls) in [
            // It asks Systems Manager and EC2 at the same time.
            (&["ls"][..], "user name and password", 1..=2),
            (
                &["exec", "--wait", "1m", WEB_1, "--", "true"],
                "Basic",
                1..=1,
            ),
            (&["invoke", "echo"], "user name and password", 1..=1),
            (&["doctor", "--target", WEB_1], "aws-network", 1..=1),
        ] {
            let (url, requests) = proxy(&[answer]);
            let adit = home.adit(arguments).env("HTTPS_PROXY", url);
            adit.run().fails().says(words);
            let requests = requests.load(Ordering::SeqCst);
            assert!(calls.contains(&requests), "{arguments:?}: {requests}");
        }
    }
}

#[test]
fn a_session_starts_despite_a_passing_failure_or_odd_headers() {
    let (home, _aws) = aws::start_with(tls());
    for answers in [
        &["HTTP/1.1 503 Busy\r\n\r\n", "", OK][..],
        &["HTTP/1.1 200 OK\r\nVia: a\r\n b\r\nProxy agent : c\r\n\r\n"],
    ] {
        let exec = home.adit(["exec", WEB_1, "--", "echo", "reached"]);
        let exec = exec.env("HTTPS_PROXY", proxy(answers).0);
        exec.run().succeeds().says("reached");
    }
}
