# shellcheck shell=sh disable=SC2016,SC2154
# Goes on as $user. The whole runner changes user, or it could not signal the command. Without a terminal of its own,
# sudo neither reads the session's input nor puts another terminal in between.
next='echo adit1&&IFS= read -r p&&eval "$p"'
if [ "$(id -un 2>/dev/null)" = "$user" ]; then sh -c "$next"; else setsid sudo -n -H -u "$user" -- sh -c "$next"; fi
echo adit0
