# shellcheck shell=sh
# Answers requests about files for as long as an scp or SFTP client is there, so that each costs one round trip.
#
# A request is a line: the mark, one of the functions below, and its arguments. A function that takes a SIZE reads that
# many bytes after the line. A line without the mark is skipped, so content that a failure left unread is never obeyed.
# The answer is what the function printed, the mark, its status and its complaints, and the mark again.
#
# Every path starts with / or ./, so none can pass for an option. TEMP is a free name beside the file to be written.
# Descriptor 5 is the answer.

export LC_ALL=C
# shellcheck disable=SC2034
newline='
'
fields='%f:%s:%u:%g:%X:%Y:%h:%i:%A:%U:%G'
spare=${TMPDIR:-/tmp}
mask=$(umask)

fail() {
    printf 'adit: %s\n' "$1" >&2
    exit 1
}

masked() {
    printf %o $((0$1 & ~mask))
}

vacant() {
    if [ -e "$1" ] || [ -L "$1" ]; then fail 'File exists'; fi
}

# stat gives the true reason, where test cannot tell a closed folder from a missing one.
present() {
    [ -e "$1" ] || stat -L "$1" >/dev/null || exit 1
}

describe() {
    stat -c "$fields" "$1"
}

describe_target() {
    stat -L -c "$fields" "$1"
}

# No name holds a slash, so two of them end each entry. An entry that vanishes meanwhile is no failure.
list() {
    present "$1/."
    [ -r "$1" ] || fail 'Permission denied'
    cd "$1" && stat -c "$fields:%n//" ./.. && command -v find >&2 || exit 127
    find . -maxdepth 1 -exec stat -c "$fields:%n//" {} + || :
}

resolve() {
    readlink -f "$1" || present "$1"
}

# home USER: adit has checked that the name holds nothing that a shell would act on.
home() {
    eval "printf '%s\n' ~$1"
}

read_link() {
    readlink "$1" || { present "$1" && fail 'Invalid argument'; }
}

measure() {
    stat -f -c '%s %S %b %f %a %c %d %l' "$1"
}

# read_piece PATH PIECE INDEX: the file's description, z or p for gzip or plain, and the piece.
read_piece() {
    exec <"$1"
    describe_target /proc/self/fd/0 || exit 1
    set -- dd bs="$2" skip="$3" count=1 iflag=fullblock
    command -v gzip >/dev/null || { printf p && exec "$@"; }
    printf z
    failed=$({ { "$@" || echo 1 >&4; } | gzip -1 >&5; } 4>&1) && [ -z "$failed" ]
}

may_write() {
    [ ! -d "$1" ] || fail 'Is a directory'
    [ -e "$1" ] || { set -- "${1%/*}/." && present "$1"; }
    [ -w "$1" ] || fail 'Permission denied'
}

may_update() {
    present "$1" && may_write "$1"
}

# create PATH MODE
create() {
    vacant "$1"
    (umask 077 && set -C && : >"$1") && chmod "$(masked "$2")" "$1"
}

create_temp() {
    (umask 077 && set -C && : >"$temp")
}

