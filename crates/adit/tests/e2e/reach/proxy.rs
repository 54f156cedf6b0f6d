//! `adit tunnel -D` and `adit_proxy`, with curl as the client.

use std::io::{Read, Write};
use std::net::TcpStream;

use adit_sandbox::{Config, Power};

use super::{ready, web_server};
use crate::support::aws::{self, WEB_1, assert_nothing_left, noise};
use crate::support::command::{Command, Signal};
use crate::support::home::Home;
use crate::support::ports::ClosedPort;
use crate::support::servers::{connect, echo, exchange};
use crate::support::terraform::{Core, Workspace, on_cores};

fn curl(home: &Home, proxy: &str, url: &str) -> Command {
    home.command("curl")
        .args(["-sS", "--fail-with-body", "-x", proxy, url])
}

/// Asks the proxy for a destination, and returns the stream and the code of the reply.
fn socks(proxy: u16, host: &str, port: u16) -> (TcpStream, u8) {
    let mut stream = connect(proxy);
    let head = [5, 1, 0, 5, 1, 0, 3, host.len().try_into().unwrap()];
    let request = [&head, host.as_bytes(), &port.to_be_bytes()].concat();
    stream.write_all(&request).unwrap();
    let mut reply = [0; 12];
    stream.read_exact(&mut reply).unwrap();
    (stream, reply[3])
}

#[test]
fn curl_works_through_both_protocols_on_one_session() {
    let (home, aws) = aws::start();
    let (child, port, line) = ready(home.adit(["tunnel", "tag:Role=web", "-D"]));
    assert_eq!(line["url"], format!("socks5://127.0.0.1:{port}"));
    assert_eq!(aws.count("ssm:StartSession"), 0);
    let url = format!("http://api.localhost:{}/a?b", web_server());
    let http = format!("http://127.0.0.1:{port}");
    for client in [
        curl(&home, &format!("socks5h://127.0.0.1:{port}"), &url),
        curl(&home, &http, &url).arg("--proxytunnel"),
        curl(&home, &http, &url).args([&url, "--proxy-user", "a:b"]),
    ] {
        let output = client.run().succeeds();
        output
            .says("GET /a?b HTTP/1.1")
            .says("Host: api.localhost:")
            .does_not_say("Proxy-");
    }
    assert_eq!(aws.count("ssm:StartSession"), 1);
    let requests = aws.requests();
    let start = requests
        .iter()
        .find(|each| each.action == "ssm:StartSession");
    assert_eq!(
        start.unwrap().parameters["Parameters"]["host"][0],
        "api.localhost"
    );

    let (stream, code) = socks(port, "bulk.localhost", echo());
    assert_eq!(code, 0);
    exchange(&stream, &noise(300_000)).unwrap();
    child.signal(Signal::INT);
    assert_eq!(child.wait().succeeds().stderr_text(), "");
    assert_nothing_left(&home, &aws);
}

#[test]
fn each_failure_gets_the_protocols_error_and_the_user_its_cause() {
    let (home, aws) = aws::start();
    let (closed, blocked) = (ClosedPort::new(), echo());
    aws.instance(1).block_port(blocked);
    let (mut child, port, _) = ready(home.adit([
        "tunnel",
        WEB_1,
        "-D",
        "--allow",
        "*.localhost",
        "--allow",
        "*.test",
    ]));
    for (host, remote_port, code, cause) in [
        (
            "db.localhost",
            closed.port(),
            5,
            "could not connect to db.localhost",
        ),
        ("unknown.test", 80, 4, "lookup unknown.test: no such host"),
        (
            "db.localhost",
            blocked,
            4,
            "Let the destination's security group admit",
        ),
        ("127.0.0.1", blocked, 2, "It allows *.localhost, *.test."),
        (
            "$(id)\x1b.localhost",
            80,
            1,
            r#""$(id)\u{1b}.localhost" is not a host"#,
        ),
    ] {
        assert_eq!(socks(port, host, remote_port).1, code, "{cause}");
        child.wait_for(cause);
    }
    let http = format!("http://127.0.0.1:{port}");
    let refusing = format!("http://db.localhost:{}/", closed.port());
    curl(&home, &http, &refusing)
        .run()
        .fails()
        .says("502")
        .says("adit: the instance could not connect");
    curl(&home, &http, &refusing)
        .arg("--proxytunnel")
        .run()
        .fails()
        .says("502");

    aws.instance(1).set_power(Power::Stopped);
    assert_eq!(socks(port, "db.localhost", echo()).1, 3);
    home.adit(["tunnel", WEB_1, "-D"])
        .run()
        .exits_with(1)
        .says("TargetNotConnected");
    home.adit(["tunnel", "-D"])
        .run()
        .exits_with(2)
        .says("no target was given");
    home.adit(["tunnel", WEB_1, "-D", "--start", "--", "true"])
        .run()
        .succeeds()
        .says("adit has started it");
}

