//! Copies, the doctor's scans, and growth with size.

use std::fs::File;
use std::io::{BufWriter, Write};

use crate::rig::{INSTANCE, Rig};
use crate::{Row, in_turns, terraform};

/// A web server's log, which gzip shrinks about five times.
fn write_log(rig: &Rig, name: &str, megabytes: usize) {
    let mut file = BufWriter::new(File::create(rig.home.path().join(name)).unwrap());
    let mut random = fastrand::Rng::with_seed(7);
    let mut left = megabytes * 1_000_000;
    while left > 0 {
        let user = random.u32(..100_000);
        let request = random.u64(..) >> 8;
        let milliseconds = random.u32(..900);
        let path = random
            .choice(["/api/orders", "/api/users", "/health", "/static/app.js"])
            .unwrap();
        let line = format!(
            "2026-01-02T03:{:02}:{:02}.{milliseconds:03}Z [INFO] http: GET {path} status=200 user={user} request={request:014x} took={}ms\n",
            left / 6_000_000 % 60,
            left / 100_000 % 60,
            random.u8(..)
        );
        file.write_all(&line.as_bytes()[..line.len().min(left)])
            .unwrap();
        left = left.saturating_sub(line.len());
    }
}

/// The file `data` goes up and comes back.
fn copy(rig: &Rig, what: &str, megabytes: f64, peer: &'static str) -> Vec<Row> {
    let [adit, other] = in_turns(1, |contender| {
        let program = if contender == 0 {
            "adit cp".to_owned()
        } else {
            format!("{peer} {}", rig.ssh_options())
        };
        let speeds = [
            format!("data {INSTANCE}:data"),
            format!("{INSTANCE}:data back"),
        ]
        .map(|paths| megabytes / rig.time(&format!("{program} {paths}")));
        rig.time("cmp data back; rm back");
        speeds
    });
    ["up", "down"]
        .into_iter()
        .enumerate()
        .map(|(figure, way)| {
            Row::new(
                format!("Copy {megabytes} MB of {what}, {way}"),
                "MB/s",
                adit[figure],
                (peer, other[figure]),
            )
        })
        .collect()
}

/// Measures copies of bytes that do not compress, against scp.
pub fn copy_random(rig: &Rig) -> Vec<Row> {
    rig.time("head -c 64000000 /dev/urandom >data");
    copy(rig, "random bytes", 64.0, "scp")
}

/// Measures copies of a log, against scp with compression.
pub fn copy_text(rig: &Rig) -> Vec<Row> {
    write_log(rig, "data", 256);
    rig.time("head -c 10000000 data | gzip >sample");
    let shrinks = 1e7 / rig.home.path().join("sample").metadata().unwrap().len() as f64;
    copy(
        rig,
        &format!("log text ({shrinks:.1} to 1)"),
        256.0,
        "scp -C",
    )
}

/// Measures the scan of a large provider, against grep.
pub fn doctor(rig: &Rig) -> Vec<Row> {
    let provider = format!(
        "$(find {}/target/tools/aws-provider/plugins -type f -size +100M)",
        rig.repository.display()
    );
    let scripts = [
        format!("adit doctor {provider}"),
        format!("LC_ALL=C grep -c \"$(printf '\\037\\213\\010')\" {provider}"),
    ];
    rig.time(&scripts[1]);
    let [adit, grep] = in_turns(5, |contender| {
        rig.time_and_peak_memory(&scripts[contender], ["adit", "grep"][contender])
    });
    vec![
        Row::new(
            "Scan hashicorp/aws for nested plugins",
            "s",
            adit[0],
            ("grep -c", grep[0]),
        ),
        Row::new("Peak memory in that", "MiB", adit[1], ("grep -c", grep[1])),
    ]
}

/// Measures each job at ten times its usual size, against the usual size.
pub fn scale(rig: &Rig) -> Vec<Row> {
    type Work<'a> = (&'a str, &'a dyn Fn(usize) -> [f64; 2]);
    let adit = |script: String| rig.time_and_peak_memory(&script, "adit");
    let works: [Work<'_>; 5] = [
        ("Copy 256 MB of random bytes up", &|times| {
            rig.time(&format!(
                "head -c {} /dev/urandom >data{times}",
                times * 25_600_000
            ));
            adit(format!("adit cp data{times} {INSTANCE}:"))
        }),
        ("Copy 256 MB of random bytes down", &|times| {
            adit(format!("adit cp {INSTANCE}:data{times} back"))
        }),
        ("10 MB of a command's output", &|times| {
            adit(format!(
                "adit exec {INSTANCE} -- head -c {times}000000 /dev/zero >/dev/null"
            ))
        }),
        ("Read a 500 MB log", &|times| {
            write_log(rig, "log", 50 * times);
            adit("adit doctor --log log".to_owned())
        }),
        ("Apply 200 adit_exec resources", &|times| {
            terraform::many_resources(rig, 20 * times)
        }),
    ];
    let rows = |(work, measure): Work<'_>| {
        let usual = measure(1);
        let large = measure(10);
        [
            Row::new(work, "s", large[0], ("a tenth of it", usual[0])),
            Row::new(
                "Peak memory in that",
                "MiB",
                large[1],
                ("a tenth of it", usual[1]),
            ),
        ]
    };
    works.into_iter().flat_map(rows).collect()
}
