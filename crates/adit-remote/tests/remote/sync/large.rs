//! Large files: blocks, resuming, lost sessions and partial files.

use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use adit_core::{Effect, ErrorKind};
use adit_remote::files::{self, Content, Mode, Options, Placement, RemotePath, Transfer, Upload};

use super::faults::Faults;
use super::property::wait_for_quiet;
use super::rig::{Rig, Way, mode, names, recursive, write};
use crate::support::{Userland, noise};

const SIZE: usize = 3 << 20;
const BLOCK: usize = 64 << 10;

fn losing(after: &[usize]) -> Arc<Faults> {
    Arc::new(Faults {
        lose_after: after.to_vec().into(),
        ..Faults::default()
    })
}

#[test]
#[ignore = "slow, so .ci/run asks for it"]
fn only_the_blocks_that_differ_travel() {
    let busybox = Rig::new(Userland::Busybox, Way::Up);
    for rig in Rig::both_ways().into_iter().chain([busybox]) {
        let old = noise(24 * BLOCK);
        let mut edited = old.clone();
        edited[10 * BLOCK] ^= 1;
        for (new, placement, blocks) in [
            (old.clone(), Placement::Rename, 0),
            (edited.clone(), Placement::Rename, 1),
            (edited, Placement::InPlace, 1),
            ([&old[..], &old[..2 * BLOCK]].concat(), Placement::Rename, 2),
            (old[..20 * BLOCK].to_vec(), Placement::Rename, 0),
            (old[..20 * BLOCK].to_vec(), Placement::InPlace, 0),
        ] {
            write(&rig.to("file"), &old, 0o644);
            write(&rig.from("file"), &new, 0o644);
            let options = Options {
                placement,
                ..Options::default()
            };
            let faults = Arc::default();
            let report = rig.copy_despite(&faults, &["file"], "file", &options);
            assert_eq!(report.unwrap().unwrap().bytes, (blocks * BLOCK) as u64);
            assert!(faults.bytes.load(Ordering::Relaxed) < (blocks + 2) * BLOCK * 4 / 3);
            assert!(fs::read(rig.to("file")).unwrap() == new);
            assert_eq!(names(&rig.to("")), ["file"]);
        }
    }
}

#[test]
#[ignore = "slow, so .ci/run asks for it"]
fn a_killed_copy_leaves_one_private_partial_file_and_the_next_goes_on_from_it() {
    for rig in Rig::both_ways() {
        let content = noise(SIZE);
        write(&rig.from("file"), &content, 0o644);
        write(&rig.to("file"), "old", 0o644);
        for kill_after in [SIZE / 10, SIZE / 10, SIZE * 3 / 4] {
            let faults = Arc::new(Faults {
                kill_after: Some(kill_after),
                ..Faults::default()
            });
            let outcome = rig.copy_despite(&faults, &["file"], "file", &Options::default());
            assert!(outcome.is_none());
            wait_for_quiet(&rig);
            let left = names(&rig.to(""));
            assert_eq!(left.len(), 2, "{left:?}");
            assert_eq!(mode(&rig.to(&left[0])), 0o600);
            assert_eq!(fs::read(rig.to("file")).unwrap(), b"old");
        }
        let report = rig.copy(&["file"], "file", &Options::default()).unwrap();
        assert!(report.bytes < SIZE as u64, "{report:?}");
        assert!(fs::read(rig.to("file")).unwrap() == content);
        assert_eq!(names(&rig.to("")), ["file"]);
    }
}

#[test]
fn partial_files_go_once_they_are_a_day_old() {
    for rig in Rig::both_ways() {
        write(&rig.from("tree/file"), "content", 0o644);
        let [old, recent, foreign] = [
            ".adit-0000000000000000.part",
            ".adit-1111111111111111.part",
            ".adit-notes.part",
        ];
        for (name, hours) in [(old, 25), (recent, 23), (foreign, 25)] {
            let path = rig.to("tree").join(name);
            write(&path, "part", 0o600);
            let time = SystemTime::now() - Duration::from_hours(hours);
            fs::File::open(path).unwrap().set_modified(time).unwrap();
        }
        rig.copy(&["tree"], ".", &recursive()).unwrap();
        assert_eq!(names(&rig.to("tree")), [recent, foreign, "file"]);
    }
}

#[test]
#[ignore = "slow, so .ci/run asks for it"]
fn a_piece_whose_session_is_lost_is_sent_again() {
    for rig in Rig::both_ways() {
        let content = noise(SIZE);
        write(&rig.from("file"), &content, 0o644);
        let faults = losing(&[100_000; 3]);
        let outcome = rig.copy_despite(&faults, &["file"], "file", &Options::default());
        outcome.unwrap().unwrap();
        assert!(faults.lost.load(Ordering::Relaxed) > 0);
        assert!(fs::read(rig.to("file")).unwrap() == content);
    }
}

#[test]
fn a_copy_gives_up_if_every_session_is_lost_and_a_secret_leaves_no_part() {
    let rig = Rig::new(Userland::Dash, Way::Up);
    let content = noise(700_000);
    let outcome = rig.on_host(&losing(&[100_000; 5]), async |host| {
        let path = RemotePath::new("secret").unwrap();
        let file = Upload::new(Content::bytes(content), path, Mode::Exactly(0o600));
        files::upload(host, vec![file], &Transfer::new(1)).await
    });
    let error = outcome.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable, "{error:#}");
    assert_eq!(error.effect(), Effect::Unknown);
    assert_eq!(names(&rig.to("")), [""; 0]);
}

#[test]
fn mid_size_files_share_the_sessions_that_the_machine_allows() {
    for (max_processes, expected) in [(None, 3), (Some(2), 2)] {
        let rig = Rig::new(Userland::Dash, Way::Up);
        for name in ["a", "b", "c", "d"] {
            write(&rig.from("tree").join(name), vec![0; 700_000], 0o644);
        }
        let faults = Arc::new(Faults {
            max_processes,
            ..Faults::default()
        });
        let outcome = rig.copy_despite(&faults, &["tree"], ".", &recursive());
        outcome.unwrap().unwrap();
        assert_eq!(faults.started.load(Ordering::Relaxed), expected);
    }
}

#[test]
fn logs_that_grow_are_copied_as_far_as_they_went() {
    for rig in Rig::both_ways() {
        let logs = [("a", 10), ("b", 10), ("c", 10), ("large", 800_000)];
        for (name, size) in logs {
            write(&rig.from("logs").join(name), noise(size), 0o644);
        }
        let growing = ["logs/b", "logs/large"].map(|path| rig.from(path));
        std::thread::scope(|scope| {
            let copy = scope.spawn(|| rig.copy(&["logs"], ".", &recursive()));
            while !copy.is_finished() {
                for path in &growing {
                    let mut log = fs::File::options().append(true).open(path).unwrap();
                    log.write_all(b"more\n").unwrap();
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            copy.join().unwrap().unwrap();
        });
        for (name, size) in logs {
            let copy = fs::read(rig.to("logs").join(name)).unwrap();
            let source = fs::read(rig.from("logs").join(name)).unwrap();
            assert!(copy.len() >= size && source.starts_with(&copy), "{name}");
        }
    }
}
