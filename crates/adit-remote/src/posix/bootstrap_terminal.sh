# shellcheck shell=sh
# All that CloudTrail sees of a command that has a terminal. Nothing stands between that terminal and the shell.
stty raw -echo -iexten&&echo adit1&&IFS= read -r p&&eval "$p"
