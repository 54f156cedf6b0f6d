# shellcheck shell=sh
# What sshd does around a command.

# There is no connection, so its addresses are made up. Programs look at these to learn that a login is remote.
set_up_login() {
    adit_shell=$SHELL
    unset SHLVL SUDO_COMMAND SUDO_GID SUDO_UID SUDO_USER TERM
    export MAIL="/var/mail/$USER" SSH_CLIENT='127.0.0.1 0 22' SSH_CONNECTION='127.0.0.1 0 127.0.0.1 22'
    if [ -t 0 ] && SSH_TTY=$(readlink /proc/$$/fd/0 2>/dev/null); then export SSH_TTY; fi
}

run_login_shell() {
    exec "$adit_shell" -l
}

# run_line LINE: through the login shell. A shell of this family takes it from a variable, which no process list shows.
run_line() {
    case ${adit_shell##*/} in
    sh | ash | bash | dash | ksh | zsh)
        export ADIT_LINE="$1"
        # shellcheck disable=SC2016
        exec "$adit_shell" -c 'eval "unset ADIT_LINE; $ADIT_LINE"'
        ;;
    *) exec "$adit_shell" -c "$1" ;;
    esac
}

# run_and_remove PATH LINE: the removal waits beside the script and not behind it, so a signal that the script
# ignores still brings it about.
run_and_remove() {
    chmod 755 "$1" || exit 126
    trap : HUP INT QUIT TERM
    exec 6>&1 7>&2 2>/dev/null
    {
        trap : HUP INT QUIT TERM
        (exec >&6 2>&7 6>&- 7>&- && run_line "$2")
        echo $?
    } | {
        trap '' INT QUIT
        trap 'rm -f "$1"' HUP TERM
        read -r status
        rm -f "$1"
        exit "${status:-143}"
    }
    exit
}
