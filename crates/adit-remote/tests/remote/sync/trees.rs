//! Trees: several sources, what is skipped, modes, exclusions and deletion.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use adit_remote::files::{Exclude, Options, Verb};

use super::rig::{Rig, Way, mode, names, open_up, recursive, set_mode, snapshot, write};
use crate::support::{Userland, noise};

fn deleting(patterns: &[&str]) -> Options {
    Options {
        delete: true,
        exclude: Exclude::new(patterns).unwrap(),
        ..recursive()
    }
}

#[test]
fn sources_land_where_cp_puts_them_with_the_modes_that_cp_gives() {
    let cases: [(&[&str], &str); 11] = [
        (&["file"], "new"),
        (&["file"], "old"),
        (&["file"], "folder"),
        (&["tree"], "new"),
        (&["tree/"], "folder"),
        (&["tree/."], "folder/"),
        (&["file", "tree", "tree/inner"], "folder"),
        (&["file"], "new/"),
        (&["file", "tree"], "new"),
        (&["tree"], "old"),
        (&["tree"], "no/such"),
    ];
    for rig in Rig::both_ways() {
        write(&rig.from("file"), "new", 0o666);
        write(&rig.from("tree/inner/script"), "new", 0o4777);
        write(&rig.from("tree/file"), "newer", 0o600);
        set_mode(&rig.from("tree/inner"), 0o777);
        for (number, (sources, destination)) in cases.iter().enumerate() {
            let [ours, theirs] = ["adit", "cp"].map(|who| format!("{who}{number}"));
            for root in [&ours, &theirs] {
                write(&rig.to(root).join("old"), "old", 0o600);
                write(&rig.to(root).join("folder/file"), "old", 0o750);
            }
            let outcome = rig.copy(sources, &format!("{ours}/{destination}"), &recursive());
            let mut cp = Command::new("cp");
            cp.arg("-r").args(sources.iter().map(|path| rig.from(path)));
            let cp = cp.arg(rig.to(&theirs).join(destination)).output().unwrap();
            let case = format!("{:?} {sources:?} {destination}", rig.way);
            assert_eq!(outcome.is_ok(), cp.status.success(), "{case}: {outcome:?}");
            assert_eq!(
                snapshot(&rig.to(&ours)),
                snapshot(&rig.to(&theirs)),
                "{case}"
            );
        }
    }
}

