# shellcheck shell=sh
# Puts a script where its interpreter can read it, as often as it likes: in a file with no name, in memory where that
# can be had. Nothing is left behind however the command ends, and a noexec disk does not matter.

# keep FOLDER TEXT: leaves the file open as descriptor 9, for reading only, so that it can also be executed.
keep() {
    (umask 077 && set -C && : >"$1/.adit-$$") || return
    exec 9<"$1/.adit-$$"
    chmod 700 "$1/.adit-$$"
    rm -f "$1/.adit-$$" && printf %s "$2" >/proc/$$/fd/9
}

keep_script() {
    command -v rm >/dev/null || { echo "adit: the instance lacks rm" >&2; exit 127; }
    { keep /dev/shm "$1" || keep "${TMPDIR:-/tmp}" "$1" || keep . "$1"; } 2>/dev/null && return
    echo "adit: there is no room for the script in /dev/shm, ${TMPDIR:-/tmp} or $PWD" >&2
    exit 126
}

# run_script INTERPRETER...: this shell stays, to hold the file open. Its trap lets the script's own traps finish, and
# its notices about signals are not the script's output.
run_script() {
    trap : TERM
    exec 7>&2 2>/dev/null
    (exec "$@" /proc/$$/fd/9 2>&7 7>&- 9<&-)
    exit
}
