# shellcheck shell=sh disable=SC2154
# What the instance does with many files, beside files.sh. The calls come on stdin, so that they can be compressed.
# A function takes many paths where it can, since a process for each file would cost more than its content.
#
# What it reports of paths is a series of records. Each ends in // and a newline, which no path holds.
#   u UMASK UID GID...               who is working
#   r PATH                           where a destination leads
#   s MODE SIZE UID GID TIME PATH    something is there
#   l PATH                           a link; its target and a NUL follow
#   c PATH, x PATH, m PATH           a directory cannot be written in, cannot be entered, or is missing
#   d                                a listing begins, whose paths are relative

status_format='s %f %s %u %g %Y %n//'

# take_steps COMMAND...: runs the calls that the command prints, once all have arrived.
take_steps() {
    steps=$("$@") || exit 1
    eval "$steps"
}

run() {
    "$@" || exit 1
}

identify() {
    # shellcheck disable=SC2046
    echo u "$(umask)" "$(id -u)" $(id -G)//
}

# probe PATH: a destination that the user has named, so a link there is followed.
probe() {
    path=$1
    if present "$1"; then [ ! -f "$1" ] || resolve "$1"; else resolve "$1"; fi
    printf 'r %s//\n' "$path"
    [ ! -e "$path" ] || run stat -L -c "$status_format" "$path"
    [ ! -d "$path" ] || return 0
    parent=${path%/*}
    if [ -d "$parent/" ]; then folders "${parent:-/}"; else printf 'm %s//\n' "$parent"; fi
}

# look PATH...: those that exist.
look() {
    stat -c "$status_format" "$@" 2>/dev/null || [ $? = 1 ] || fail 'stat has failed'
}

read_links() {
    for link; do
        [ ! -L "$link" ] || { printf 'l %s//\n' "$link" && readlink -n "$link" && printf '\0'; } || exit 1
    done
}

# folders PATH...: which are closed, and what earlier copies have left in them.
folders() {
    for folder; do
        [ -d "$folder" ] || continue
        [ -w "$folder" ] || printf 'c %s//\n' "$folder"
        [ -x "$folder" ] || printf 'x %s//\n' "$folder"
        for partial in "${folder%/}"/.adit-*.part; do [ ! -e "$partial" ] || look "$partial"; done
    done
}

# list_one PATH: through any link.
list_one() {
    echo d//
    ! present "$1" || run stat -L -c "${status_format%\%n//}.//" "$1"
}

# list MEBIBYTES PATH TEST...: a path and all below it, short of directories for which one of find's tests holds.
# The names are measured first, because the session would take a minute to carry too many.
list() (
    limit=$1 root=$2
    shift 2
    [ -d "$root" ] || { list_one "$root"; exit; }
    need find
    cd "$root" || exit 1
    set -- . \( "$@" -name '*' \)
    [ -z "$(find "$@" -print 2>/dev/null | dd bs=1048576 skip="$limit" count=1 iflag=fullblock 2>/dev/null)" ] ||
        fail "the names in it come to more than $limit MiB, which is the limit"
    echo d//
    run find "$@" -exec stat -c "$status_format" {} +
    # shellcheck disable=SC2016
    run find "$@" -type l -exec sh -c \
        'for link; do printf "l %s//\n" "$link" && readlink -n "$link" && printf "\0" || exit; done' sh {} +
)

# list_unless_link MEBIBYTES PATH TEST...
list_unless_link() {
    if [ -L "$2" ]; then echo d//; else run list "$@"; fi
}

# sums_are SHA256 HOW PATH...: sets sums, and succeeds if they have that SHA-256 together.
# HOW is "named" for names that sha256sum prints as they are, and otherwise there is one path.
sums_are() {
    expected=$1 how=$2
    shift 2
    if [ "$how" = named ]; then sums=$(sha256sum "$@"); else sums=$(sha256sum <"$1"); fi
    [ "$expected" != - ] && [ "$(printf '%s\n' "$sums" | sha256sum)" = "$expected  -" ]
}

# compare SHA256 HOW PATH...: prints = if the sums are as expected. If not, it prints those it could take, and a dot.
# Where adit has sums to compare them with, half of each is enough, and the session is slow.
compare() {
    if sums_are "$@" 2>/dev/null; then echo '=' && return; fi
    if [ "$1" = - ]; then printf '%s\n' "$sums"; else halve_sums; fi
    echo .
}

halve_sums() (
    set -f
    IFS='
'
    for line in $sums; do printf '%.32s  %s\n' "$line" "${line#*  }"; done
)

verify() {
    sums_are "$@" || fail 'it arrived damaged, or its source changed during the copy'
}

# hash_blocks SIZE FIRST COUNT PATH: prints a sum for each block, or none if the file cannot be read.
hash_blocks() {
    [ -f "$4" ] && [ -r "$4" ] || return 0
    skip=$2 left=$3
    while [ "$left" -gt 0 ]; do
        dd bs="$1" skip="$skip" count=1 iflag=fullblock 2>/dev/null | sha256sum
        skip=0 left=$((left - 1))
    done <"$4"
}

# hash_start SIZE PATH: prints the sum of so many bytes, and the file's size by then.
hash_start() {
    readable "$2"
    head -c "$1" "$2" | sha256sum
    run stat -L -c %s "$2"
}

# get_many PATH...: back to back. The sums show one that has changed or cannot be read.
get_many() {
    cat "$@" 2>/dev/null || :
}

# stage PATH...: makes private directories for files on their way. adit defines unstage, which removes them.
stage() {
    trap unstage EXIT
    (umask 077 && mkdir "$@") || exit 1
}

# put PATH FORMAT: printf is part of the shell, so this starts no process. If it fails, cat is asked for the reason.
# shellcheck disable=SC2059
put() {
    printf "$2" 2>/dev/null >"$1" || printf "$2" 2>/dev/null | cat >"$1" || exit 1
}

# flush PATH...: waits until these files are on the disk.
flush() {
    ! command -v sync >/dev/null || run sync "$@"
}

# flush_all PATH...: the same for their whole file systems, which is faster for many files. Old tools have no -f.
flush_all() {
    ! command -v sync >/dev/null || sync -f "$@" 2>/dev/null || run sync
}

# overwrite FROM TO: moves a file's content, mode and time into an existing file.
overwrite() {
    cat "$1" >"$2" || exit 1
    flush "$2"
    mode=$(stat -c %a "$1")
    [ "$(stat -c %a "$2")" = "$mode" ] || run chmod "$mode" "$2"
    touch -r "$1" "$2" 2>/dev/null
    run rm -f "$1"
}

# replace FROM TO: renames, unless that cannot work, as for a file that is a mount point.
replace() {
    [ ! -L "$2" ] || run rm -f "$2"
    [ ! -d "$2" ] || fail "$2 is a directory"
    said=$(mv -f "$1" "$2" 2>&1) && return
    [ -f "$2" ] || fail "$said"
    overwrite "$1" "$2"
}

# place DIRECTORY PATH...: replaces the files of these names in the directory.
place() {
    folder=${1%/}
    shift
    mv -f "$@" "$folder/" 2>/dev/null && return
    for staged; do [ ! -e "$staged" ] || replace "$staged" "$folder/${staged##*/}"; done
}

