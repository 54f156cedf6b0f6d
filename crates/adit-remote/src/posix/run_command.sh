# shellcheck shell=sh
# Follows the user's command in a script for Run Command, whose agent takes exit code 194 as an order to reboot the
# instance and run the script again.
code=$?
[ $code != 194 ] || { echo 'adit: exit code 194 is reported as 195, or the agent would reboot' >&2; exit 195; }
exit $code
