# shellcheck shell=sh
# What the instance does with one file. adit sends these functions, followed by calls to them.
# Every path starts with / or ./, so none can pass for an option.
# The status 66 says that a path does not exist, or is no longer what the copy had found there.

# Names are bytes, and the tools' messages are read below.
export LC_ALL=C

# The shell waits for its pipeline before this, which lets the pipeline tidy up.
trap 'exit 143' TERM

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

need() {
    for tool; do command -v "$tool" >/dev/null || fail "the instance lacks $tool"; done
}

# present PATH: fails if there is nothing, and ends the job if that cannot be told, as below a closed directory.
present() {
    [ ! -e "$1" ] || return 0
    said=$(stat -L "$1" 2>&1 >/dev/null) && return
    case $said in
    *'No such file or directory' | *'Not a directory' | *'(os error 2)' | *'(os error 20)') return 1 ;;
    *) fail "${said##*: }" ;;
    esac
}

# resolve PATH: sets path, through any symbolic link.
resolve() {
    path=$1
    [ -L "$path" ] || return 0
    path=$(readlink -f "$path" && echo .) || fail "$1 is a link that leads nowhere"
    path=${path%?.}
}

# locate PATH: the absolute path through all links, where only its last part may be missing.
locate() {
    present "${1%/*}/." || exit 66
    readlink -f "$1" || fail "$1 is a link that leads nowhere"
}

# packed COMMAND...: compresses what it prints, and keeps its status, which a pipeline alone would lose.
# Higher levels cost the instance more time than they save the session.
packed() {
    { status=$({ { ("$@" 5>&- 6>&-); echo $? >&6; } | gzip -3 >&5 || echo 1 >&6; } 6>&1); } 5>&1
    case $status in 0 | 66) return "$status" ;; *) return 1 ;; esac
}

unpack() {
    gzip -dc
}

# remove PATH: the file that a write would replace.
remove() {
    present "$1" || return 0
    resolve "$1"
    [ -f "$path" ] || fail "$1 is not a regular file"
    rm -f "$path"
}

readable() {
    present "$1" || exit 66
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

# quiet_dd OPERAND...: keeps quiet about the records, and not about a full or broken disk.
quiet_dd() {
    { said=$(dd "$@" 2>&1 >&3); } 3>&1 && return
    printf '%s\n' "$said" | while read -r line; do case $line in dd:*) printf '%s\n' "$line" ;; esac; done >&2
    exit 1
}

# get_range BLOCK_SIZE SKIP COUNT PATH
get_range() {
    readable "$4"
    quiet_dd bs="$1" skip="$2" count="$3" iflag=fullblock <"$4"
}

# put_range BLOCK_SIZE SEEK PATH: writes stdin into a file that has been begun.
put_range() {
    [ -f "$3" ] && [ ! -L "$3" ] || exit 66
    quiet_dd bs="$1" seek="$2" conv=notrunc of="$3"
}

# pour PATH: writes stdin to a device or a pipe.
pour() {
    cat >"$1"
}

# describe PATH: what would show a change.
describe() {
    readable "$1" && stat -L -c '%a %u %g' "$1" && sha256sum <"$1"
}

# describe_secret PATH: the same, with nothing that depends on the content.
describe_secret() {
    present "$1" || exit 66
    [ -f "$1" ] || fail "$1 is not a regular file"
    TZ=UTC0 stat -L -c '%a %u %g %i %y' "$1"
}
