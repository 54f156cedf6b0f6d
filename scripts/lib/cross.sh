# shellcheck shell=bash disable=SC2154
# What compiling for another system needs. Source scripts/lib/tools.sh first.

# Has Cargo's -Zbuild-std compile the standard library from its source, so that no target has to be installed.
use_std_source() {
    local wanted
    wanted=$(tool_table | sed -n 's/.*rust-src=//p')
    if [ "$(rustc --version | cut -d ' ' -f 2)" != "$wanted" ]; then
        echo "error: building for other systems needs Rust $wanted exactly. With rustup, set RUSTUP_TOOLCHAIN=$wanted." >&2
        return 1
    fi
    install_tools rust-src
    export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$tools/rust-src/lib/rustlib/src/rust/library
}

# Makes the standard library's source part of the compiler's sysroot. Cargo would otherwise hash the absolute path of that
# source into every symbol, and the binary would depend on the folder that it was built in.
use_own_sysroot() {
    local real own=$tools/rust-src host
    real=$(rustc --print sysroot)
    host=$(rustc --print host-tuple)
    ln -sfn "$real/lib/rustlib/$host" "$own/lib/rustlib/$host"
    export RUSTC=$own/rustc
    printf '#!/usr/bin/env bash\nexec %q --sysroot %q "$@"\n' "$real/bin/rustc" "$own" >"$RUSTC"
    chmod +x "$RUSTC"
}

# Provides `cargo zigbuild`, which compiles C and links for Linux and macOS. Older versions of zig crash on the latter.
use_zig() {
    install_tools zig
    export PATH=$tools/zig/bin:$PATH
    export CARGO_ZIGBUILD_CACHE_DIR=$tools/.cache/zigbuild ZIG_GLOBAL_CACHE_DIR=$tools/.cache/zig
}

# Provides the C compiler and the linker for Windows.
use_mingw() {
    install_tools mingw
    # Installing the package would make this link.
    ln -sf x86_64-w64-mingw32-gcc-win32 "$tools/mingw/usr/bin/x86_64-w64-mingw32-gcc"
    export PATH=$tools/mingw/usr/bin:$PATH
}

# write_frameworks FOLDER: writes what the linker needs in place of Apple's SDK, from scripts/lib/frameworks.
write_frameworks() {
    local name version symbols
    while read -r name version symbols; do
        mkdir -p "$1/$name.framework"
        cat >"$1/$name.framework/$name.tbd" <<TBD
--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: /System/Library/Frameworks/$name.framework/Versions/$version/$name
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ _${symbols// /, _} ]
...
TBD
    done < <(grep -v '^#' scripts/lib/frameworks | awk -v RS= '{ $1 = $1; print }')
}
