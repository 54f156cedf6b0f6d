# shellcheck shell=sh disable=SC2154
# Runs commands inside one terminal session, one job at a time. It creates no file.
# adit sends it after account.sh and processes.sh, once the terminal is raw and a pipe stands between it and the shell.
#
# adit starts a job with "j JOB MARK LENGTH FIRST SUMMARY". Its further lines are "N,VERB,VALUE,N", where N counts up
# from FIRST, because the agent can hand on a part of its input twice. The runner's lines start with the job's number.
#
# From adit, as VERB,VALUE                      To adit
#   p,PID          that pid back                  p PID               the command's shell is waiting for its text
#   i,SIZE:RAW     stdin: RAW bytes follow        i, c                a chunk of stdin was taken, or refused
#   t,OCTAL        that chunk's last byte         o|e COUNT BASE64 .  output, or without the rest its end
#   z,             the end of stdin               x STATUS TEXT       the command has ended
#   o,SIZE e,SIZE  one credit for output          h                   the answer to h
#   k,SIGNAL       signal the command             l [PID (NAME)]...   the answer to s: what could not be killed
#   s,             kill all that is left of it    f                   adit's input was damaged, and the runner ends
#   h, d,          heartbeat, done                r [GZIP]            before any job: ready,
#                                                 m TOOL, b, w HOME   or a tool is missing, dd is broken, HOME is closed
#                                                 v DECLARATION       a variable is read-only
#
# The first LENGTH bytes of a job's stdin are its text. MARK follows the command's own output in both streams,
# because what it leaves running may hold them open for ever.
#
# Descriptors: 3 adit's input, 4 and 5 credits, 6 and 7 scratch, 8 a lock, 9 the terminal.

for tool in base64 cat dd id sleep; do
    command -v "$tool" >/dev/null || { echo "0 m $tool"; exit 1; }
done
[ -d /proc/self/fd ] || { echo "0 m /proc"; exit 1; }
[ "$(echo ok | dd bs=3 count=1 iflag=fullblock 2>/dev/null | base64 -w 0)" = b2sK ] ||
    { echo "0 m dd with iflag=fullblock, or base64 with -w"; exit 1; }
# The dd of uutils 0.0.30 drops what follows a newline, unless it has iflag=fullblock.
sample=$({ echo a && dd if=/dev/zero bs=3000 count=1; } 2>/dev/null | dd bs=3002 count=1 iflag=fullblock 2>/dev/null |
    dd bs=65536 count=1 2>/dev/null | base64 -w 0)
[ ${#sample} = 4004 ] || { echo "0 b"; exit 1; }
# Without it, as in many containers, a command's processes are told by their descent.
adit_setsid=$(command -v setsid)

# The command's own shell. Its text comes through stdin, so that no process list shows it.
# shellcheck disable=SC2016
adit_start='read -r _ <&8; echo "$1 p $$" >&9; echo >&8; exec 8>&- 9>&-
eval "$(dd bs="$2" count=1 iflag=fullblock 2>/dev/null)"'

# Lines are long and have several writers, so each holds the one byte in the lock's pipe.
say() {
    read -r _ <&8
    printf '%s %s\n' "$job" "$1" >&9
    echo >&8
}

# with_pipe DESCRIPTOR COMMAND...: a pipeline is the only way to make a pipe without a file.
with_pipe() {
    : | {
        eval "exec $1<>/proc/self/fd/0"
        shift
        "$@"
    }
}

# A job does not wait for these: a daemon may keep them busy. & alone would close their stdin.
detach() {
    exec 6<&0
    "$@" <&6 6<&- &
}

# Adds a process to the command's members if it is one, and to the targets whatever must be signalled for it.
add_member() {
    case $members in *" $1 "*) return ;; esac
    if [ -n "$adit_setsid" ]; then
        [ "$4" = "$pid" ] || return
        case $targets in *" -$3 "*) ;; *) targets="$targets-$3 " ;; esac
    else
        case " $pid$known" in *" $1 "*) ;; *) case $members in *" $2 "*) ;; *) return ;; esac ;; esac
        targets="$targets$1 "
    fi
    members="$members$1 "
    kill -0 "$1" || [ ! -e "/proc/$1" ] || survivors="$survivors $1 ($5)"
}

# Signals every process group in the command's session, since programs such as timeout make their own.
signal_command() {
    known=$members members=' ' targets=' ' survivors='' before=''
    while [ "$members" != "$before" ]; do
        before=$members
        each_process add_member
    done
    for target in $targets; do kill "-$1" "$target"; done
}

