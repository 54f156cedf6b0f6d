//! Programs and images that are damaged in ways that their headers do not show.

use std::fs;

use super::Shop;

#[test]
fn a_program_with_zeros_for_its_code_or_data_is_not_healthy() {
    let shop = Shop::new();
    shop.home.write("empty.go", "package main\nfunc main() {}");
    for build in [
        "gcc main.c -o p -static",
        "gcc main.c -o p; strip p",
        "$GO build -ldflags=-s -o p empty.go",
    ] {
        shop.build(&format!("rm -f p; {build}; ./p"));
        shop.doctor(&["p"]).succeeds();
        let whole = fs::read(shop.home.join("p")).unwrap();
        let mut damaged = whole[..whole.len() / 2].to_vec();
        damaged.resize(whole.len(), 0);
        shop.home.write("p", damaged);
        shop.sh("./p").run().fails();
        assert_eq!(shop.causes(&["p"]), ["truncated-binary"], "{build}");

        // Padding does no harm.
        shop.home.write("p", [whole, vec![0; 3 << 20]].concat());
        shop.build("./p");
        shop.doctor(&["p"]).succeeds();
    }
}

#[test]
fn a_tar_that_is_cut_between_two_files_proves_nothing() {
    let shop = Shop::new();
    shop.build(
        "gcc main.c -o p; mkdir base; cp --parents -L $GLIBC_LOADER $(ldd p | grep -o '/.*libc.so.6') base
        echo first >base/first; tar -C base -cf whole.tar first $(cd base; find lib* -type f)
        head -c 1024 whole.tar >cut.tar; gzip <cut.tar >cut.tar.gz
        cp cut.tar zeros.tar; truncate -r whole.tar zeros.tar",
    );
    shop.doctor(&["p", "--root", "whole.tar"]).succeeds();
    for root in ["cut.tar", "cut.tar.gz", "zeros.tar"] {
        shop.doctor(&["p", "--root", root])
            .exits_with(1)
            .says("cut short")
            .does_not_say("loader-missing");
    }
}

#[test]
fn a_tar_with_paths_past_the_limits_is_refused_in_little_memory() {
    let shop = Shop::new();
    shop.build("gcc main.c -o p; : >f");
    // Each doubling of the name is one more rule.
    let doubled = |times: usize| "--transform='s,.*,&/&,' ".repeat(times);
    for (build, why) in [
        (
            format!("tar -cf deep.tar {} f", doubled(17)),
            "limit of 4096 bytes",
        ),
        (
            format!("tar -cf deep.tar {} f", doubled(21)),
            "limit of 1 MiB",
        ),
        (
            format!(
                "touch $(seq 100 299); tar -cf deep.tar {} [12]??",
                doubled(10)
            ),
            "limit of 256 MiB",
        ),
    ] {
        shop.build(&build);
        let doctor = shop.sh("ulimit -d 1000000; adit doctor p --root deep.tar");
        doctor.run().exits_with(1).says(why);
    }
}
