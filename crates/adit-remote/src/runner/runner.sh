# shellcheck shell=sh
# Runs commands inside one terminal session, one job at a time. It creates no file.
# adit sends it without its comments, once the terminal is raw and a pipe stands between it and the shell.
#
# From adit, a line each                      To adit, a line each, after the job's number
#   j JOB MARK LENGTH SUMMARY   start a job     p PID               the command's shell is waiting for its text
#   p PID                       that pid back   i, c                a chunk of stdin was taken, or refused
#   i SIZE, then SIZE bytes     stdin; 0 ends   o|e COUNT BASE64 .  output, or without the rest its end
#   o SIZE, e SIZE              one credit      x STATUS TEXT       the command has ended
#   k SIGNAL                    signal it       h                   the answer to h
#   h, d                        heartbeat, done r [GZIP], m TOOL    before any job: ready, or a tool is missing
#
# The first LENGTH bytes of a job's stdin are its text. MARK follows the command's own output in both streams,
# because what it leaves running may hold them open for ever.
#
# Descriptors: 3 adit's input, 4 and 5 credits, 6 and 7 scratch, 8 a lock, 9 the terminal.

for tool in base64 cat dd id setsid sleep; do
    command -v "$tool" >/dev/null || { echo "0 m $tool"; exit 1; }
done
[ -d /proc/self/fd ] || { echo "0 m /proc"; exit 1; }
[ "$(echo ok | dd bs=3 count=1 iflag=fullblock 2>/dev/null | base64 -w 0)" = b2sK ] ||
    { echo "0 m dd with iflag=fullblock, or base64 with -w"; exit 1; }
cd "$HOME" 2>/dev/null || cd / || exit 1
adit_user=$(id -un 2>/dev/null || id -u)
# sudo sets these. The agent leaves them unset, or as they are for itself.
[ -n "${SUDO_USER:-}" ] || export USER="$adit_user" LOGNAME="$adit_user"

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

# Never blocks, so a signal gets through to a command that reads nothing. adit sends no more stdin than a pipe holds.
dispatch() {
    trap '' HUP PIPE
    pid='' signal=''
    while read -r verb value && [ "$verb" != d ]; do
        case $verb in
        p) pid=$value ;;
        i) echo "$value" && { [ "$value" = 0 ] || dd bs="$value" count=1 iflag=fullblock; } ;;
        o) echo "$value" >&4 ;;
        e) echo "$value" >&5 ;;
        k) signal=$value && kill "-$signal" "-$pid" ;;
        h) say h >/dev/null & ;;
        esac
    done
    echo >&4
    echo >&5
    # The session is lost. The command ends before its stdin does, or it would take half its input for all of it.
    if [ "$verb" != d ] && [ -n "$pid" ] && kill -0 "$pid"; then
        kill -TERM "-$pid"
        sleep 2
        signal=TERM
    fi
    # A child that ignores TERM outlives its leader, and the session may end before a last signal is read.
    [ -z "$signal" ] || kill -KILL "-$pid"
}

feed() {
    trap '' HUP PIPE
    while read -r size && [ "$size" != 0 ]; do
        if dd bs="$size" count=1 iflag=fullblock; then say i; else say c; fi
    done
}

# One read for each credit: this is the send window that the agent lacks.
pump() {
    trap '' HUP PIPE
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
    (exec setsid sh -c "$adit_start" sh "$job" "$length" 2>&6 3<&- 4<&- 5<&- 6>&- 7>&-)
    status=$?
    trap '' HUP PIPE
    say "x $status adit: $adit_user ran $summary: exit code $status"
    printf %s "$mark"
    printf %s "$mark" >&6
}

run_job() {
    dispatch <&3 | detach feed | {
        { supervise 2>&1 >&7 | { exec 4<&5 7>&- >/dev/null; detach pump e; }; } 7>&1 | detach pump o
    }
}

serve() {
    echo >&8
    job=0
    say "r $(command -v gzip)"
    while read -r verb job mark length summary <&3; do
        [ "$verb" != j ] || with_pipe 4 with_pipe 5 run_job
    done
}

exec 3<&0 9>&1 >/dev/null 2>&1
with_pipe 8 serve
