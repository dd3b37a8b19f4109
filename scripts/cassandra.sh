#!/bin/sh
# Runs real Cassandra rings. The example's boot script fetches the jars.
set -eu
cd "$(dirname "$0")/.."
sh scripts/dependencies.sh
sh scripts/debian.sh openjdk-17-jre-headless maven python3-venv iproute2
# The machine's default Java may be one on which Cassandra does not run.
PATH=/usr/lib/jvm/java-17-openjdk-$(dpkg --print-architecture)/bin:$PATH
unset JAVA_HOME
if ! .cache/cql/bin/python -c 'import cassandra.cluster' 2>/dev/null; then
  /usr/bin/python3 -m venv --clear .cache/cql
  .cache/cql/bin/pip install --quiet cassandra-driver==3.30.1
fi
exec node_modules/.bin/vitest run --project cassandra "$@"