#[test]
fn a_new_file_obeys_the_instances_own_umask() {
    let mut rig = Rig::new(Userland::Bash, Way::Up);
    rig.start_through(r#"umask 027; exec "$@""#);
    write(&rig.from("tree/file"), "", 0o666);
    set_mode(&rig.from("tree"), 0o777);
    rig.copy(&["tree"], ".", &recursive()).unwrap();
    let modes = ["tree", "tree/file"].map(|path| mode(&rig.to(path)));
    assert_eq!(modes, [0o750, 0o640]);
}

#[test]
fn two_sources_for_one_path_are_refused() {
    let rig = Rig::new(Userland::Dash, Way::Up);
    write(&rig.from("a/file"), "a", 0o644);
    write(&rig.from("b/file"), "b", 0o644);
    let refusal = rig.copy(&["a/file", "b/file"], ".", &recursive());
    let summary = "two sources would be copied to file";
    assert_eq!(refusal.unwrap_err().summary(), summary);
}

#[test]
fn of_many_files_only_those_that_differ_travel() {
    for rig in Rig::both_ways() {
        let content = noise(600_000);
        for (number, content) in content.chunks(1000).enumerate() {
            write(
                &rig.from(&format!("tree/{}/{number}", number % 3)),
                content,
                0o644,
            );
        }
        let first = rig.copy(&["tree"], ".", &recursive()).unwrap();
        assert_eq!((first.count(Verb::Send), first.skipped), (600, 0));

        let edited = rig.to("tree/1/7");
        let time = edited.metadata().unwrap().modified().unwrap();
        write(&edited, [0; 1000], 0o644);
        fs::File::open(&edited).unwrap().set_modified(time).unwrap();
        let faults = Arc::default();
        let second = rig.copy_despite(&faults, &["tree"], ".", &recursive());
        let second = second.unwrap().unwrap();
        assert_eq!((second.changes.len(), second.skipped), (1, 599));
        assert!(faults.bytes.load(Ordering::Relaxed) < 100_000);
        assert_eq!(snapshot(&rig.to("tree")), snapshot(&rig.from("tree")));
    }
}

#[test]
fn delete_spares_what_is_excluded_and_all_beside_the_copied_directory() {
    for rig in Rig::both_ways() {
        write(&rig.from("site/kept"), "", 0o644);
        for path in ["beside", "site/stray", "site/old/stray", "site/logs/a.log"] {
            write(&rig.to("www").join(path), "", 0o644);
        }
        let report = rig.copy(&["site"], "www", &deleting(&["*.log"])).unwrap();
        assert_eq!(report.count(Verb::Delete), 3);
        let left = [
            "beside",
            "site",
            "site/kept",
            "site/logs",
            "site/logs/a.log",
        ];
        assert_eq!(names(&rig.to("www")), left);
    }
}

#[test]
fn nothing_is_deleted_unless_all_has_arrived() {
    let rig = Rig::new(Userland::Dash, Way::Down).without_privileges();
    write(&rig.from("site/unreadable"), "content", 0o000);
    write(&rig.from("site/was-a-file/file"), "content", 0o644);
    write(&rig.to("site/stray"), "", 0o644);
    write(&rig.to("site/was-a-file"), "", 0o644);
    let error = rig.copy(&["site"], ".", &deleting(&[])).unwrap_err();
    assert!(
        error
            .summary()
            .contains("site/unreadable: Permission denied")
    );
    assert_eq!(names(&rig.to("site")), ["stray", "was-a-file"]);
}

#[test]
fn an_excluded_directory_need_not_be_readable() {
    let rig = Rig::new(Userland::Busybox, Way::Down).without_privileges();
    for path in ["app/kept", "app/private/key", "app/lib/secret/key"] {
        write(&rig.from(path), "", 0o644);
    }
    set_mode(&rig.from("app/private"), 0);
    set_mode(&rig.from("app/lib/secret"), 0);
    assert!(rig.copy(&["app"], ".", &recursive()).is_err());
    rig.copy(&["app"], ".", &deleting(&["/private", "sec*/"]))
        .unwrap();
    assert_eq!(names(&rig.to("app")), ["kept", "lib"]);
}

#[test]
fn a_tree_with_a_closed_directory_can_be_copied_again() {
    let rig = Rig::new(Userland::Dash, Way::Up).without_privileges();
    for name in ["first", "second"] {
        open_up(&rig.from(""));
        let _ = fs::remove_dir_all(rig.from("tree"));
        write(&rig.from("tree/closed").join(name), name, 0o444);
        set_mode(&rig.from("tree/closed"), 0o555);
        rig.copy(&["tree"], ".", &deleting(&[])).unwrap();
        assert_eq!(snapshot(&rig.to("tree")), snapshot(&rig.from("tree")));
    }
}

#[test]
fn too_long_a_listing_is_refused_before_it_is_sent() {
    let rig = Rig::new(Userland::Dash, Way::Down);
    rig.machine.uninstall("gzip");
    let folder = rig.from("tree").join(vec!["d".repeat(250); 15].join("/"));
    fs::create_dir_all(&folder).unwrap();
    for number in 0..9000 {
        fs::File::create(folder.join(number.to_string())).unwrap();
    }
    let faults = Arc::default();
    let outcome = rig.copy_despite(&faults, &["tree"], ".", &recursive());
    assert!(
        outcome
            .unwrap()
            .unwrap_err()
            .summary()
            .contains("more than 32 MiB")
    );
    assert!(faults.bytes.load(Ordering::Relaxed) < 100_000);
}
