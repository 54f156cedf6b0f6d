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

# Where the instance has an SFTP server, scp and sftp can use it without an sshd.
serve_sftp() {
    for folder in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec; do
        [ -x "$folder/sftp-server" ] && exec "$folder/sftp-server"
    done
    echo 'adit: the instance has no sftp-server: use scp -O, rsync or adit cp' >&2
    exit 127
}

read_commands() {
    exec sh
}

# exec_dashed PROGRAM ARGUMENT...: runs a program whose name starts with a dash. bash's exec would take the name for
# an option, and dash's knows no --.
exec_dashed() {
    adit_program=$(command -v -- "$1" || printf ./%s "$1")
    shift
    exec "$adit_program" "$@"
}
