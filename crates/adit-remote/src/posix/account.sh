# shellcheck shell=sh
# Makes a session's shell look as a login leaves it, and tells adit what it must know of that shell.

cd "$HOME" 2>/dev/null || {
    # Many system users have no home, and nothing is wrong with that.
    { [ -n "${SUDO_USER:-}" ] && [ ! -e "$HOME" ]; } || printf '0 w %s\n' "$HOME"
    cd / || exit 1
}
adit_user=$(id -un 2>/dev/null || id -u 2>/dev/null)
# sudo sets these. The agent leaves them unset, or as they are for itself.
[ -n "${SUDO_USER:-}" ] || export USER="$adit_user" LOGNAME="$adit_user"

SHELL=$({
    getent passwd "$USER" ||
        while IFS= read -r line; do [ "${line%%:*}" != "$USER" ] || printf '%s\n' "$line"; done </etc/passwd
} 2>/dev/null)
SHELL=${SHELL##*:}
case $SHELL in */nologin | */false | */true) SHELL='' ;; esac
[ -x "$SHELL" ] || SHELL=$(command -v sh)
export SHELL

readonly -p | while read -r line; do printf '0 v %s\n' "$line"; done
