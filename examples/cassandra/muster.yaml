# yaml-language-server: $schema=../../schema/muster.schema.json
# A Cassandra ring on this machine. It needs Java 17 and Maven.
#
#   muster apply                  two nodes
#   muster apply --var size=3     the third bootstraps
#   muster apply --var size=2     and is decommissioned
#   muster outputs db addresses   where CQL clients connect
name: cassandra

vars:
  size: 2

pools:
  db:
    provider: local
    count: ${vars.size}

services:
  db:
    driver: cassandra
    role: db
    env: { CASSANDRA_VERSION: 5.0.9 }
    boot: ./fetch.sh
    heap: 512M
    # For small nodes that share a machine. On a real network, leave all of these out.
    jvm_options:
      - -XX:+UseSerialGC
      - -XX:TieredStopAtLevel=1
      - -Dcassandra.ring_delay_ms=5000
      - -Dcassandra.gossip_settle_min_wait_ms=1000
