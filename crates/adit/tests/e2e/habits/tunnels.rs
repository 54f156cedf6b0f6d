//! Tunnels that are throttled, stalled, interrupted, killed or out of descriptors.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use adit_sandbox::{Config, Fault};

use crate::support::aws::{self, assert_nothing_left, noise};
use crate::support::command::Signal;
use crate::support::ports::free_port;
use crate::support::servers::{connect, echo, exchange, local_port, serve, tunnel};
use crate::support::terraform::{Core, Workspace};
use crate::support::{DEADLINE, wait_until};

const ECHO: u8 = b'e';
const FLOOD: u8 = b'f';
const STALL: u8 = b's';

/// A server that is told by a connection's first byte what to do with it.
fn obedient_server() -> u16 {
    serve(|mut stream| {
        let mut order = [0];
        let _ = stream.read_exact(&mut order);
        match order[0] {
            ECHO => drop(io::copy(&mut &stream, &mut &stream)),
            FLOOD => drop(io::copy(&mut io::repeat(0), &mut stream)),
            _ => thread::sleep(DEADLINE),
        }
    })
}

fn open(port: u16, order: u8) -> TcpStream {
    let mut stream = connect(port);
    stream.write_all(&[order]).unwrap();
    stream
}

#[track_caller]
fn assert_a_new_connection_is_served_in_seconds(port: u16) {
    let stream = open(port, ECHO);
    stream
        .set_read_timeout(Some(Duration::from_secs(15)))
        .unwrap();
    exchange(&stream, b"ping").expect("a new connection should be served");
}

#[test]
fn a_busy_session_is_shared_while_new_ones_are_throttled() {
    let (home, aws) = aws::start();
    let (_tunnel, port) = tunnel(&home, obedient_server(), &[]);
    let mut download = open(port, FLOOD);
    download.read_exact(&mut vec![0; 1_000_000]).unwrap();
    thread::spawn(move || io::copy(&mut download, &mut io::sink()));
    aws.fail(
        "ssm:StartSession",
        usize::MAX,
        Fault::Refuse(400, "ThrottlingException"),
    );
    for _ in 0..3 {
        assert_a_new_connection_is_served_in_seconds(port);
    }
    assert!(
        aws.count("ssm:StartSession") > 1,
        "the session did not count as busy"
    );
    assert_eq!(aws.open_sessions(), 1);
}

#[test]
fn new_connections_are_served_beside_an_upload_that_has_stalled() {
    let (home, _aws) = aws::start();
    let (_tunnel, port) = tunnel(&home, obedient_server(), &[]);
    let mut upload = open(port, STALL);
    // So long without progress that the session's recent traffic no longer marks it as busy.
    upload
        .set_write_timeout(Some(Duration::from_secs(8)))
        .unwrap();
    let stalled = io::copy(&mut io::repeat(0), &mut upload).unwrap_err();
    assert_eq!(stalled.kind(), ErrorKind::WouldBlock);
    assert_a_new_connection_is_served_in_seconds(port);
    drop(upload);
    assert_a_new_connection_is_served_in_seconds(port);
}

#[test]
fn after_ctrl_c_a_tunnel_by_name_still_replaces_its_session() {
    let (home, aws) = aws::start();
    // Another provider keeps the apply, and so the tunnel, going until this server hangs up.
    let (report, connections) = mpsc::channel();
    let database = serve(move |stream| drop(report.send(stream)));
    let (server, port) = (echo(), free_port());
    let configuration = format!(
        r#"
        terraform {{
          required_providers {{
            adit       = {{ source = "terraform.local/adit/adit" }}
            postgresql = {{ source = "cyrilgdn/postgresql" }}
          }}
        }}
        ephemeral "adit_tunnel" "it" {{
          target      = "web-1"
          remote_port = {server}
          local_port  = {port}
        }}
        provider "postgresql" {{
          host    = ephemeral.adit_tunnel.it.local_host
          port    = {database}
          sslmode = "disable"
        }}
        resource "postgresql_role" "it" {{ name = "app" }}"#
    );
    let mut workspace = Workspace::new(&home, Core::Terraform, &configuration);
    let apply = workspace.trace().start_apply();
    let held = connections.recv_timeout(DEADLINE).unwrap();
    let mut before = connect(port);
    exchange(&before, b"before").unwrap();

    apply.signal_group(Signal::INT);
    wait_until("adit has been told to stop", || {
        workspace.trace_log().contains("GRPCProvider.v6: Stop")
    });
    exchange(&before, b"interrupted").unwrap();
    aws.end_sessions();
    assert_eq!(
        before.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    exchange(&connect(port), b"after").expect("the session should be replaced");

    drop((held, connections));
    apply.wait().fails();
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_tunnel_that_is_killed_resets_its_connections() {
    let (home, _aws) = aws::start();
    let mut clean_ends = Vec::new();
    for (name, signal) in [
        ("TERM", Signal::TERM),
        ("HUP", Signal::HUP),
        ("KILL", Signal::KILL),
    ] {
        let (child, port) = tunnel(&home, obedient_server(), &[]);
        let idle = open(port, ECHO);
        exchange(&idle, b"ping").unwrap();
        let mut download = open(port, FLOOD);
        download.read_exact(&mut vec![0; 100_000]).unwrap();
        child.signal(signal);
        for (kind, mut stream) in [("a download", download), ("an idle connection", idle)] {
            match io::copy(&mut stream, &mut io::sink()) {
                Ok(_) => clean_ends.push(format!("{kind} after {name}")),
                Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
            }
        }
        child.wait();
    }
    assert!(clean_ends.is_empty(), "these ended cleanly: {clean_ends:?}");
}

#[test]
fn out_of_descriptors_the_hint_is_to_raise_the_limit() {
    let (home, _aws) = aws::start();
    let line = format!("ulimit -n 64; exec adit tunnel web-1 --json -L {}", echo());
    let mut child = home.command("sh").args(["-c", &line]).spawn();
    let port = local_port(&child.wait_for_lines(1)[0]);
    let crowd: Vec<TcpStream> = (0..100).map(|_| connect(port)).collect();
    child.wait_for("warning");
    drop(crowd);
    let served = exchange(&connect(port), &noise(1000));
    child.signal(Signal::INT);
    child.wait().does_not_say("--any-user").says("ulimit -n");
    served.expect("a connection should wait for a free descriptor");
}

#[test]
fn an_old_agent_dials_again_for_data_and_for_nothing_else() {
    let (home, aws) = aws::start_with(Config {
        agent_version: "3.0.196.0".into(),
        ..Config::default()
    });
    let (note, requests) = mpsc::channel();
    let server = serve(move |mut stream| {
        let mut request = [0];
        let length = stream.read(&mut request).unwrap();
        // It waits for the agent to close its side, so the next byte cannot reach this connection.
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        drop(io::copy(&mut stream, &mut io::sink()));
        drop(note.send(request[..length].to_vec()));
    });
    let (child, port) = tunnel(&home, server, &[]);
    let mut client = connect(port);
    for request in [b"a", b"b"] {
        client.write_all(request).unwrap();
        // The session with which the tunnel checks the way sends nothing.
        while requests.recv_timeout(DEADLINE).unwrap() != request {}
    }
    drop(client);
    wait_until("the session has ended", || aws.open_sessions() == 0);
    drop(child);
    assert_nothing_left(&home, &aws);
    assert_eq!(requests.try_iter().count(), 0);
}
