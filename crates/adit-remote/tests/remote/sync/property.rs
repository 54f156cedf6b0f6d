//! Random trees and changes, copied through faults and kills, end as they do with rsync.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, UNIX_EPOCH};

use adit_remote::files::{Exclude, Modes, Options, Placement};
use fastrand::Rng;

use super::faults::Faults;
use super::rig::{Rig, Way, open_up, recursive, set_mode, snapshot};
use crate::support::{Userland, tool};

const ROUNDS: usize = 4;
const NAMES: [&[u8]; 14] = [
    b"a",
    b"b",
    b"cache",
    b"x.log",
    b"-rf",
    b".hidden",
    b"two words ",
    b"it's \"$(odd)\" `x`",
    b"*",
    b"line\nbreak\n",
    b"back\\slash%s",
    b"\xff\x81\x01\x7f",
    "é日本".as_bytes(),
    b"\n",
];
const PATTERNS: [&str; 6] = ["*.log", "cache/", "/a", "b/a", "/b/**", "[ab]"];

#[derive(Clone)]
enum Node {
    File(Vec<u8>),
    Directory,
    Link(&'static [u8]),
}

/// Each path with what is there and its mode. A directory sorts before its content.
struct Tree {
    nodes: BTreeMap<PathBuf, (Node, u32)>,
    /// Whether there are files that their owner cannot write to.
    has_read_only_files: bool,
}

impl Tree {
    /// Adds, edits or removes something, or makes it another kind of thing.
    fn change(&mut self, random: &mut Rng) {
        let some = random.choice(self.nodes.keys()).unwrap().clone();
        let is_root = some.as_os_str().is_empty();
        let (node, mode) = self.nodes[&some].clone();
        match (random.u8(..8), node) {
            (0, _) if !is_root => self.nodes.retain(|path, _| !path.starts_with(&some)),
            (1, _) if !is_root => self.put(&some, random),
            (2, node) if !is_root => {
                let mode = self.mode_for(&node, random);
                self.nodes.insert(some, (node, mode));
            }
            (3..6, Node::File(mut content)) => {
                edit(&mut content, random);
                self.nodes.insert(some, (Node::File(content), mode));
            }
            (_, node) => {
                let folder = match node {
                    Node::Directory => &some,
                    _ => some.parent().unwrap(),
                };
                let name = OsStr::from_bytes(random.choice(NAMES).unwrap());
                self.put(&folder.join(name), random);
            }
        }
    }

    fn put(&mut self, path: &Path, random: &mut Rng) {
        self.nodes.retain(|other, _| !other.starts_with(path));
        let node = match random.u8(..10) {
            0..3 => Node::Directory,
            3 => Node::Link(
                random
                    .choice([&b"a"[..], b"..", b"-n\n", b"../../outside"])
                    .unwrap(),
            ),
            _ => Node::File(content(random)),
        };
        let mode = self.mode_for(&node, random);
        self.nodes.insert(path.to_owned(), (node, mode));
    }

    fn mode_for(&self, node: &Node, random: &mut Rng) -> u32 {
        let modes: &[u32] = match node {
            Node::Directory => &[0o755, 0o755, 0o700, 0o777, 0o750, 0o555],
            _ if self.has_read_only_files => &[0o644, 0o600, 0o755, 0o666, 0o444, 0o500],
            _ => &[0o644, 0o600, 0o755, 0o666],
        };
        *random.choice(modes).unwrap()
    }

