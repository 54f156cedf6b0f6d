//! `adit cp`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use adit_sandbox::Config;

use crate::support::aws::{self, Userland, assert_nothing_left, noise, on_userlands};
use crate::support::command::Signal;
use crate::support::home::Home;
use crate::support::terminal::Terminal;
use crate::support::wait_until;

/// Each path's mode, and its content or target.
fn snapshot(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let (name, metadata) = (
            PathBuf::from(path.file_name().unwrap()),
            path.symlink_metadata().unwrap(),
        );
        let content = fs::read_link(&path)
            .map(|target| target.into_os_string().into_encoded_bytes())
            .or_else(|_| fs::read(&path));
        found.insert(
            name.clone(),
            (metadata.permissions().mode(), content.unwrap_or_default()),
        );
        if metadata.is_dir() {
            found.extend(
                snapshot(&path)
                    .into_iter()
                    .map(|(inner, entry)| (name.join(inner), entry)),
            );
        }
    }
    found
}

#[test]
fn only_new_directories_get_the_sources_mode() {
    let (home, aws) = aws::start();
    let there = aws.instance(1).home();
    for (root, name, mode) in [
        (home.join("source"), "old", 0o700),
        (home.join("source"), "new", 0o3700),
        (there.join("copy"), "old", 0o1777),
        (home.join("back"), "old", 0o750),
    ] {
        fs::create_dir_all(root.join(name)).unwrap();
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    home.adit(["cp", "-r", "source/.", "web-1:copy"])
        .run()
        .succeeds();
    home.adit(["cp", "-r", "web-1:copy/.", "back"])
        .run()
        .succeeds();
    let modes = |root: &Path| {
        snapshot(root)
            .into_values()
            .map(|(mode, _)| mode & 0o7777)
            .collect::<Vec<_>>()
    };
    assert_eq!(modes(&there.join("copy")), [0o3700, 0o1777]);
    assert_eq!(modes(&home.join("back")), [0o3700, 0o750]);
}

#[test]
fn a_private_directory_is_private_from_the_start() {
    let (home, aws) = aws::start();
    home.write("keys/large", noise(20_000_000));
    fs::set_permissions(home.join("keys"), fs::Permissions::from_mode(0o700)).unwrap();
    let (copy, there) = (
        home.adit(["cp", "-r", "keys", "web-1:"]).spawn(),
        aws.instance(1).home().join("keys"),
    );
    wait_until("the directory is there", || there.exists());
    copy.signal(Signal::INT);
    copy.wait().exits_with(130);
    assert_eq!(
        there.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
}

on_userlands!(a_tree_goes_there_and_back_unchanged);
fn a_tree_goes_there_and_back_unchanged(userland: Userland) {
    let (home, aws) = userland.start(Config::default());
    for (name, content, mode) in [
        ("empty", Vec::new(), 0o600),
        ("-rf", b"dash".to_vec(), 0o644),
        ("a b'\"\n$(touch x)*é/.hidden\n", noise(70_000), 0o755),
        (
            "large",
            [noise(1_300_000), b"text ".repeat(500_000)].concat(),
            0o640,
        ),
    ] {
        fs::set_permissions(
            home.write(Path::new("tree").join(name), content),
            fs::Permissions::from_mode(mode),
        )
        .unwrap();
    }
    (0..250).for_each(|number| drop(home.write(format!("tree/many/{number}"), number.to_string())));
    fs::create_dir(home.join("tree/closed")).unwrap();
    fs::set_permissions(home.join("tree/closed"), fs::Permissions::from_mode(0o500)).unwrap();
    symlink("/etc", home.join("tree/link")).unwrap();

    home.adit(["cp", "-r", "tree", "web-1:"]).run().succeeds();
    assert!(snapshot(&aws.instance(1).home().join("tree")) == snapshot(&home.join("tree")));
    assert!(aws.count("ssm:StartSession") > 1);
    let output = home
        .adit(["cp", "-r", "web-1:~/tree", "back"])
        .run()
        .succeeds();
    assert!(snapshot(&home.join("back")) == snapshot(&home.join("tree")));
    assert!(
        output.stdout.is_empty() && output.stderr.is_empty(),
        "{output}"
    );
    assert_nothing_left(&home, &aws);
}

#[test]
fn single_files_land_where_cp_would_put_them_with_or_without_gzip() {
    let (home, aws) = Userland::Dash.start_without(&["gzip"], Config::default());
    let there = aws.instance(1).home();
    home.write("file", noise(1_200_000));
    home.write(there.join("real"), "old");
    symlink("real", there.join("link")).unwrap();
    home.adit(["cp", "file", "web-1:link"]).run().succeeds();
    assert!(there.join("link").is_symlink());
    home.adit(["cp", "web-1:real", "bin/"]).run().succeeds();
    assert!(fs::read(home.join("bin/real")).unwrap() == noise(1_200_000));
    home.adit(["cp", "web-1:/proc/version", "."])
        .run()
        .succeeds();
    assert_eq!(
        fs::read(home.join("version")).unwrap(),
        fs::read("/proc/version").unwrap()
    );
}

#[test]
fn each_mistake_is_named() {
    let (home, aws) = aws::start();
    home.write("folder/file", "x");
    home.command("mkfifo")
        .arg(aws.instance(1).home().join("pipe"))
        .run()
        .succeeds();
    let cases = [
        (["folder/file", "other"], 2, "exactly one side"),
        (["folder", "web-1:"], 2, "Give -r"),
        (["absent", "web-1:"], 1, "absent"),
        (["web-1:absent", "."], 1, "there is no absent on i-"),
        (
            ["folder/file", "web-1:no/such/file"],
            1,
            "there is no directory no/such",
        ),
        (["web-1:pipe", "."], 1, "is not a regular file"),
        (["-", "web-1:"], 2, "is a directory"),
        (
            ["web-1:/proc/version", "no/such/file"],
            1,
            "cannot write no/such/file",
        ),
    ];
    for (child, code, cause) in cases
        .map(|(arguments, code, cause)| (home.adit(["cp"]).args(arguments).spawn(), code, cause))
    {
        child.wait().exits_with(code).says(cause);
    }
}

#[test]
fn a_link_in_the_destination_is_never_written_through() {
    let (home, aws) = aws::start();
    home.write(aws.instance(1).home().join("tree/folder/file"), "new");
    home.write(aws.instance(1).home().join("flat/file"), "new");
    let outside = home.write("outside/file", "untouched");
    fs::create_dir_all(home.join("here/tree")).unwrap();
    fs::create_dir(home.join("here/flat")).unwrap();
    symlink(home.join("outside"), home.join("here/tree/folder")).unwrap();
    symlink(&outside, home.join("here/flat/file")).unwrap();
    home.adit(["cp", "-r", "web-1:tree", "here"])
        .run()
        .exits_with(1)
        .says("is in the way");
    home.adit(["cp", "-r", "web-1:flat", "here"])
        .run()
        .succeeds();
    assert_eq!(fs::read_to_string(outside).unwrap(), "untouched");
}

#[test]
fn a_full_disk_is_named_and_leaves_the_old_file_whole() {
    let disk = Home::new();
    // A small file system in a namespace of the session's own. What is left on it is copied out for the test to see.
    let script = r#"mount -t tmpfs -o size=256k none "$0/bin" && echo old >"$0/bin/file" || exit
        (trap '' HUP; while sleep 0.1; do { ls -A "$0/bin"; cat "$0/bin/file"; } >"$0/new"; mv "$0/new" "$0/seen"; done) <&- >/dev/null 2>&1 &
        exec "$@""#;
    let launcher = [
        "/usr/bin/unshare",
        "-Urm",
        "sh",
        "-c",
        script,
        disk.path().to_str().unwrap(),
    ]
    .map(Into::into)
    .into();
    let (home, _aws) = aws::start_with(Config {
        launcher,
        ..Config::default()
    });
    home.write("file", noise(500_000));
    home.adit([
        "cp",
        "file",
        &format!("web-1:{}/bin/file", disk.path().display()),
    ])
    .run()
    .exits_with(1)
    .says("No space left")
    .says("Free some space");
    wait_until("only the old file is there", || {
        fs::read_to_string(disk.join("seen")).is_ok_and(|seen| seen == "file\nold\n")
    });
}

#[test]
fn an_interrupted_copy_keeps_the_old_file_and_the_next_goes_on_through_lost_sessions() {
    let (home, aws) = aws::start();
    let (here, there) = (home.join("here"), aws.instance(1).home());
    let content = noise(5_000_000);
    let arrived = |folder: &Path| {
        let files = snapshot(folder).into_values();
        let bytes = files.flat_map(|(_, content)| content);
        bytes.filter(|byte| *byte != 0).count()
    };
    for (arguments, source, destination) in [
        (["here/file", "web-1:file"], &here, &there),
        (["web-1:file", "here/file"], &there, &here),
    ] {
        home.write(source.join("file"), &content);
        home.write(destination.join("file"), "old");
        let copy = || {
            let command = home.adit(["cp", "--json", "--sessions", "2"]);
            command.args(arguments).spawn()
        };
        let first = copy();
        wait_until("a part has arrived", || arrived(destination) > 500_000);
        first.signal(Signal::TERM);
        first.wait().exits_with(143);
        assert_eq!(fs::read(destination.join("file")).unwrap(), b"old");
        assert_nothing_left(&home, &aws);

        let before = arrived(destination);
        let second = copy();
        wait_until("more has arrived", || arrived(destination) > before);
        aws.end_sessions();
        let report = second.wait().succeeds().json();
        assert!(
            report["bytes_sent"].as_u64().unwrap() < 4_800_000,
            "{report}"
        );
        assert!(fs::read(destination.join("file")).unwrap() == content);
        assert_eq!(fs::read_dir(destination).unwrap().count(), 1);
        assert_nothing_left(&home, &aws);
    }
}

#[test]
fn a_signal_does_not_wait_for_the_source_to_be_hashed() {
    let (home, aws) = aws::start();
    let disk = fs::File::create(home.join("disk")).unwrap();
    // It takes no room, and far longer to hash than any test may last.
    disk.set_len(1 << 40).unwrap();
    let copy = home
        .adit(["cp", "--sessions", "1", "disk", "web-1:"])
        .spawn();
    let there = aws.instance(1).home();
    wait_until("it has begun", || fs::read_dir(&there).unwrap().count() > 0);
    copy.signal(Signal::INT);
    copy.wait().exits_with(130);
}

#[test]
fn stdin_and_stdout_are_ends_of_a_copy() {
    let (home, aws) = aws::start();
    let content = noise(700_000);
    let upload = home.adit(["cp", "-", "web-1:file"]).stdin(content.clone());
    upload.run().succeeds();
    home.write(aws.instance(1).home().join("small"), "small\n");
    let both = home.adit(["cp", "web-1:file", "web-1:small", "-"]).run();
    assert!(both.succeeds().stdout == [&content[..], b"small\n"].concat());

    // A link like /dev/stdout, which a fault here could not harm.
    symlink("/proc/self/fd/1", home.join("stdout")).unwrap();
    home.write("log", "earlier\n");
    let script = r#""$0" cp web-1:small stdout >>log && "$0" cp web-1:small stdout | cat"#;
    let shell = home
        .command("sh")
        .args(["-c", script, env!("CARGO_BIN_EXE_adit")]);
    assert_eq!(shell.run().succeeds().stdout_text(), "small\n");
    assert_eq!(fs::read(home.join("log")).unwrap(), b"earlier\nsmall\n");
    assert!(home.join("stdout").is_symlink());
}

#[test]
fn a_dry_run_the_json_and_the_closing_line_tell_the_same() {
    let (home, aws) = aws::start();
    let there = aws.instance(1).home().join("site");
    for path in ["same", "new/file", "skip.log"] {
        home.write(Path::new("site").join(path), "content");
    }
    for path in ["same", "stray", "kept.log"] {
        home.write(there.join(path), "content");
    }
    let copy = |flags: &[&str]| {
        let command = home.adit(["cp", "-r", "--delete", "--exclude", "*.log"]);
        command.args(flags).args(["site", "web-1:"])
    };
    let changes = "create site/new\nsend site/new/file\ndelete site/stray\n";
    assert_eq!(copy(&["--dry-run"]).run().succeeds().stdout_text(), changes);
    let expected = serde_json::json!({
        "dry_run": true, "sent": 1, "skipped": 1, "deleted": 1, "bytes_sent": 7,
        "changes": [
            {"action": "create", "path": "site/new"},
            {"action": "send", "path": "site/new/file"},
            {"action": "delete", "path": "site/stray"},
        ],
    });
    assert_eq!(copy(&["-n", "--json"]).run().succeeds().json(), expected);

    let terminal = Terminal::start(copy(&[]));
    terminal.wait_for("1 file sent (7 B), 1 skipped, 1 deleted");
    assert_eq!(terminal.finish(), Some(0));
    let left: Vec<PathBuf> = snapshot(&there).into_keys().collect();
    assert_eq!(
        left,
        ["kept.log", "new", "new/file", "same"].map(PathBuf::from)
    );
}

#[test]
fn a_download_obeys_the_umask_and_gets_into_closed_directories() {
    let (home, aws) = aws::start();
    let there = aws.instance(1).home();
    let close = |path: PathBuf| fs::set_permissions(path, fs::Permissions::from_mode(0o555));
    for path in ["tree/closed/new", "file", "fresh"] {
        home.write(there.join(path), "new");
    }
    home.write("tree/closed/old", "old");
    home.write("shut/file", "old");
    close(home.join("tree/closed")).unwrap();
    close(home.join("shut")).unwrap();
    // In a namespace of its own, this user owns the files and is not root.
    let script = r#"umask 077; "$0" cp -r web-1:tree web-1:fresh . && "$0" cp web-1:file shut"#;
    let shell = home
        .command("unshare")
        .args(["--map-user=1000", "--map-group=1000"]);
    let shell = shell.args(["sh", "-c", script, env!("CARGO_BIN_EXE_adit")]);
    shell.run().succeeds();
    let mode = |path| home.join(path).metadata().unwrap().permissions().mode() & 0o777;
    let modes = ["fresh", "tree/closed", "tree/closed/new", "shut"].map(mode);
    assert_eq!(modes, [0o600, 0o555, 0o600, 0o555]);
    assert_eq!(fs::read(home.join("shut/file")).unwrap(), b"new");
    home.command("chmod")
        .args(["-R", "u+w", "tree", "shut"])
        .run();
}

#[test]
fn a_copy_falls_back_from_payloads_that_the_service_does_not_take() {
    let (mut home, aws) = aws::start_with(Config {
        max_payload: Some(4096),
        ..Config::default()
    });
    home.set_env("ADIT_FRAME_SIZE", "32768");
    let content = noise(500_000);
    home.write("file", &content);
    let copy = |name: &str, flags: &[&str]| {
        let command = home.adit(["cp", "file", &format!("web-1:{name}")]);
        let output = command.args(flags).deadline(Duration::from_mins(2)).run();
        assert!(fs::read(aws.instance(1).home().join(name)).unwrap() == content);
        output.succeeds()
    };
    let warning = "payloads of 32768 bytes, so adit goes on with 1024";
    copy("taken", &["--frame-size", "4096"]).does_not_say("warning");
    // The service lets the first such session stall, and ends the second.
    copy("stalled", &[]).says(warning);
    copy("ended", &[]).says(warning);

    let wrong = home
        .adit(["cp", "file", "web-1:"])
        .env("ADIT_FRAME_SIZE", "32k");
    wrong
        .run()
        .exits_with(2)
        .says("It comes from ADIT_FRAME_SIZE");
}

mod soak {
    use super::*;
    use crate::support::soak::{FLAGS, scaled, start, strike_with_faults};

    #[test]
    fn under_random_faults_a_copy_is_whole_or_fails_loudly_and_keeps_the_old_file() {
        let (home, aws) = start();
        let (mut random, rounds, mut whole) = (fastrand::Rng::with_seed(9), scaled(2, 30), 0);
        let (content, here, there) = (
            noise(2_500_000),
            home.join("file"),
            aws.instance(1).home().join("file"),
        );
        for round in 0..rounds {
            let (from, to, paths) = match round % 2 {
                0 => (&here, &there, ["file", "web-1:file"]),
                _ => (&there, &here, ["web-1:file", "file"]),
            };
            fs::write(from, &content).and(fs::write(to, "old")).unwrap();
            let mut child = home.adit(["cp"]).args(FLAGS).args(paths).spawn();
            strike_with_faults(&aws, &mut random, || child.is_running());
            let (output, copy) = (child.wait(), fs::read(to).unwrap());
            if output.code() == Some(0) {
                assert!(copy == content, "round {round}");
                whole += 1;
            } else {
                // The session may be lost just after the rename.
                assert!(copy == b"old" || copy == content, "round {round}");
                output.says("adit: error");
            }
        }
        eprintln!("measured: {whole} of {rounds} copies whole, and the rest failed loudly");
        assert!(whole > 0);
    }
}
