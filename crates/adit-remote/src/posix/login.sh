# shellcheck shell=sh disable=SC2016
# Runs a login shell, and then prints its exit code in an escape sequence that adit takes out again.
trap : INT; sh -c 'cd; exec "$(command -v bash || echo sh)" -l'; printf '\033]adit;exit=%d\007' $?
