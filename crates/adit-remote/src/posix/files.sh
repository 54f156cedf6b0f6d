# shellcheck shell=sh
# What the instance does for a copy. adit sends these functions, followed by calls to them.
# Every path starts with / or ./, so none can pass for an option.

# The shell waits for its pipeline before this, which lets the pipeline tidy up.
trap 'exit 143' TERM

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

need() {
    for tool; do command -v "$tool" >/dev/null || fail "the instance lacks $tool"; done
}

# locate PATH TAG: sets path, through any symbolic link, and temp beside it.
locate() {
    path=$1
    if [ -L "$path" ]; then
        path=$(readlink -f "$path" && echo .) || fail "$1 is a link that leads nowhere"
        path=${path%?.}
    fi
    [ ! -e "$path" ] || [ -f "$path" ] || fail "$1 is not a regular file"
    temp=${path%/*}/.adit-$2
}

# begin PATH TAG: nobody else can read the file until it is whole.
begin() {
    locate "$1" "$2"
    [ -d "${path%/*}/" ] || fail "there is no directory ${path%/*}"
    [ -w "${path%/*}/" ] || fail "Permission denied: $(id -un) cannot write in ${path%/*}/"
    (umask 077 && set -C && : >"$temp") || exit 1
}

# write DD_ARGUMENT...: keeps quiet about the records, and not about a full disk.
write() {
    said=$(dd of="$temp" conv=notrunc "$@" 2>&1) || fail "${said%%[0-9]+[0-9] records*}"
}

# finish SHA256 MODE OWNER GROUP: a MODE that starts with ? is only for a new file.
finish() {
    [ "$(sha256sum <"$temp")" = "$1  -" ] || fail "$path arrived damaged, or its source changed during the copy"
    mode=${2#\?}
    if [ -e "$path" ]; then
        [ "$mode" = "$2" ] || mode=$(stat -c %a "$path")
        chown "$(stat -c %u:%g "$path")" "$temp" 2>/dev/null
    fi
    [ -z "$3" ] || chown -- "$3" "$temp" || exit 1
    [ -z "$4" ] || chgrp -- "$4" "$temp" || exit 1
    chmod "$mode" "$temp" && mv -f "$temp" "$path" || exit 1
}

tidy_on_exit() {
    temp=
    trap '[ -z "$temp" ] || rm -f "$temp"' EXIT
    trap 'exit 143' TERM
}

# put SIZE: fills the file that was begun with the next SIZE bytes of stdin.
put() {
    [ "$1" = 0 ] || write bs="$1" count=1 iflag=fullblock
}

# discard PATH TAG: removes the file that was begun.
discard() {
    locate "$1" "$2"
    rm -f "$temp"
}

# Higher levels cost the instance more time than they save the session.
pack() {
    gzip -3
}

unpack() {
    gzip -dc
}

# folder MODE PATH: prints + if it is new, and = if it was there.
folder() {
    [ ! -d "$2" ] || { printf '='; return; }
    mkdir -m "$1" "$2" && printf + || exit 1
}

# remove PATH: the file that a write would replace.
remove() {
    [ -e "$1" ] || return 0
    locate "$1" none
    rm -f "$path"
}

# link TARGET PATH
link() {
    [ -L "$2" ] || [ ! -d "$2" ] || fail "$2 is a directory"
    rm -f "$2" && ln -s -- "$1" "$2" || exit 1
}

# list PATH DEPTH: batches of "MODE SIZE" lines, a NUL, the names, and an empty name; then each link and its target.
list() {
    [ -e "$1" ] || exit 66
    [ -d "$1" ] && [ "$2" = all ] || { stat -L -c '%f %s' "$1" && printf '\0.\0\0'; return; }
    cd "$1" || exit 1
    # shellcheck disable=SC2016
    find . -exec sh -c 'stat -c "%f %s" "$@" && printf "%s\0" "" "$@" ""' sh {} + || exit 1
    printf '\0'
    # shellcheck disable=SC2016
    find . -type l -exec sh -c 'for link; do printf "%s\0" "$link" && readlink -n "$link" && printf "\0"; done' sh {} +
}

readable() {
    [ -e "$1" ] || exit 66
    [ -f "$1" ] || fail "$1 is not a regular file"
    [ -r "$1" ] || fail "Permission denied: $(id -un) cannot read $1"
}

# get PATH: the content, then its SHA-256 from the same reading, which a file under /proc needs.
get() {
    readable "$1"
    { sum=$({ tee /proc/self/fd/3 <"$1" || echo failed; } | sha256sum); } 3>&1
    printf %.64s "$sum"
}

# at_most SIZE PATH: refuses a large file before any of it is sent.
at_most() {
    readable "$2"
    [ "$(stat -L -c %s "$2")" -le "$1" ] || fail "it is larger than $(($1 >> 20)) MiB, which is the limit here"
}

# get_encrypted SIZE PATH KEY: without -pbkdf2, which OpenSSL 1.0 lacks and a random key does not need. Newer ones warn of that.
get_encrypted() {
    command -v openssl >/dev/null ||
        fail "the instance lacks openssl, without which the content would be readable in the session's log"
    at_most "$1" "$2"
    get "$2" | ADIT_KEY=$3 openssl enc -aes-256-cbc -md sha256 -pass env:ADIT_KEY 2>/dev/null ||
        fail 'openssl could not encrypt'
}

# get_range BLOCK_SIZE SKIP COUNT PATH
get_range() {
    dd bs="$1" skip="$2" count="$3" iflag=fullblock 2>/dev/null <"$4"
}

digest() {
    sha256sum <"$1"
}

# describe PATH: what would show a change.
describe() {
    readable "$1" && stat -L -c '%a %u %g' "$1" && digest "$1"
}

# describe_secret PATH: the same, with nothing that depends on the content.
describe_secret() {
    [ -e "$1" ] || exit 66
    TZ=UTC0 stat -L -c '%a %u %g %i %y' "$1"
}
