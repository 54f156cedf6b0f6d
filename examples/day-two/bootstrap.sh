#!/bin/sh
# It is safe to run again: a token that exists is kept.
set -eu
umask 077
mkdir -p app
[ -s app/token ] || od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >app/token
echo bootstrapped >>app/history
