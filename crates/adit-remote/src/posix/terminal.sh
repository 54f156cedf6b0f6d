# shellcheck shell=sh disable=SC2154
# Runs commands on this session's own terminal, one after another, so that each need not start a session.
#
# adit sends "adit1 JOB LENGTH TEXT", where TEXT sets mark, modes, summary and text. After "0 i" it sends
# "adit1 JOB-go". From "0 p PID" on the terminal is the command's, until an escape sequence with the mark and the exit
# code. "0 r" says that the next job may come, and "0 q" that none may. Any other line is what was typed to the last
# command and never read.

trap : INT QUIT TSTP
command -v cat >/dev/null || { echo "0 m cat"; exit 1; }
read -r row </proc/$$/stat || { echo "0 m /proc"; exit 1; }
# This shell's notices about signals are not the command's output.
exec 2>/dev/null
# shellcheck disable=SC2086
set -- ${row##*) }
session=$4

count_member() {
    [ "$4" != "$session" ] || members=$((members + 1))
}

await() {
    while read -r word number length escaped; do
        [ "$word $number" != "adit1 $1" ] || return 0
    done
    exit 1
}

members=0
each_process count_member
alone=$members
job=0
# What a command leaves on the terminal would disturb the next. The session then ends, which hangs up on it as sshd does.
while [ "$members" -le "$alone" ]; do
    printf '\n0 r\n'
    job=$((job + 1))
    await "$job"
    [ ${#escaped} = "$length" ] || { echo "0 f"; exit 1; }
    eval "$(printf %b "$escaped")"
    echo "0 i"
    await "$job-go"
    set -f
    # shellcheck disable=SC2086
    stty sane ixon $modes || stty sane ixon
    set +f
    printf 'adit: %s runs %s on a terminal\n0 p %s\n' "$adit_user" "$summary" $$
    # The text comes through a pipe, so that no process list shows it.
    printf %s "$text" | sh -c 'adit_text=$(cat) && exec <&1 2>&1 && eval "$adit_text"'
    printf '\033]adit;%s=%d\007' "$mark" $?
    stty raw -echo -iexten || exit 1
    members=0
    each_process count_member
done
# The terminal stays open while anything holds it, so its end would not tell adit.
printf '\n0 q\n'
