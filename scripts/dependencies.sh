#!/bin/sh
# Installs the npm packages, unless the installed ones are newer than the lock file.
set -eu
cd "$(dirname "$0")/.."
if [ -z "$(find node_modules/.package-lock.json -newer package-lock.json 2>/dev/null)" ]; then
  npm ci --include=dev
fi
