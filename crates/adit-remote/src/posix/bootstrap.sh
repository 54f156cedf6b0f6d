# shellcheck shell=sh
# All that CloudTrail sees, whatever is run. dd stands between the terminal and the shell, because bash's read on a raw
# terminal swallows what follows its line.
stty raw -echo -iexten&&echo adit1&&dd bs=65536|{ IFS= read -r p&&eval "$p";}
