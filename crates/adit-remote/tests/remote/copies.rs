//! Files there and back, under each shell that instances have.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use adit_remote::files::{Options, RemotePath, Transfer, copy_from, send};

use crate::support::{Machine, Userland, noise, on_userlands};

/// Copies the local `name` into the instance's home, and from there to the local `back`.
async fn round_trip(machine: &Machine, name: &str) {
    let there = RemotePath::new(name).unwrap();
    let transfer = Transfer::default();
    let options = Options {
        recursive: true,
        ..Options::default()
    };
    send(
        &machine.host,
        &[machine.local(name)],
        &there,
        &options,
        &transfer,
    )
    .await
    .unwrap();
    let back = machine.local("back");
    copy_from(&machine.host, &there, &back, true, &transfer)
        .await
        .unwrap();
}

on_userlands!(a_file_arrives_whole_each_way);
async fn a_file_arrives_whole_each_way(userland: Userland) {
    let machine = Machine::new(userland);
    // The first goes in pieces, and the second replaces it.
    for length in [1_100_000, 0] {
        let content = noise(length);
        fs::write(machine.local("file"), &content).unwrap();
        round_trip(&machine, "file").await;
        assert!(fs::read(machine.home("file")).unwrap() == content);
        assert!(fs::read(machine.local("back")).unwrap() == content);
        assert_eq!(fs::read_dir(machine.home("")).unwrap().count(), 1);
    }
}

on_userlands!(a_tree_keeps_its_names_modes_and_links);
async fn a_tree_keeps_its_names_modes_and_links(userland: Userland) {
    let machine = Machine::new(userland);
    let odd = "-it's $(odd) *\né";
    let tree = machine.local("tree");
    fs::create_dir_all(tree.join("inner/empty")).unwrap();
    fs::write(tree.join("inner").join(odd), "content").unwrap();
    fs::write(tree.join("run"), "").unwrap();
    fs::set_permissions(tree.join("run"), Permissions::from_mode(0o700)).unwrap();
    symlink("run", tree.join("link")).unwrap();

    round_trip(&machine, "tree").await;
    for copy in [machine.home("tree"), machine.local("back")] {
        assert_eq!(fs::read(copy.join("inner").join(odd)).unwrap(), b"content");
        assert!(copy.join("inner/empty").is_dir());
        let mode = copy.join("run").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
        assert_eq!(copy.join("link").read_link().unwrap(), Path::new("run"));
    }
}