# stage TEMP PATH: makes the file that holds the content until it is whole. It is elsewhere if the folder is closed.
stage() {
    temp=$1
    if [ -e "$2" ]; then
        may_write "$2"
        [ -f "$2" ] && create_temp 2>/dev/null && return
        temp=$spare/${1##*/}
        create_temp 2>/dev/null && return
        temp=/dev/shm/${1##*/}
    fi
    create_temp
}

find_temp() {
    for temp in "$1" "$spare/${1##*/}" "/dev/shm/${1##*/}"; do
        [ ! -e "$temp" ] || return 0
    done
    return 1
}

discard() {
    ! find_temp "$1" || rm -f "$temp"
}

# write_piece TEMP PIECE INDEX SIZE PACKING
write_piece() {
    find_temp "$1" || fail 'the partial copy has been removed'
    [ "$4" != 0 ] || return 0
    if [ "$5" = p ]; then
        dd ibs="$4" count=1 iflag=fullblock of="$temp" obs="$2" seek="$3" conv=notrunc
        return
    fi
    failed=$({
        { dd bs="$4" count=1 iflag=fullblock | gzip -dc || echo 1 >&4; } |
            dd iflag=fullblock of="$temp" bs="$2" seek="$3" conv=notrunc
    } 4>&1) && [ -z "$failed" ]
}

# has_room PATH: whether the temporary file's content fits in this file. Some file systems report no size at all.
has_room() {
    # shellcheck disable=SC2046
    set -- $(stat -f -c '%b %a %S' "$1") $(stat -L -c %s "$1" "$temp")
    [ $# != 5 ] || [ "$1" = 0 ] || [ $(($2 * $3 + $4)) -ge "$5" ]
}

# make_room PATH: the temporary file may be taking the room that the file needs, and a failed write would ruin that.
make_room() {
    if [ ! -f "$1" ] || has_room "$1"; then return; fi
    moved=$spare/${temp##*/}
    if [ "$moved" != "$temp" ]; then
        if (umask 077 && set -C && cat "$temp" >"$moved"); then rm -f "$temp" && temp=$moved; else rm -f "$moved"; fi
    fi 2>/dev/null
    has_room "$1" || fail 'No space left on device'
}

# land TEMP PATH MODE PLACE: PLACE is "whole", "end" or an offset. An existing file is written into, so that whoever
# has it open, linked or mounted sees the change. A signal must not leave it half written.
land() {
    find_temp "$1" || fail 'the partial copy has been removed'
    trap '' HUP TERM
    if [ ! -e "$2" ]; then
        chmod "$(masked "$3")" "$temp" || exit 1
        case $4 in whole | end | 0) [ -L "$2" ] || exec mv -f "$temp" "$2" ;; esac
        (umask 077 && : >>"$2") && chmod "$(masked "$3")" "$2" || exit 1
    fi
    case $4 in
    whole) make_room "$2" && cat "$temp" >"$2" ;;
    end) cat "$temp" >>"$2" ;;
    *) dd if="$temp" of="$2" bs=65536 seek="$4" oflag=seek_bytes conv=notrunc ;;
    esac && rm -f "$temp"
}

# put TEMP PATH MODE PLACE PIECE SIZE PACKING: all three steps, for a file of one piece.
put() {
    stage "$1" "$2" && write_piece "$1" "$5" 0 "$6" "$7" && land "$@"
}

# change PATH FLAG SIZE MODE ATIME MTIME OWNER: what is empty stays. FLAG is -h for a link itself.
# An old busybox sets both times whatever it is told, so the one that matters comes last.
change() {
    [ -n "$2" ] || present "$1"
    [ -z "$3" ] || dd if=/dev/null of="$1" bs=1 seek="$3" || exit 1
    [ -z "$7" ] || chown ${2:+"$2"} "$7" "$1" || exit 1
    [ -z "$4" ] || chmod "$4" "$1" || exit 1
    [ -z "$5" ] || { touch -c ${2:+"$2"} -d "@$5" "$1" && touch -c ${2:+"$2"} -m -d "@$6" "$1"; }
}

make_folder() {
    mkdir -m "$(masked "$2")" "$1"
}

make_folders() {
    [ -d "$1" ] || mkdir -p "$1"
}

# mv and ln would take a folder for the place to put things in.
replace() {
    if [ -d "$2" ]; then mv -f -T "$1" "$2"; else mv -f "$1" "$2"; fi
}

rename() {
    vacant "$2" && mv "$1" "$2"
}

hard_link() {
    vacant "$2" && ln "$1" "$2"
}

symbolic_link() {
    vacant "$2" && ln -s -- "$1" "$2"
}

tidy() {
    while [ "$count" -gt 0 ]; do
        eval "discard \"\$temp_$count\""
        count=$((count - 1))
    done
    [ -z "$current" ] || discard "$current"
}

serve_files() {
    mark=$1 count=0 current=''
    trap tidy EXIT
    trap 'exit 143' HUP PIPE TERM
    exec 5>&1
    while IFS= read -r line; do
        case $line in "$mark "*) eval "set -- ${line#* }" ;; *) continue ;; esac
        case $1 in
        stage) count=$((count + 1)) && eval "temp_$count=\$2" ;;
        put | land) current=$2 ;;
        esac
        said=$("$@" 2>&1 >&5)
        status=$?
        [ $status = 0 ] || [ -z "$current" ] || discard "$current"
        current=''
        printf '%s%s %s%s' "$mark" $status "$said" "$mark"
    done
}
