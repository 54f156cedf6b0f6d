#!/bin/sh
# install.sh [URL|FOLDER]: installs adit @VERSION@ on Linux or macOS, as a command and as a provider.
# The argument is where the release's files are. The programs go to $ADIT_INSTALL_DIR, or else ~/.local/bin.
set -eu

version='@VERSION@'
default_source='@URL@'
sums='@SUMS@'

fail() {
    echo "error: $*" >&2
    exit 1
}

# A function, so that nothing runs if this script itself arrives cut short.
main() {
    system=$(uname -s | tr '[:upper:]' '[:lower:]')
    processor=$(uname -m)
    case $processor in
    x86_64) processor=amd64 ;;
    aarch64) processor=arm64 ;;
    esac
    archive=adit_${version}_${system}_$processor.tar.gz
    wanted=$(echo "$sums" | awk -v name="$archive" '$2 == name { print $1 }')
    [ -n "$wanted" ] || fail "adit $version has no build for ${system}_$processor. On Windows, use install.ps1."

    source=${1:-$default_source}
    if [ -z "${1:-}" ] && [ -f "$0" ] && [ -f "$(dirname "$0")/$archive" ]; then source=$(dirname "$0"); fi
    [ -n "$source" ] || fail "give the URL that this script came from, as in: sh -s -- https://HOST"

    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    from=${source%/}/$archive
    if [ -d "$source" ]; then
        cp "$from" "$work/$archive"
    elif command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --connect-timeout 30 --speed-time 60 --output "$work/$archive" --url "$from"
    else
        wget -q -T 60 -O "$work/$archive" -- "$from"
    fi || fail "cannot get $from"

    if command -v sha256sum >/dev/null; then
        found=$(sha256sum <"$work/$archive")
    else
        found=$(shasum -a 256 <"$work/$archive")
    fi
    [ "${found%% *}" = "$wanted" ] || fail "$from has the SHA-256 ${found%% *}, and should have $wanted. Nothing was installed."

    folder=${ADIT_INSTALL_DIR:-$HOME/.local/bin}
    tar -xzf "$work/$archive" -C "$work" adit adit-sandbox
    mkdir -p "$folder"
    for program in adit adit-sandbox; do
        # A rename replaces a program whole, even while it runs.
        cp "$work/$program" "$folder/.$program.new"
        mv -f "$folder/.$program.new" "$folder/$program"
    done
    echo "Installed adit $version in $folder." >&2
    "$folder/adit" install
    first=$(command -v adit) || first=
    if [ -z "$first" ]; then
        echo "Add $folder to PATH to run it as adit." >&2
    elif ! cmp -s "$first" "$folder/adit"; then
        echo "warning: the command adit is still $first, which is another build. Remove it, or put $folder before it on PATH." >&2
    fi
}

main "$@"
