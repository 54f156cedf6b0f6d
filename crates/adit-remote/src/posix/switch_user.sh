# shellcheck shell=sh disable=SC2016,SC2154
# Goes on as $user. The whole runner changes user, or it could not signal the command. Where the input is a pipe, sudo
# is kept from the terminal, so that it neither reads the session's input nor puts another terminal in between.
next='echo adit1&&IFS= read -r p&&eval "$p"'
detach=''
if [ -t 0 ]; then trap : INT QUIT TSTP; else detach=$(command -v setsid); fi
if [ "$(id -un 2>/dev/null)" = "$user" ]; then
    sh -c "$next"
else
    ${detach:+"$detach"} sudo -n -H -u "$user" -- sh -c "$next"
fi
echo adit0
