# shellcheck shell=sh
# adit's own small jobs.

# The variable is for the sandbox, whose instances share this computer's kernel.
read_boot_id() {
    cat "${ADIT_BOOT_ID_FILE:-/proc/sys/kernel/random/boot_id}"
}

# By its full path, because busybox's shell would prefer its own built-in reboot to the one on PATH.
request_reboot() {
    IFS=:
    for folder in $PATH /usr/sbin /sbin; do [ -x "$folder/reboot" ] && break; done
    [ "$(id -u)" = 0 ] || exec sudo -n "$folder/reboot"
    exec "$folder/reboot"
}

# exec_dashed PROGRAM ARGUMENT...: runs a program whose name starts with a dash. bash's exec would take the name for
# an option, and dash's knows no --.
exec_dashed() {
    adit_program=$(command -v -- "$1" || printf ./%s "$1")
    shift
    exec "$adit_program" "$@"
}
