//! `adit tunnel -D` beside `adit tunnel -L`.

use std::io::{Read, Write};
use std::time::Instant;

use crate::rig::{INSTANCE, Rig, free_port};
use crate::tunnels::{connect, serve, transfer};
use crate::{Row, in_turns};

const HOST: &str = "db.localhost";
const CONNECTIONS: usize = 100;

/// Measures short connections to one destination, one after another, from the command's start.
pub fn short_connections(rig: &Rig) -> Vec<Row> {
    let [proxy, forward] = in_turns(5, |contender| {
        let is_proxy = contender == 0;
        let (local, remote) = (free_port(), serve());
        let flag = if is_proxy {
            format!("-D {local}")
        } else {
            format!("-L {local}:{HOST}:{remote}")
        };
        let start = Instant::now();
        let script = format!("ADIT_LOG=debug exec adit tunnel {INSTANCE} {flag} --json 2>log");
        let _tunnel = rig.spawn(&script, "local_port");
        for _ in 0..CONNECTIONS {
            let mut stream = connect(local);
            if is_proxy {
                let head = [5, 1, 0, 3, HOST.len().try_into().unwrap()];
                let request = [&head, HOST.as_bytes(), &remote.to_be_bytes()].concat();
                for (message, reply_length) in [(&[5, 1, 0][..], 2), (&request, 10)] {
                    let mut reply = vec![0; reply_length];
                    stream.write_all(message).unwrap();
                    stream.read_exact(&mut reply).unwrap();
                    assert_eq!(reply[1], 0);
                }
            }
            transfer(&stream, 0, 100);
        }
        let seconds = start.elapsed().as_secs_f64();
        let log = std::fs::read_to_string(rig.home.path().join("log")).unwrap();
        [seconds, log.matches("\"StartSession\"").count() as f64]
    });
    vec![
        Row::new(
            "100 short connections through -D",
            "s",
            proxy[0],
            ("-L", forward[0]),
        ),
        Row::new("Sessions that they start", "", proxy[1], ("-L", forward[1])),
    ]
}
