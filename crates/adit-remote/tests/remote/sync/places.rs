//! Where copies land: links, closed directories, mount points, pipes, and tools that talk.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;
use std::sync::Arc;

use adit_remote::files::{self, Options, Placement, RemotePath, Secrecy};

use super::rig::{Rig, Way, mode, names, recursive, set_mode, write};
use crate::support::{Userland, noise};

/// One size that travels in a batch, and one that travels in pieces.
const SIZES: [usize; 2] = [100, 600_000];

fn inode(rig: &Rig, path: &str) -> u64 {
    rig.to(path).metadata().unwrap().ino()
}

#[test]
fn no_link_below_the_destination_is_followed() {
    for rig in Rig::both_ways() {
        write(&rig.to("outside/file"), "precious", 0o644);
        write(&rig.from("site/uploads/file"), "new", 0o644);
        write(&rig.from("site/flat"), "new", 0o644);
        fs::create_dir(rig.to("site")).unwrap();
        symlink("../outside", rig.to("site/uploads")).unwrap();
        symlink("../outside", rig.to("site/stray")).unwrap();
        symlink("../outside/file", rig.to("site/flat")).unwrap();

        let error = rig.copy(&["site"], ".", &recursive()).unwrap_err();
        assert!(error.summary().contains("site/uploads is in the way"));
        let delete = Options {
            delete: true,
            ..recursive()
        };
        rig.copy(&["site"], ".", &delete).unwrap();
        assert_eq!(names(&rig.to("site")), ["flat", "uploads", "uploads/file"]);
        assert!(!rig.to("site/flat").is_symlink());
        assert_eq!(fs::read(rig.to("outside/file")).unwrap(), b"precious");
    }
}

#[test]
fn a_link_that_the_user_names_is_followed() {
    for rig in Rig::both_ways() {
        write(&rig.to("real/file"), "old", 0o600);
        symlink("real", rig.to("folder")).unwrap();
        symlink("real/file", rig.to("file")).unwrap();
        for (content, destination) in [("1", "file"), ("2", "."), ("3", "folder")] {
            write(&rig.from("file"), content, 0o644);
            rig.copy(&["file"], destination, &Options::default())
                .unwrap();
            assert_eq!(fs::read_to_string(rig.to("real/file")).unwrap(), content);
        }
        assert!(rig.to("file").is_symlink());
        assert_eq!(mode(&rig.to("real/file")), 0o600);
    }
}

#[test]
fn only_inplace_keeps_the_inode() {
    for rig in Rig::both_ways() {
        for (size, placement) in SIZES
            .into_iter()
            .flat_map(|size| [(size, Placement::InPlace), (size, Placement::Rename)])
        {
            write(&rig.from("file"), noise(size), 0o644);
            write(&rig.to("file"), vec![1; size + 10], 0o640);
            let before = inode(&rig, "file");
            let options = Options {
                placement,
                ..Options::default()
            };
            rig.copy(&["file"], "file", &options).unwrap();
            assert!(fs::read(rig.to("file")).unwrap() == noise(size));
            assert_eq!(
                inode(&rig, "file") == before,
                placement == Placement::InPlace
            );
            assert_eq!(mode(&rig.to("file")), 0o640);
        }
    }
}

#[test]
fn in_a_closed_directory_a_file_is_written_in_place_and_none_is_made() {
    let rig = Rig::new(Userland::Dash, Way::Up).without_privileges();
    write(&rig.to("closed/file"), "old", 0o644);
    set_mode(&rig.to("closed"), 0o555);
    for size in SIZES {
        write(&rig.from("file"), noise(size), 0o644);
        rig.copy(&["file"], "closed", &Options::default()).unwrap();
        assert!(fs::read(rig.to("closed/file")).unwrap() == noise(size));
        let refusal = rig.copy(&["file"], "closed/new", &Options::default());
        assert!(refusal.unwrap_err().summary().contains("Permission denied"));
    }
    assert_eq!(mode(&rig.to("closed")), 0o555);
}

