//! `adit tunnel` beside the aws CLI with its plugin.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::{INSTANCE, Rig, Running, free_port};
use crate::{Row, in_turns, median};

const PEER: &str = "aws CLI and plugin";
const MEGABYTE: u64 = 1_000_000;

/// For each line `UP DOWN`, reads so many bytes and then writes so many.
pub fn serve() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = |stream: TcpStream| -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let mut reader = BufReader::new(&stream);
        loop {
            let line = reader.by_ref().lines().next()?.ok()?;
            let (up, down) = line.split_once(' ')?;
            io::copy(&mut reader.by_ref().take(up.parse().ok()?), &mut io::sink()).ok()?;
            io::copy(&mut io::repeat(7).take(down.parse().ok()?), &mut &stream).ok()?;
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || answer(stream));
        }
    });
    port
}

fn open(rig: &Rig, contender: usize, sessions: usize) -> (Running, u16) {
    open_with(rig, contender, &format!("--sessions {sessions}"))
}

fn open_with(rig: &Rig, contender: usize, flags: &str) -> (Running, u16) {
    let local = free_port();
    let remote = serve();
    let (script, ready) = match contender {
        0 => (
            format!("exec adit tunnel {INSTANCE} -L {local}:{remote} {flags} --json"),
            "local_port",
        ),
        _ => (
            format!(
                "exec aws ssm start-session --target {INSTANCE} --document-name AWS-StartPortForwardingSession --parameters portNumber={remote},localPortNumber={local} 2>&1"
            ),
            "Waiting for connections",
        ),
    };
    (rig.spawn(&script, ready).0, local)
}

pub fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream
        .set_nodelay(true)
        .and(stream.set_read_timeout(Some(Duration::from_mins(2))))
        .unwrap();
    stream
}

/// Sends and receives so many bytes, and returns the seconds that it took.
pub fn transfer(mut stream: &TcpStream, up: u64, down: u64) -> f64 {
    let start = Instant::now();
    stream
        .write_all(format!("{up} {down}\n").as_bytes())
        .unwrap();
    io::copy(&mut io::repeat(7).take(up), &mut stream).unwrap();
    assert_eq!(
        io::copy(&mut stream.take(down), &mut io::sink()).unwrap(),
        down
    );
    start.elapsed().as_secs_f64()
}

fn round_trip_ms(port: u16) -> f64 {
    let stream = connect(port);
    median((0..11).map(|_| 1000.0 * transfer(&stream, 0, 1)).collect())
}

/// Measures the start, memory, speed and latency of a tunnel with one session.
pub fn single(rig: &Rig) -> Vec<Row> {
    let [[first_byte], [peers_first_byte]] = in_turns(5, |contender| {
        let start = Instant::now();
        let (_tunnel, port) = open(rig, contender, 1);
        transfer(&connect(port), 0, 1);
        [start.elapsed().as_secs_f64()]
    });
    let [adit, peer] = in_turns(3, |contender| {
        let (_tunnel, port) = open(rig, contender, 1);
        let idle = round_trip_ms(port);
        let stream = connect(port);
        let down = 3.0 / transfer(&stream, 0, 3 * MEGABYTE);
        let up = 3.0 / transfer(&stream, 3 * MEGABYTE, 1);
        let memory = rig
            .peaks(&["adit", "aws", "python", "session-manager"])
            .iter()
            .sum();
        let beside = thread::scope(|scope| {
            scope.spawn(|| {
                (&stream)
                    .write_all(b"0 100000000\n")
                    .and_then(|()| io::copy(&mut &stream, &mut io::sink()))
            });
            thread::sleep(Duration::from_secs(1));
            let beside = round_trip_ms(port);
            stream.shutdown(Shutdown::Both).map(|()| beside).unwrap()
        });
        [memory, down, up, beside, idle]
    });
    let names = [
        ("Peak memory of one tunnel", "MiB"),
        ("One stream, down", "MB/s"),
        ("One stream, up", "MB/s"),
        ("Round trip beside a download", "ms"),
        ("Round trip, idle", "ms"),
    ];
    let rows = names
        .into_iter()
        .enumerate()
        .map(|(figure, (work, unit))| Row::new(work, unit, adit[figure], (PEER, peer[figure])));
    std::iter::once(Row::new(
        "Command start to first byte",
        "s",
        first_byte,
        (PEER, peers_first_byte),
    ))
    .chain(rows)
    .collect()
}

/// Measures one upload in payloads of 32 KiB, which only the sandbox is known to take.
pub fn large_payloads(rig: &Rig) -> Vec<Row> {
    let [[adit], [peer]] = in_turns(3, |contender| {
        let (_tunnel, port) = open_with(rig, contender, "--frame-size 32768");
        let megabytes = [64, 4][contender];
        [megabytes as f64 / transfer(&connect(port), megabytes * MEGABYTE, 1)]
    });
    let work = "One stream, up, --frame-size 32768 (unproven on AWS)";
    vec![Row::new(work, "MB/s", adit, (PEER, peer))]
}

/// Measures eight downloads at once through one tunnel.
pub fn parallel(rig: &Rig) -> Vec<Row> {
    let [[adit], [peer]] = in_turns(1, |contender| {
        let (_tunnel, port) = open(rig, contender, 8);
        let start = Instant::now();
        let downloads: Vec<_> = (0..8)
            .map(|_| connect(port))
            .map(|stream| thread::spawn(move || transfer(&stream, 0, 8 * MEGABYTE)))
            .collect();
        // This plugin's sessions end when it has sent nothing for half a minute.
        let mut heard = Instant::now();
        while !downloads.iter().all(thread::JoinHandle::is_finished) {
            if heard.elapsed() > Duration::from_secs(15) {
                heard = connect(port)
                    .write_all(b"0 0\n")
                    .map(|()| Instant::now())
                    .unwrap();
            }
            thread::sleep(Duration::from_millis(20));
        }
        assert!(
            downloads
                .into_iter()
                .all(|download| download.join().is_ok())
        );
        [64.0 / start.elapsed().as_secs_f64()]
    });
    vec![Row::new(
        "8 parallel downloads of 8 MB, --sessions 8",
        "MB/s",
        adit,
        (PEER, peer),
    )]
}
