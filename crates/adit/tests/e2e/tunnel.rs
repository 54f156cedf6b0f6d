//! `adit tunnel` and `adit proxy`.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use adit_sandbox::{Break, Config, Fault, Power};

use crate::support::aws::{self, RTT, WEB_1, WEB_2, assert_nothing_left, noise};
use crate::support::command::Signal;
use crate::support::ports::{ClosedPort, free_port};
use crate::support::servers::{connect, echo, exchange, local_port, serve, tunnel};
use crate::support::sshd::Sshd;
use crate::support::{DEADLINE, wait_until};

#[test]
fn several_forwards_share_a_command_and_end_with_it() {
    let (home, aws) = aws::start();
    let (first, second, fixed) = (
        echo(),
        serve(|mut stream| stream.write_all(b"second\n").unwrap()),
        free_port(),
    );
    let script = format!(
        "exec 3<>/dev/tcp/$ADIT_HOST/$ADIT_PORT; echo first >&3; head -1 <&3; cat </dev/tcp/127.0.0.1/{fixed}; exit 42"
    );
    let forwards = [
        format!("-L{first}"),
        format!("-L127.0.0.1:{fixed}:db.localhost:{second}"),
    ];
    let output = home
        .adit(["tunnel", WEB_1, "--reason", "a test"])
        .args(forwards)
        .args(["--", "bash", "-c", &script])
        .run()
        .exits_with(42);
    assert_eq!(
        (output.stdout_text().as_str(), output.stderr_text().as_str()),
        ("first\nsecond\n", "")
    );
    assert_nothing_left(&home, &aws);
    for request in aws.requests() {
        assert!(
            request.caller.ends_with("user/sandbox"),
            "{} was not signed",
            request.action
        );
        assert!(request.action != "ssm:StartSession" || request.parameters["Reason"] == "a test");
    }
    assert_eq!(
        (
            aws.count("ssmmessages:OpenDataChannel"),
            aws.count("ssm:TerminateSession")
        ),
        (2, 2)
    );
}

#[test]
fn eight_megabytes_cross_each_way_while_the_socket_is_cut_every_two_seconds() {
    let (home, aws) = aws::start_with(Config {
        round_trip: RTT,
        cut_every: Some(Duration::from_secs(2)),
        ..Config::default()
    });
    let (_tunnel, port) = tunnel(&home, echo(), &[]);
    exchange(&connect(port), &noise(8_000_000)).unwrap();
    assert!(aws.count("ssm:ResumeSession") >= 3);
    assert_eq!(aws.count("ssm:StartSession"), 1);
}

#[test]
fn a_half_close_keeps_the_reply_and_a_full_close_reaches_the_destination() {
    let (home, _aws) = aws::start();
    let (report, reports) = mpsc::channel();
    let server = serve(move |mut stream| {
        let mut request = [0; 4];
        stream.read_exact(&mut request).unwrap();
        if request == *b"slow" {
            // No event can replace this pause: the protocol cannot tell the server of a half-close.
            thread::sleep(Duration::from_secs(2));
            return stream.write_all(b"reply").unwrap();
        }
        report
            .send(std::io::read_to_string(stream).unwrap())
            .unwrap();
    });
    let (_tunnel, port) = tunnel(&home, server, &["--any-user"]);
    let mut stream = connect(port);
    stream.write_all(b"slow").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(stream).unwrap(), "reply");

    connect(port).write_all(b"sink and forget").unwrap();
    assert_eq!(
        reports.recv_timeout(Duration::from_secs(20)).unwrap(),
        " and forget"
    );
}

