#!/bin/sh
# Installs what the benchmarks need, then runs them: bench.sh [NAME...] [--rounds N] [--only TOOL,TOOL]
set -eu
cd "$(dirname "$0")/.."

sh scripts/dependencies.sh
sh scripts/debian.sh openssh-client openssh-server nftables iproute2 sudo python3 python3-venv etcd-server etcd-client

venv=.cache/bench-venv
if [ ! -x $venv/bin/ansible-playbook ] || [ ! -x $venv/bin/pyinfra ]; then
  python3 -m venv --clear $venv
  $venv/bin/pip install --quiet --disable-pip-version-check ansible-core 'pyinfra>=3,<4'
fi

# The lab needs root. Installing came first, so that the checkout gains no files owned by root.
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
exec $sudo env PATH="$PATH" node_modules/.bin/tsx bench/main.ts "$@"
