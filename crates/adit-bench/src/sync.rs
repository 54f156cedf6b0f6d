//! `adit cp` as a sync, beside rsync through the official plugin.

use std::fs;
use std::path::Path;

use crate::rig::{INSTANCE, Rig};
use crate::{Row, in_turns};

const PEER: &str = "rsync -az";
const WAYS: [&str; 2] = ["up", "down"];

/// Returns the operands that copy `from` to `to`, in the direction `way`. The instance's files are
/// this computer's, so both directions can use the same paths.
fn operands(way: &str, from: &str, to: &str) -> String {
    match way {
        "up" => format!("$HOME/{from} {INSTANCE}:$HOME/{to}"),
        _ => format!("{INSTANCE}:$HOME/{from} $HOME/{to}"),
    }
}

/// Returns the command with which a contender copies `from` into the directory `to`.
fn command(rig: &Rig, contender: usize, way: &str, from: &str, to: &str) -> String {
    let operands = operands(way, from, to);
    if contender == 0 {
        return format!("adit cp -r {operands}");
    }
    let ssh = rig.ssh_options();
    format!("rsync -az -e \"ssh {ssh}\" {operands}")
}

/// Makes an empty directory that the sshd's user can write in too.
pub fn clear(rig: &Rig, folder: &str) {
    rig.time(&format!("rm -rf {folder}; mkdir -m 777 {folder}; sync"));
}

/// Writes `count` files of random bytes, a hundred to a directory.
pub fn write_tree(root: &Path, count: usize, size: usize) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut content = vec![0; size];
    for number in 0..count {
        let folder = root.join(format!("d{}", number / 100));
        fs::create_dir_all(&folder).unwrap();
        random.fill(&mut content);
        fs::write(folder.join(format!("file-{number}")), &content).unwrap();
    }
}

/// Measures trees of small files: the first copy, one with no change, and one with ten.
pub fn small_files(rig: &Rig) -> Vec<Row> {
    let mut rows = Vec::new();
    for count in [1000, 5000] {
        let tree = format!("tree{count}");
        write_tree(&rig.home.path().join(&tree), count, 3000);
        for way in WAYS {
            let folder = |contender| format!("copy{contender}");
            let copy = |contender| {
                let seconds = rig.time(&command(rig, contender, way, &tree, &folder(contender)));
                rig.time(&format!("diff -r {tree} {}/{tree}", folder(contender)));
                [seconds]
            };
            let mut add = |what: &str, [[adit], [peer]]: [[f64; 1]; 2]| {
                let work = format!("{count} files of 3 kB, {what}, {way}");
                rows.push(Row::new(work, "s", adit, (PEER, peer)));
            };
            let first = in_turns(1, |contender| {
                clear(rig, &folder(contender));
                copy(contender)
            });
            add("first copy", first);
            if count < 5000 {
                continue;
            }
            add("unchanged", in_turns(5, copy));
            let changed = in_turns(5, |contender| {
                rig.time(&format!(
                    "for n in $(seq 0 500 4500); do head -c 3000 /dev/urandom >{tree}/d$((n / 100))/file-$n; done"
                ));
                copy(contender)
            });
            add("10 changed", changed);
        }
    }
    rows
}

/// Measures 30 MB in twenty files, against the same in one.
pub fn mid_size_files(rig: &Rig) -> Vec<Row> {
    write_tree(&rig.home.path().join("twenty"), 20, 1_500_000);
    rig.time("cat twenty/*/* >one");
    let row = |way| {
        let [[twenty], [one]] = in_turns(3, |contender| {
            clear(rig, "copy");
            [rig.time(&command(rig, 0, way, ["twenty", "one"][contender], "copy"))]
        });
        let work = format!("20 files of 1.5 MB, {way}");
        Row::new(work, "s", twenty, ("one file of 30 MB", one))
    };
    WAYS.map(row).into()
}

/// Measures a first copy of 64 MB that do not compress.
pub fn random_bytes(rig: &Rig) -> Vec<Row> {
    rig.time("head -c 64000000 /dev/urandom >data");
    let row = |way| {
        let [[adit], [peer]] = in_turns(1, |contender| {
            clear(rig, "copy");
            let seconds = rig.time(&command(rig, contender, way, "data", "copy"));
            rig.time("cmp data copy/data");
            [64.0 / seconds]
        });
        let work = format!("64 MB of random bytes, {way}");
        Row::new(work, "MB/s", adit, (PEER, peer))
    };
    WAYS.map(row).into()
}

/// Measures a large file with a small change, and one whose copy was killed near its end.
pub fn large_file(rig: &Rig) -> Vec<Row> {
    const SIZE: u32 = 256_000_000;
    rig.time(&format!("head -c {SIZE} /dev/urandom >data"));
    let change = || {
        rig.time(
            "dd if=/dev/urandom of=data bs=1000000 seek=128 count=1 iflag=fullblock conv=notrunc",
        )
    };
    let mut rows = Vec::new();
    for way in WAYS {
        let adit = command(rig, 0, way, "data", "copy");
        clear(rig, "copy");
        let first = rig.time(&adit);
        let [[changed], [peer]] = in_turns(3, |contender| {
            change();
            let seconds = rig.time(&command(rig, contender, way, "data", "copy"));
            rig.time("cmp data copy/data");
            [seconds]
        });
        let work = format!("256 MB with 1 MB changed, {way}");
        rows.push(Row::new(&work, "s", changed, ("adit's first copy", first)));
        rows.push(Row::new(work, "s", changed, (PEER, peer)));

        clear(rig, "copy");
        // The partial file has holes, so its blocks on the disk say how much has arrived.
        let blocks = SIZE / 512 / 10 * 9;
        rig.time(&format!(
            "{adit} & until [ \"$(stat -c %b copy/.adit-*.part 2>/dev/null || echo 0)\" -ge {blocks} ]; \
             do kill -0 $!; sleep 0.05; done; kill -KILL $!; sleep 1; {adit} --json >report; cmp data copy/data"
        ));
        let report = fs::read(rig.home.path().join("report")).unwrap();
        let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
        rows.push(Row::new(
            format!("256 MB killed at 90%, sent by the next copy, {way}"),
            "MB",
            report["bytes_sent"].as_f64().unwrap() / 1e6,
            ("the whole", f64::from(SIZE) / 1e6),
        ));
    }
    rows
}

/// Measures the peak memory for many files and for one huge file, against a tenth of each.
///
/// Of the huge file, one part in fifty is random and the rest is a hole, so that it takes minutes.
pub fn memory(rig: &Rig) -> Vec<Row> {
    for times in [1, 10] {
        let tree = rig.home.path().join(format!("many{times}"));
        write_tree(&tree, 5000 * times, 1000);
        rig.time(&format!(
            "head -c {times}0000000 /dev/urandom >huge{times}; truncate -s {} huge{times}",
            times * 500_000_000
        ));
    }
    let mut rows = Vec::new();
    for (name, what) in [("many", "50,000 files of 1 kB"), ("huge", "A file of 5 GB")] {
        for way in WAYS {
            clear(rig, "copy");
            for turn in ["first copy", "unchanged"] {
                let [tenth, whole] = [1, 10].map(|times| {
                    let script = command(rig, 0, way, &format!("{name}{times}"), "copy");
                    rig.time_and_peak_memory(&script, "adit")
                });
                let work = format!("{what}, {turn}, {way}");
                rows.push(Row::new(work, "s", whole[0], ("a tenth of it", tenth[0])));
                let work = "Peak memory in that";
                rows.push(Row::new(work, "MiB", whole[1], ("a tenth of it", tenth[1])));
            }
        }
    }
    rows
}
