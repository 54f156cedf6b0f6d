# shellcheck shell=bash
# For servers that will not run as root: PostgreSQL refuses to, and sshd wants a user and a folder added to the system.
# Root runs them as nobody instead. Anyone else runs them as themselves.

if [ "$(id -u)" = 0 ]; then
    server_uid=65534 server_gid=65534
    as_server=(setpriv "--reuid=$server_uid" "--regid=$server_gid" --clear-groups)
else
    server_uid=$(id -u) server_gid=$(id -g)
    as_server=(env)
fi

# hand_over FOLDER: gives it to the server's user.
hand_over() {
    chown -R "$server_uid:$server_gid" "$1"
}

# reachable_tool TOOL_FOLDER SPARE_PATH: prints where the server's user can run the tool from.
# A checkout under /root is closed to other users, and the tool is then copied to SPARE_PATH.
reachable_tool() {
    if "${as_server[@]}" test -x "$1"; then
        echo "$1"
        return
    fi
    if [ ! -d "$2" ]; then
        cp -al "$1" "$2" 2>/dev/null || { rm -rf "$2" && cp -a "$1" "$2"; }
    fi
    echo "$2"
}
