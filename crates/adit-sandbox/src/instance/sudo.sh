#!/bin/sh
# The sandbox's sudo. It grants nothing: the command runs as the same user, with the other's name and a home of its own.
user=root
while :; do
    case $1 in
    -u) user=$2 && shift ;;
    --) shift && break ;;
    -*) ;;
    *) break ;;
    esac
    shift
done
case $user in
root | ubuntu | ec2-user | admin | ssm-user) ;;
*)
    printf 'sudo: unknown user %s\n' "$user" >&2
    exit 1
    ;;
esac
export HOME="${ADIT_SANDBOX_INSTANCE:?this is not a sandbox instance}/home/$user" USER="$user" LOGNAME="$user" SUDO_USER=ssm-user
mkdir -p "$HOME"
exec env "$@"