# Passes on a chunk of stdin: RAW bytes, any NULs, and a last byte. The relay holds the chunk until it is whole, and
# the last byte comes in the next line, which is in its place only if nothing came twice. read would not see a
# surplus of NULs, so the raw bytes never end in one.
pass_chunk() {
    size=${value%:*} raw=${value#*:}
    echo "$size"
    [ "$raw" = 0 ] || dd bs="$raw" count=1 iflag=fullblock
    IFS=, read -r number verb value end && [ "$number,$verb,$end" = "$next,t,$next" ] || return
    next=$((next + 1))
    [ "$size" = $((raw + 1)) ] || dd if=/dev/zero bs=$((size - raw - 1)) count=1 iflag=fullblock
    # shellcheck disable=SC2059
    printf "\\$value"
}

# Succeeds if the line is a whole one that has come before, and drops the bytes that belong to it.
skip_repeat() {
    case $number in "j $job $mark "*) return 0 ;; esac
    [ "$number" = "$end" ] && [ "$number" -lt "$next" ] && [ "$number" -gt 99999999 ] || return
    [ "$verb" != i ] || [ "${value#*:}" = 0 ] || dd bs="${value#*:}" count=1 iflag=fullblock >/dev/null
}

# Obeys adit's lines. Returns 0 when the job is done, 1 when the input has ended, and 2 when it is damaged.
obey() {
    while IFS=, read -r number verb value end; do
        if [ "$number,$end" != "$next,$next" ]; then
            skip_repeat || return 2
            continue
        fi
        next=$((next + 1))
        case $verb in
        p) pid=$value ;;
        i) pass_chunk || return 2 ;;
        z) echo 0 ;;
        o) echo "$value" >&4 ;;
        e) echo "$value" >&5 ;;
        k) signal=$value && signal_command "$signal" ;;
        s)
            signal='' && signal_command KILL
            say "l$survivors" >/dev/null &
            ;;
        h) say h >/dev/null & ;;
        d) return 0 ;;
        *) return 2 ;;
        esac
    done
    return 1
}

# Never blocks, so a signal gets through to a command that reads nothing. adit has at most two chunks of stdin on
# their way, and the relay and the feeder each hold one, however small this user's pipes are.
dispatch() {
    trap '' HUP PIPE
    pid='' signal='' members=' '
    obey
    ending=$?
    [ $ending != 2 ] || say f
    echo >&4
    echo >&5
    # The command ends before its stdin does, or it would take half its input for all of it.
    if [ $ending != 0 ] && [ -n "$pid" ] && kill -0 "$pid"; then
        signal_command TERM
        sleep 2
        signal=TERM
    fi
    # A child that ignores TERM outlives its leader, and the session may end before a last signal is read.
    [ -z "$signal" ] || signal_command KILL
    # The relay must die with the damaged chunk inside. This ends all of the runner but the pumps.
    [ $ending != 2 ] || kill -USR1 0
}

relay() {
    trap '' HUP PIPE
    while read -r size && echo "$size" && [ "$size" != 0 ]; do
        dd bs="$size" count=1 iflag=fullblock
    done
}

feed() {
    trap '' HUP PIPE
    while read -r size && [ "$size" != 0 ]; do
        if dd bs="$size" count=1 iflag=fullblock; then say i; else say c; fi
    done
}

# One read for each credit: this is the send window that the agent lacks.
pump() {
    trap '' HUP PIPE USR1
    count=0
    while read -r size <&4 && [ -n "$size" ]; do
        chunk=$(dd bs="$size" count=1 | base64 -w 0)
        [ -n "$chunk" ] || { say "$1"; return; }
        say "$1 $count $chunk ."
        count=$((count + 1))
    done
    # A daemon would die of SIGPIPE without a reader.
    exec cat 3<&- 4<&- 5<&- 8<&- 9>&-
}

# In the foreground, since & would make the command ignore SIGINT.
supervise() {
    trap : HUP
    exec 6>&2 2>/dev/null
    (exec ${adit_setsid:+"$adit_setsid"} sh -c "$adit_start" sh "$job" "$length" 2>&6 3<&- 4<&- 5<&- 6>&- 7>&-)
    status=$?
    trap '' HUP PIPE
    say "x $status adit: $adit_user ran $summary: exit code $status"
    printf %s "$mark"
    printf %s "$mark" >&6
}

run_job() {
    dispatch <&3 | detach relay | detach feed | {
        { supervise 2>&1 >&7 | { exec 4<&5 7>&- >/dev/null; detach pump e; }; } 7>&1 | detach pump o
    }
}

serve() {
    echo >&8
    job=0
    say "r $(command -v gzip)"
    while read -r verb number mark length next summary <&3; do
        [ "$verb $number" = "j $((job + 1))" ] || continue
        job=$number
        with_pipe 4 with_pipe 5 run_job
    done
}

exec 3<&0 9>&1 >/dev/null 2>&1
with_pipe 8 serve