#[test]
fn what_a_command_sent_just_before_its_exit_is_delivered() {
    let (home, aws) = aws::start_with(Config {
        round_trip: RTT,
        ..Config::default()
    });
    let (report, reports) = mpsc::channel();
    let server = serve(move |mut stream| {
        report
            .send(std::io::copy(&mut stream, &mut std::io::sink()).unwrap())
            .unwrap()
    });
    let script = "head -c 2000000 /dev/zero >/dev/tcp/$ADIT_HOST/$ADIT_PORT";
    home.adit([
        "tunnel",
        "web-1",
        "-L",
        &server.to_string(),
        "--",
        "bash",
        "-c",
        script,
    ])
    .run()
    .succeeds();
    assert_eq!(reports.recv_timeout(DEADLINE).unwrap(), 2_000_000);
    assert_nothing_left(&home, &aws);
}

#[test]
fn after_a_reboot_open_connections_are_reset_and_the_next_gets_a_new_session() {
    let (home, aws) = aws::start();
    let (mut child, port) = tunnel(&home, echo(), &["--wait", "1m"]);
    let mut before = connect(port);
    exchange(&before, b"before").unwrap();
    aws.instance(1).reboot();
    assert_eq!(
        before.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    exchange(&connect(port), b"after").unwrap();
    child.wait_for("broke: the session with i-00000000000000001 has ended");
    child.signal(Signal::INT);
    child.wait().succeeds();
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_session_that_timed_out_while_idle_is_replaced_without_a_word() {
    let (home, aws) = aws::start_with(Config {
        idle_timeout: Duration::from_secs(2),
        ..Config::default()
    });
    let (mut child, port) = tunnel(&home, echo(), &[]);
    let with_a_session = child.descriptors();
    wait_until("the session has timed out", || aws.open_sessions() == 0);
    wait_until("adit has closed its socket", || {
        child.descriptors() < with_a_session
    });
    exchange(&connect(port), b"again").unwrap();
    assert_eq!(child.so_far().stderr_text(), "");
}

#[test]
fn a_silent_socket_is_replaced_with_renewed_credentials() {
    let (home, aws) = aws::start();
    let (_tunnel, port) = tunnel(
        &home,
        echo(),
        &["--role-arn", "arn:aws:iam::123456789012:role/deploy"],
    );
    let stream = connect(port);
    exchange(&stream, b"before").unwrap();
    aws.expire_credentials();
    aws.silence_sockets();
    exchange(&stream, &noise(100_000)).unwrap();
    assert_eq!(
        (aws.count("ssm:StartSession"), aws.count("sts:AssumeRole")),
        (1, 2)
    );
}

#[test]
fn a_booting_instance_is_waited_for_and_throttling_is_outlasted() {
    let (home, aws) = aws::start_with(Config {
        boot: Duration::from_secs(2),
        ..Config::default()
    });
    aws.fail(
        "ssm:StartSession",
        4,
        Fault::Refuse(400, "ThrottlingException"),
    );
    let (_tunnel, port) = tunnel(&home, echo(), &["--wait", "1m", "--sessions", "5"]);
    exchange(&connect(port), b"up").unwrap();
    assert_eq!(aws.open_sessions(), 5);
}

#[test]
fn a_connection_beside_a_download_gets_a_session_of_its_own() {
    let (home, aws) = aws::start();
    let (_tunnel, port) = tunnel(&home, echo(), &[]);
    let (idle, bulk) = (connect(port), connect(port));
    exchange(&idle, b"light use").unwrap();
    exchange(&bulk, b"light use").unwrap();
    assert_eq!(aws.open_sessions(), 1);
    exchange(&bulk, &noise(1_000_000)).unwrap();
    exchange(&connect(port), b"beside").unwrap();
    assert_eq!(aws.open_sessions(), 2);
}

#[test]
fn old_agents_work_too() {
    for version in ["2.3.1000.0", "3.1.1000.0"] {
        let (home, _aws) = aws::start_with(Config {
            agent_version: version.into(),
            ..Config::default()
        });
        let (_tunnel, port) = tunnel(&home, echo(), &[]);
        let streams = [connect(port), connect(port)];
        for stream in &streams {
            exchange(stream, &noise(5000)).unwrap();
        }
    }
}

#[test]
fn a_hop_is_any_instance_that_is_there() {
    let (home, aws) = aws::start();
    aws.instance(1).reboot();
    let mut child = home
        .adit([
            "tunnel",
            "tag:Role=web",
            "--json",
            "-L",
            &format!("db.localhost:{}", echo()),
        ])
        .spawn();
    exchange(&connect(local_port(&child.wait_for_lines(1)[0])), b"hop").unwrap();
}

#[test]
fn a_refusing_port_or_unknown_host_resets_the_connection_and_is_explained() {
    let (home, _aws) = aws::start();
    let closed = ClosedPort::new();
    let (mut child, port) = tunnel(&home, closed.port(), &["-L", "nowhere.invalid:5432"]);
    for port in [port, local_port(&child.wait_for_lines(2)[1])] {
        assert_eq!(
            connect(port).read(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
    child.wait_for(&format!(
        "the instance could not connect to port {} of web-1",
        closed.port()
    ));
    child.wait_for("lookup nowhere.invalid: no such host");
    home.adit(["proxy", "web-1", &closed.port().to_string()])
        .open_stdin()
        .run()
        .exits_with(255)
        .says("could not connect to port");
}

#[test]
fn each_mistake_gets_its_cause_and_the_next_step() {
    let (home, aws) = aws::start();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("{}:22", taken.local_addr().unwrap().port());
    aws.instance(2).set_power(Power::ConnectionLost);
    for (arguments, code, cause, step) in [
        (
            &["web-1", "-L", "22:"][..],
            2,
            "a part of it is empty",
            "5432:db.internal:5432",
        ),
        (
            &["web-1", "-L", "22", "--wait", "5"],
            2,
            "it has no unit",
            "such as 500ms",
        ),
        (
            &["web-1", "-L", "a/b:22"],
            2,
            "is not a host name",
            "Give the host alone",
        ),
        (
            &["web-1", "-L", &in_use],
            1,
            "Address already in use",
            "Choose another local port",
        ),
        (
            &["web-9", "-L", "22"],
            1,
            "no instance in us-east-1 matches web-9",
            "adit ls",
        ),
        (
            &["tag:Role=web", "-L", "22"],
            2,
            "matches 2 instances",
            WEB_2,
        ),
        (
            &[WEB_2, "-L", "22"],
            1,
            "TargetNotConnected",
            "adit doctor --target",
        ),
        (
            &[WEB_2, "-L", "22", "--wait", "1s", "--", "true"],
            255,
            "TargetNotConnected",
            "Waited 1s",
        ),
        (
            &["web-1", "-L", "22", "--document", "Mine"],
            1,
            "InvalidDocument",
            "Check that the session document Mine exists",
        ),
        (
            &["web-1", "-L", "22", "--", "no-such-program"],
            255,
            "cannot run no-such-program",
            "No such file",
        ),
    ] {
        home.adit(["tunnel"])
            .args(arguments)
            .run()
            .exits_with(code)
            .says(cause)
            .says(step);
    }
    aws.deny("ssm:StartSession");
    home.adit(["tunnel", "web-1", "-L22"])
        .run()
        .exits_with(1)
        .says("AWS denied ssm:StartSession")
        .says("AWS-StartPortForwardingSession");
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_start_whose_reply_is_lost_is_not_sent_again() {
    let (home, aws) = aws::start();
    aws.fail("ssm:StartSession", 1, Fault::After(Break::Reset));
    home.adit(["tunnel", WEB_1, "-L22"])
        .run()
        .exits_with(1)
        .says("ends at the idle timeout");
    assert_eq!(aws.count("ssm:StartSession"), 1);
}

#[test]
fn a_port_session_is_ended_even_where_terminate_is_denied() {
    let (home, aws) = aws::start_with(Config {
        deny: vec!["ssm:TerminateSession".into()],
        round_trip: RTT,
        ..Config::default()
    });
    home.adit(["tunnel", WEB_1, "-L22", "--", "true"])
        .run()
        .succeeds()
        .says("AWS denied ssm:TerminateSession");
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_detached_tunnel_outside_terraform_prints_its_pid_and_ends_when_idle() {
    let (home, aws) = aws::start();
    let forward = format!("{}:{}", free_port(), echo());
    // The extra descriptor must not be kept either, or this would never return.
    let output = home
        .command("sh")
        .args([
            "-c",
            &format!("adit tunnel web-1 -L {forward} --detach --idle 5s 7>&1"),
        ])
        .run()
        .succeeds();
    assert_eq!(
        output.stdout_text().trim(),
        home.adit_processes()[0].id.as_raw_nonzero().to_string()
    );
    exchange(
        &connect(forward.split(':').next().unwrap().parse().unwrap()),
        b"detached",
    )
    .unwrap();
    assert_nothing_left(&home, &aws);
    home.adit(["tunnel", "web-9", "-L22", "--detach"])
        .run()
        .exits_with(1)
        .says("no instance in us-east-1 matches web-9");
}

#[test]
fn real_ssh_and_scp_work_through_the_proxy() {
    let (home, aws) = aws::start_with(Config {
        round_trip: RTT,
        ..Config::default()
    });
    let sshd = Sshd::start(&home);
    let client = |program| {
        sshd.client(&home, program)
            .arg("-oProxyCommand=adit proxy %h %p")
    };
    let output = client("ssh")
        .args(["web-1", "cat; exit 7"])
        .stdin("hello world")
        .run()
        .exits_with(7);
    assert_eq!(
        (output.stdout_text().as_str(), output.stderr_text().as_str()),
        ("hello world", "")
    );
    home.write("up", noise(500_000));
    client("scp").args(["up", "web-1:file"]).run().succeeds();
    client("scp").args(["web-1:file", "down"]).run().succeeds();
    assert!(std::fs::read(home.join("down")).unwrap() == noise(500_000));
    assert_nothing_left(&home, &aws);
}

#[test]
fn a_connection_beside_bulk_data_gets_its_own_session_which_closes_when_idle() {
    let (home, aws) = aws::start();
    let (_child, port) = tunnel(&home, echo(), &[]);
    let bulk = connect(port);
    exchange(&connect(port), b"ping").unwrap();
    assert_eq!(aws.open_sessions(), 1);
    thread::scope(|scope| {
        let moving = scope.spawn(|| exchange(&bulk, &noise(3_000_000)).unwrap());
        while aws.open_sessions() == 1 && !moving.is_finished() {
            exchange(&connect(port), b"ping").unwrap();
        }
    });
    assert_eq!(aws.open_sessions(), 2);
    wait_until("the extra session has closed", || aws.open_sessions() == 1);
    exchange(&bulk, b"still here").unwrap();
}

mod as_root {
    use super::*;
    use crate::support::assert_root;

    #[test]
    #[ignore = "only root can connect as another user"]
    fn another_user_is_refused_unless_all_are_allowed() {
        assert_root();
        let (home, _aws) = aws::start();
        let server = serve(|mut stream| drop(stream.write_all(b"let in\n")));
        for (flags, expected) in [(&[][..], ""), (&["--any-user"], "let in\n")] {
            let (mut child, port) = tunnel(&home, server, flags);
            let nobody =
                home.command("setpriv")
                    .current_dir("/")
                    .args(["--reuid=65534", "bash", "-c"]);
            assert_eq!(
                nobody
                    .arg(format!("cat </dev/tcp/127.0.0.1/{port}"))
                    .run()
                    .stdout_text(),
                expected
            );
            if expected.is_empty() {
                child.wait_for("it belongs to another user (uid 65534)");
            }
        }
    }
}

mod soak {
    use super::*;
    use crate::support::soak::{FLAGS, scaled, start, strike_with_faults};

    #[test]
    fn under_random_faults_a_connection_is_whole_or_reset() {
        let (home, aws) = start();
        let (_child, port) = tunnel(&home, echo(), &FLAGS);
        let (mut random, rounds, mut whole) = (fastrand::Rng::with_seed(8), scaled(3, 30), 0);
        for round in 0..rounds {
            let transfer = thread::spawn(move || exchange(&connect(port), &noise(1_000_000)));
            strike_with_faults(&aws, &mut random, || !transfer.is_finished());
            match transfer.join().unwrap() {
                Ok(()) => whole += 1,
                // The writer may be the one that is told of the reset, and the reader then sees only an end.
                Err(error) => assert!(
                    matches!(
                        error.kind(),
                        ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof
                    ),
                    "round {round}: {error}"
                ),
            }
        }
        eprintln!("measured: {whole} of {rounds} connections whole, and the rest broken");
        assert!(whole > 0);
    }

    #[test]
    fn many_connections_at_once_and_in_a_row_leave_nothing_behind() {
        let (home, _aws) = aws::start_with(Config {
            record: false,
            ..Config::default()
        });
        let (child, port) = tunnel(&home, echo(), &[]);
        let in_a_row = |count| (0..count).for_each(|_| exchange(&connect(port), b"ping").unwrap());
        in_a_row(100);
        let descriptors = child.descriptors();
        let crowd = || {
            let streams: Vec<_> = (0..scaled(200, 500)).map(|_| connect(port)).collect();
            for mut stream in &streams {
                stream.write_all(b"crowd").unwrap();
            }
            for mut stream in streams {
                stream.read_exact(&mut [0; 5]).unwrap();
            }
            in_a_row(100);
        };
        // The allocator keeps what the first crowd needed.
        crowd();
        let memory = child.memory("VmRSS");
        in_a_row(scaled(300, 10_000));
        let after_row = child.memory("VmRSS");
        (0..scaled(0, 3)).for_each(|_| crowd());
        wait_until("the descriptors are closed", || {
            child.descriptors() <= descriptors
        });
        let at_end = child.memory("VmRSS");
        eprintln!(
            "measured: {memory} KiB after the first crowd, {after_row} after the row, {at_end} at the end"
        );
        assert!(after_row < memory + 1024);
        // How much a crowd needs depends on how many of its connections happen to be busy together.
        assert!(at_end < memory + memory / 4);
    }

    #[test]
    fn a_stalled_reader_or_destination_loses_no_byte_and_fills_no_memory() {
        let (stall, size) = (
            Duration::from_secs(scaled(8, 60) as u64),
            scaled(9, 64) * 1_000_000,
        );
        let (home, _aws) = aws::start_with(Config {
            record: false,
            ..Config::default()
        });
        let receive = move |stream: &std::net::TcpStream| {
            thread::sleep(stall);
            let mut bytes = Vec::new();
            stream.take(size as u64).read_to_end(&mut bytes).unwrap();
            bytes == noise(size)
        };
        let source = serve(move |mut stream| stream.write_all(&noise(size)).unwrap());
        let sink = serve(move |mut stream| stream.write_all(&[receive(&stream).into()]).unwrap());
        let (mut child, download) = tunnel(&home, source, &["-L", &sink.to_string()]);
        let (mut upload, memory) = (
            connect(local_port(&child.wait_for_lines(2)[1])),
            child.memory("VmHWM"),
        );
        thread::scope(|scope| {
            scope.spawn(|| assert!(receive(&connect(download))));
            upload.write_all(&noise(size)).unwrap();
            assert_eq!(std::io::read_to_string(&upload).unwrap(), "\x01");
        });
        eprintln!(
            "measured: the peak rose by {} KiB",
            child.memory("VmHWM") - memory
        );
        assert!(child.memory("VmHWM") < memory + 16 * 1024);
    }
}
