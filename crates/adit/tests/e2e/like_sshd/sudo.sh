#!/bin/sh
# Asks for a password on the terminal as sudo does, and then runs the command as the same user.
while getopts HSnp:u: option; do
    [ "$option" != p ] || prompt=$OPTARG
done
shift $((OPTIND - 1))
stty -echo || exit 1
printf %s "${prompt:?}"
read -r password
stty echo
echo
[ "$password" = hunter2 ] || exit 1
BECAME=yes exec "$@"