# begin PARTIAL: makes an empty file that nobody else can read.
begin() {
    run rm -f "$1"
    [ -w "${1%/*}/" ] || fail "Permission denied: $(id -un) cannot write in ${1%/*}/"
    (umask 077 && set -C && : >"$1") || exit 1
}

# begin_from BASIS PARTIAL
begin_from() {
    begin "$2"
    cat "$1" >"$2" || exit 1
}

# resume PARTIAL: takes over what an earlier copy has left.
resume() {
    [ -f "$1" ] && [ ! -L "$1" ] || exit 66
    run chmod 600 "$1"
}

# shorten SIZE PATH
shorten() {
    quiet_dd if=/dev/null of="$2" bs=1 seek="$1"
}

# finish SHA256 WRITTEN PATH: checks and flushes a large file. It ends the job if an earlier try has put it in place.
finish() {
    if [ ! -e "$2" ]; then
        [ -f "$3" ] && [ "$(sha256sum <"$3")" = "$1  -" ] && exit 0
        exit 66
    fi
    written=$(stat -c %y "$2")
    flush "$2" &
    sum=$(sha256sum <"$2")
    wait $! || exit 1
    # Another copy to the same place may have begun meanwhile.
    [ "$(stat -c %y "$2")" = "$written" ] || exit 66
    [ "$sum" = "$1  -" ] || fail 'it arrived damaged, or its source changed during the copy'
}

# link TARGET PATH
link() {
    [ -L "$2" ] || [ ! -d "$2" ] || fail "$2 is a directory"
    if [ -L "$2" ] || [ -e "$2" ]; then run rm -f "$2"; fi
    run ln -s -- "$1" "$2"
}

# keep_owner UID:GID PATH...: not every user may.
keep_owner() {
    chown -h "$@" 2>/dev/null || :
}

# restore_mode MODE PATH...: of the directories that are still there.
restore_mode() {
    mode=$1
    shift
    for folder; do [ -L "$folder" ] || [ ! -d "$folder" ] || run chmod "$mode" "$folder"; done
}

remove_if_empty() {
    rmdir "$@" 2>/dev/null && return
    for folder; do
        [ -d "$folder" ] && [ ! -L "$folder" ] || continue
        said=$(rmdir "$folder" 2>&1) || case $said in *'not empty'*) ;; *) fail "$said" ;; esac
    done
}
