# shellcheck shell=sh
# The instance's processes, from /proc, since ps and pkill may be missing.

# each_process FUNCTION: calls it with the id, parent, group, session and name of each process that is alive.
each_process() {
    visit=$1
    set -- /proc/[0-9]*/stat
    table=$(cat "$@" 2>/dev/null)
    set -f
    IFS='
'
    # shellcheck disable=SC2086
    set -- $table
    unset IFS
    for row; do
        name=${row#*\(}
        # shellcheck disable=SC2086
        set -- ${row##*) }
        [ $# -lt 4 ] || [ "$1" = Z ] || "$visit" "${row%% *}" "$2" "$3" "$4" "${name%)*}"
    done
    set +f
}
