# shellcheck shell=sh disable=SC2034
# Answers, and waits until the session ends.
echo ready; read -r line
