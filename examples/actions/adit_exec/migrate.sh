#!/bin/sh
set -eu
echo "migrating to $RELEASE with the token $TOKEN"