#[test]
fn a_command_gets_all_proxy_and_its_calls_to_aws_stay_outside() {
    // Only TLS goes through a proxy.
    let (home, aws) = aws::start_with(Config {
        tls: true,
        ..Config::default()
    });
    home.link_program("aws", crate::support::tools::program("aws-cli", "aws"));
    let script = format!(
        "curl -sS http://api.localhost:{}/ && adit ls && aws sts get-caller-identity; exit 7",
        web_server()
    );
    home.adit(["tunnel", "web-1", "-D", "--", "sh", "-c", &script])
        .run()
        .exits_with(7)
        .says("GET / HTTP/1.1")
        .says("web-2")
        .says("user/sandbox");
    assert_eq!(aws.count("ssm:StartSession"), 1);
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_detached_proxy_serves_and_ends_when_told() {
    let (home, aws) = aws::start();
    let started = home.adit([
        "tunnel",
        "web-1",
        "-D",
        "--allow",
        "db.localhost",
        "--detach",
        "--json",
    ]);
    let line = started.run().succeeds().json();
    let port = line["local_port"].as_u64().unwrap().try_into().unwrap();
    exchange(&socks(port, "db.localhost", echo()).0, b"ping").unwrap();
    assert_eq!(socks(port, "other.localhost", echo()).1, 2);
    home.command("sh")
        .args(["-c", &format!("kill {}", line["pid"])])
        .run()
        .succeeds();
    assert_nothing_left(&home, &aws);
}

on_cores!(terraforms_proxy_needs_its_password_and_keeps_it_to_itself: terraform, opentofu);
fn terraforms_proxy_needs_its_password_and_keeps_it_to_itself(core: Core) {
    let (home, aws) = aws::start();
    let configuration = r#"
ephemeral "adit_proxy" "it" {
  target = "web-1"
}
resource "terraform_data" "it" {
  provisioner "local-exec" {
    command = <<-END
      for proxy in "socks5h$${SOCKS#socks5}" "$HTTP" "socks5h://$BARE" "http://adit:wrong@$BARE"; do
        curl -sSf -o /dev/null -x "$proxy" "$URL"; echo $? >>"$HOME/codes"
      done
      echo "$PASSWORD" >"$HOME/password"
    END
    environment = {
      SOCKS    = ephemeral.adit_proxy.it.url
      HTTP     = ephemeral.adit_proxy.it.http_url
      BARE     = "${ephemeral.adit_proxy.it.local_host}:${ephemeral.adit_proxy.it.local_port}"
      PASSWORD = ephemeral.adit_proxy.it.password
    }
  }
}"#;
    let mut workspace = Workspace::new(&home, core, configuration);
    workspace.set_env("URL", format!("http://api.localhost:{}/", web_server()));
    workspace
        .trace()
        .apply()
        .succeeds()
        .says("password is missing or wrong");
    let read = |name| std::fs::read_to_string(home.join(name)).unwrap();
    assert_eq!(read("codes"), "0\n0\n97\n22\n");
    workspace.assert_no_leak(read("password").trim());
    assert_nothing_left(&home, &aws);

    workspace.edit("web-1", "wbe-1");
    workspace
        .plan()
        .succeeds()
        .says("Warning: Cannot reach wbe-1 now")
        .says("Similar names: web-1");
    workspace.edit("target =", "allow = []\ntarget =");
    workspace.validate().fails().says("allow is empty");
    workspace.edit("[]", "[\"10.0.*\"]");
    workspace.validate().fails().says("is written as a network");
}

mod soak {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::support::soak::scaled;

    /// adit's own limit, and one that is being replaced for each start that AWS allows at once.
    const MAX_SESSIONS: usize = 48 + 16 + 3;
    const MAX_MEMORY_KIB: u64 = 100 << 10;

    #[test]
    fn many_destinations_and_connections_keep_sessions_and_memory_bounded() {
        let (destinations, connections) = (scaled(12, 200), scaled(100, 500));
        let (home, aws) = aws::start_with(Config {
            record: false,
            ..Config::default()
        });
        let (child, port, _) = ready(home.adit(["tunnel", WEB_1, "-D"]));
        let (server, before) = (echo(), child.memory("VmRSS"));
        let is_done = AtomicBool::new(false);
        let most_sessions = thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let mut most = 0;
                while !is_done.load(Ordering::Relaxed) {
                    most = aws.open_sessions().max(most);
                    thread::sleep(Duration::from_millis(5));
                }
                most
            });
            let client = |number: usize| {
                scope.spawn(move || {
                    let host = format!("host-{}.localhost", number % destinations);
                    let (stream, code) = socks(port, &host, server);
                    assert_eq!(code, 0, "{host}");
                    exchange(&stream, &noise(2000 + number)).unwrap();
                })
            };
            let clients: Vec<_> = (0..connections).map(client).collect();
            let failures = clients
                .into_iter()
                .filter_map(|each| each.join().err())
                .count();
            is_done.store(true, Ordering::Relaxed);
            assert_eq!(failures, 0);
            watcher.join().unwrap()
        });
        let growth = child.memory("VmHWM").saturating_sub(before);
        eprintln!(
            "measured: {connections} connections to {destinations} destinations took at most {most_sessions} sessions and {growth} KiB"
        );
        assert!(most_sessions <= MAX_SESSIONS && growth < MAX_MEMORY_KIB);
        child.signal(Signal::INT);
        assert_eq!(child.wait().succeeds().stderr_text(), "");
        assert_nothing_left(&home, &aws);
    }
}
