# shellcheck shell=sh disable=SC2154
# Runs the escaped script in p, if it has the length n that adit gave it.
if [ ${#p} = "$n" ]; then eval "$(printf %b "$p")"; else echo "0 f"; fi
