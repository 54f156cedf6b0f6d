#!/bin/sh
# The sandbox's reboot, shutdown, halt and poweroff. They act on the pretend instance alone.
case "${0##*/} $* " in
reboot* | *" -r "* | *" --reboot "*) action=reboot ;;
*) action=stop ;;
esac
echo "$action" >"${ADIT_SANDBOX_INSTANCE:?this is not a sandbox instance}/power"