    /// Builds it afresh. A path always gets the same time, so only its content shows an edit.
    fn build(&self, root: &Path) {
        open_up(root);
        let _ = fs::remove_dir_all(root);
        for (path, (node, _)) in &self.nodes {
            let path = root.join(path);
            match node {
                Node::File(content) => fs::write(path, content),
                Node::Directory => fs::create_dir(path),
                Node::Link(target) => symlink(OsStr::from_bytes(target), path),
            }
            .unwrap();
        }
        for (path, (node, mode)) in self.nodes.iter().rev() {
            if !matches!(node, Node::Link(_)) {
                let time =
                    UNIX_EPOCH + Duration::from_secs(1_000_000 * path.as_os_str().len() as u64);
                let path = root.join(path);
                fs::File::open(&path).unwrap().set_modified(time).unwrap();
                set_mode(&path, *mode);
            }
        }
    }
}

fn content(random: &mut Rng) -> Vec<u8> {
    let length = match random.u8(..12) {
        0 => 0,
        1 => random.usize(500_000..900_000),
        2 => random.usize(..100_000),
        _ => random.usize(..2000),
    };
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    // What a shell or printf might take for more than data.
    if length < 2000 && random.bool() {
        let awkward = b"-%\\'\0\x01\x7f\x81\x8807c\n$`";
        for byte in &mut bytes {
            *byte = awkward[usize::from(*byte) % awkward.len()];
        }
    }
    bytes
}

fn edit(content: &mut Vec<u8>, random: &mut Rng) {
    let place = random.usize(..=content.len());
    match random.u8(..4) {
        0 => content.truncate(place),
        1 => content.insert(place, 7),
        _ if place < content.len() => content[place] ^= 1,
        _ => content.extend(b"more"),
    }
}

/// Does with rsync what `options` ask of adit.
fn rsync(source: &Path, destination: &Path, options: &Options, patterns: &[&str]) {
    let mut command = Command::new(tool("openssh", "rsync"));
    command.env_clear().args(["-rl", "--checksum"]);
    if matches!(options.modes, Modes::Preserve) {
        command.arg("-pt");
    }
    if options.delete {
        command.arg("--delete");
    }
    command.args(patterns.iter().map(|glob| format!("--exclude={glob}")));
    let output = command.arg(source.join("")).arg(destination).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Returns how many sessions were lost and how many copies killed.
fn check(rig: &Rig, seed: u64) -> [usize; 2] {
    let random = &mut Rng::with_seed(seed);
    let is_in_place = random.u8(..4) == 0;
    let mut tree = Tree {
        nodes: BTreeMap::from([(PathBuf::new(), (Node::Directory, 0o755))]),
        has_read_only_files: !is_in_place,
    };
    let (source, copy, model) = (rig.from("source"), rig.to("copy"), rig.to("model"));
    fs::create_dir(rig.to("outside")).unwrap();
    let mut seen = [0, 0];
    for round in 0..ROUNDS {
        let case = format!("seed {seed}, {:?}, round {round}", rig.way);
        for _ in 0..if round == 0 { 40 } else { 15 } {
            tree.change(random);
        }
        tree.build(&source);
        let mut patterns: Vec<&str> = PATTERNS
            .into_iter()
            .filter(|_| random.u8(..8) == 0)
            .collect();
        let is_preserving = random.bool();
        let mut options = Options {
            delete: random.bool(),
            exclude: Exclude::new(&patterns).unwrap(),
            dry_run: true,
            ..recursive()
        };
        if is_preserving {
            options.modes = Modes::Preserve;
        }
        if is_in_place {
            options.placement = Placement::InPlace;
        }

        // Unlike rsync, adit deletes what is in the way only if it is told to.
        let before = snapshot(&copy);
        while let Err(error) = rig.copy(&["source/."], "copy", &options) {
            assert!(error.summary().contains("in the way"), "{case}: {error}");
            assert!(!options.delete || !patterns.is_empty(), "{case}: {error}");
            if std::mem::replace(&mut options.delete, true) {
                patterns.clear();
                options.exclude = Exclude::default();
            }
        }
        assert_eq!(snapshot(&copy), before, "{case}: a dry run");
        options.dry_run = false;
        rsync(&source, &model, &options, &patterns);

        // A kill leaves a closed directory open to its owner, which only -p puts right.
        let has_closed = snapshot(&model).values().any(|it| it.starts_with("40555"))
            || before.values().any(|it| it.starts_with("40555"));
        let mut kill_after = (is_preserving || !has_closed).then(|| random.usize(10_000..120_000));
        loop {
            let losses = (0..random.u8(..3)).map(|_| random.usize(12_000..150_000));
            let faults = Arc::new(Faults {
                lose_after: losses.collect::<Vec<_>>().into(),
                kill_after: kill_after.take(),
                ..Faults::default()
            });
            let outcome = rig.copy_despite(&faults, &["source/."], "copy", &options);
            seen[0] += faults.lost.load(Ordering::Relaxed);
            match outcome {
                Some(Ok(_)) => break,
                Some(Err(error)) => panic!("{case}: {error:#}"),
                None => seen[1] += 1,
            }
            wait_for_quiet(rig);
        }
        wait_for_quiet(rig);
        assert_eq!(snapshot(&copy), snapshot(&model), "{case}");
        assert_eq!(fs::read_dir(rig.to("outside")).unwrap().count(), 0);
        for (path, (node, _)) in tree.nodes.iter().filter(|_| is_preserving) {
            // What is excluded has the time of some earlier round, in each its own.
            let time = |root: &Path| Some(root.join(path).symlink_metadata().ok()?.mtime());
            if !matches!(node, Node::Link(_)) && time(&model) == time(&source) {
                assert_eq!(time(&copy), time(&model), "{case}: {}", path.display());
            }
        }
        if round == ROUNDS - 1 {
            let again = rig.copy(&["source/."], "copy", &options).unwrap();
            assert_eq!(again.changes, [], "{case}");
        }
    }
    seen
}

/// Waits until the jobs of sessions that have ended are gone from the instance.
pub fn wait_for_quiet(rig: &Rig) {
    let home = rig.machine.home("").canonicalize().unwrap();
    // A job leads a session of its own, and its shell is started with its number.
    let is_job = |process: fs::DirEntry| {
        let words = fs::read(process.path().join("cmdline")).unwrap_or_default();
        words.starts_with(b"sh\0-c\0read -r _ <&8")
            && fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(&home))
    };
    let deadline = Instant::now() + Duration::from_mins(1);
    while fs::read_dir("/proc").unwrap().flatten().any(is_job) {
        assert!(Instant::now() < deadline, "a job is left running");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Checks each seed in both directions. No instance has tar, and for odd seeds it has no gzip.
fn check_seeds(userland: Userland, seeds: std::ops::Range<u64>) {
    let mut seen = [0, 0];
    for seed in seeds {
        for way in [Way::Up, Way::Down] {
            let mut rig = Rig::new(userland, way);
            if seed % 2 == 1 {
                rig.machine.uninstall("gzip");
            }
            if seed % 4 < 2 {
                rig = rig.without_privileges();
            }
            let [lost, killed] = check(&rig, seed);
            seen = [seen[0] + lost, seen[1] + killed];
        }
    }
    assert!(seen[0] > 0 && seen[1] > 0, "too few faults: {seen:?}");
}

/// `scripts/soak` runs these with ten times the seeds.
mod soak {
    use super::*;

    fn seeds_from(first: u64) -> std::ops::Range<u64> {
        let is_long = std::env::var_os("ADIT_SOAK").is_some();
        first..first + if is_long { 20 } else { 2 }
    }

    #[test]
    #[ignore = "slow, so .ci/run asks for it"]
    fn dash() {
        check_seeds(Userland::Dash, seeds_from(0));
    }

    #[test]
    #[ignore = "slow, so .ci/run asks for it"]
    fn bash() {
        check_seeds(Userland::Bash, seeds_from(102));
    }

    #[test]
    #[ignore = "slow, so .ci/run asks for it"]
    fn busybox() {
        check_seeds(Userland::Busybox, seeds_from(200));
    }
}