#[test]
fn a_file_that_is_a_mount_point_is_written_in_place() {
    let mut rig = Rig::new(Userland::Dash, Way::Up);
    write(&rig.to("mounted"), "", 0o644);
    write(&rig.to("real"), "old", 0o640);
    rig.start_through(
        r#"exec /usr/bin/unshare -Urm /bin/sh -c 'cd && /bin/mount --bind real mounted && exec "$@"' sh "$@""#,
    );
    for size in SIZES {
        write(&rig.from("file"), noise(size), 0o644);
        rig.copy(&["file"], "mounted", &Options::default()).unwrap();
        assert!(fs::read(rig.to("real")).unwrap() == noise(size));
        assert_eq!(mode(&rig.to("real")), 0o640);
        assert_eq!(names(&rig.to("")), ["mounted", "real"]);
    }
}

#[test]
fn a_pipe_is_written_to() {
    for rig in Rig::both_ways() {
        let pipe = rig.to("pipe");
        assert!(
            Command::new("mkfifo")
                .arg(&pipe)
                .status()
                .unwrap()
                .success()
        );
        write(&rig.from("file"), noise(200_000), 0o644);
        let reader = std::thread::spawn(move || fs::read(pipe).unwrap());
        rig.copy(&["file"], "pipe", &Options::default()).unwrap();
        assert!(!rig.to("pipe").is_file());
        assert!(reader.join().unwrap() == noise(200_000));
    }
}

#[test]
fn what_cannot_be_reached_is_not_taken_for_missing() {
    for userland in [Userland::Dash, Userland::Busybox] {
        let rig = Rig::new(userland, Way::Up).without_privileges();
        write(&rig.to("closed/secret"), "secret", 0o600);
        symlink("closed/secret", rig.to("link")).unwrap();
        set_mode(&rig.to("closed"), 0o600);
        rig.on_host(&Arc::default(), async |host| {
            for path in ["closed/secret", "link"].map(|path| RemotePath::new(path).unwrap()) {
                let errors = [
                    files::remove(host, &path).await.err(),
                    files::fingerprint(host, &path, Secrecy::Secret).await.err(),
                    files::read(host, &path, 100, Secrecy::Plain).await.err(),
                ];
                for error in errors {
                    assert!(error.unwrap().summary().ends_with("Permission denied"));
                }
            }
            let absent = RemotePath::new("absent/secret").unwrap();
            assert_eq!(files::remove(host, &absent).await, Ok(()));
            assert_eq!(
                files::fingerprint(host, &absent, Secrecy::Plain).await,
                Ok(None)
            );
        });
    }
}

#[test]
fn tools_that_warn_and_succeed_fail_no_copy_and_all_is_flushed_before_its_rename() {
    for rig in Rig::both_ways() {
        let calls = rig.machine.local("../calls");
        for tool in ["stat", "sha256sum", "gzip", "mv", "sync"] {
            let _ = fs::remove_file(rig.machine.home("../bin").join(tool));
            let script = format!(
                "#!/bin/sh\necho {tool} >>{}\necho 'ld.so: ignored' >&2\nPATH=/usr/bin:/bin exec {tool} \"$@\"\n",
                calls.display()
            );
            write(&rig.machine.home("../bin").join(tool), script, 0o755);
        }
        for size in SIZES {
            write(&calls, "", 0o644);
            write(&rig.from("tree/file"), noise(size), 0o644);
            rig.copy(&["tree"], ".", &recursive()).unwrap();
            assert!(fs::read(rig.to("tree/file")).unwrap() == noise(size));
            if rig.way == Way::Up {
                let calls = fs::read_to_string(&calls).unwrap();
                let order = calls.lines().filter(|tool| ["sync", "mv"].contains(tool));
                assert_eq!(order.collect::<Vec<_>>(), ["sync", "mv"]);
            }
        }
    }
}
