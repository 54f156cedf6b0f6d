# shellcheck shell=bash disable=SC2154
# The release builds. Source scripts/lib/tools.sh first.
source scripts/lib/cross.sh

# Prints this computer's platform, as Terraform names it.
own_platform() {
    uname -sm | tr '[:upper:] ' '[:lower:]_' | sed 's/x86_64/amd64/; s/aarch64/arm64/'
}

# Prints the platforms that this computer can build, its own first. The compiler for Windows is a Debian package.
buildable_platforms() {
    own_platform
    {
        if [ "$(uname -s)" = Linux ]; then printf '%s\n' linux_amd64 linux_arm64; fi
        if command -v apt-get >/dev/null; then echo windows_amd64; fi
        printf '%s\n' darwin_arm64 darwin_amd64
    } | grep -vx "$(own_platform)"
}

rust_target() {
    case $1 in
    linux_amd64) echo x86_64-unknown-linux-musl ;;
    linux_arm64) echo aarch64-unknown-linux-musl ;;
    darwin_amd64) echo x86_64-apple-darwin ;;
    darwin_arm64) echo aarch64-apple-darwin ;;
    windows_amd64) echo x86_64-pc-windows-gnu ;;
    *) echo "error: $1 is not a platform. This computer builds: $(buildable_platforms | xargs)" >&2 && return 1 ;;
    esac
}

# build_release [PLATFORM]: sets `release` to the folder that holds adit and, but for Windows, adit-sandbox.
build_release() {
    local platform=${1:-$(own_platform)} target
    target=$(rust_target "$platform")
    (compile "$platform" "$target") >&2
    # shellcheck disable=SC2034
    release=$repository/target/releases/$target/release
}

compile() {
    local command=(build) packages=(--package adit --package adit-sandbox) flags=() cargo_home=${CARGO_HOME:-$HOME/.cargo} registry sdk
    case $(uname -s)-$1 in
    Darwin-darwin_*)
        rustup target add "$2"
        ;;
    *-windows_*)
        use_std_source
        use_own_sysroot
        use_mingw
        command=(build -Zbuild-std) packages=(--package adit) flags=("-Clink-arg=-Wl,--no-insert-timestamp")
        ;;
    *)
        use_std_source
        use_own_sysroot
        use_zig
        command=(zigbuild -Zbuild-std) flags=(-Clink-self-contained=no)
        if [[ $1 == darwin_* ]]; then
            write_frameworks "$repository/target/frameworks"
            flags=(-Lframework=target/frameworks)
        fi
        ;;
    esac
    if [ "${RUSTC_BOOTSTRAP:-}" ]; then
        # adit calls few of the SDK's operations, and compiling only those saves some minutes.
        command+=(-Zprofile-hint-mostly-unused)
        while read -r sdk; do
            command+=(--config "profile.release.package.$sdk.hint-mostly-unused=true")
        done < <(grep -o '^aws-sdk-[a-z]*' Cargo.toml)
    fi
    # No path of this computer may get into the binary, nor the name of the mirror that its crates came from.
    cargo fetch --locked --quiet
    flags+=("--remap-path-prefix=$repository=/adit")
    for registry in "$cargo_home"/registry/src/*; do
        flags+=("--remap-path-prefix=$registry=/crates")
    done
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") ADIT_RELEASE=1 SOURCE_DATE_EPOCH=0 \
        cargo "${command[@]}" --locked --release --target-dir target/releases --target "$2" "${packages[@]}"
}
