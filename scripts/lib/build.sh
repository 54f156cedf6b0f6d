# shellcheck shell=bash
# The release build, which scripts/release, scripts/bench and scripts/check-release share.

# Sets `release` to the folder that holds adit and adit-sandbox.
build_release() {
    local target flags=${RUSTFLAGS:-}
    target=$(rustc -vV | sed -n 's/^host: //p')
    if [[ $target == *-linux-gnu ]]; then
        if rustup target list --installed 2>/dev/null | grep -qx "${target%gnu}musl"; then
            target=${target%gnu}musl
        else
            flags="$flags -C target-feature=+crt-static"
        fi
    fi
    # Naming the target keeps the flags away from build scripts and macros, which cannot be static.
    RUSTFLAGS=$flags cargo build --locked --release --target "$target" -p adit -p adit-sandbox >&2
    # shellcheck disable=SC2034
    release=$PWD/target/$target/release
}
