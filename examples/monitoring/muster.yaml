# yaml-language-server: $schema=../../schema/muster.schema.json
# A replica set on this machine, and a Prometheus that watches it. It needs valkey-server or redis-server, and prometheus.
#
#   muster apply
#   muster outputs prometheus addresses   # its alerts are at http://ADDRESS:9090/alerts
#   muster operate --metrics 9470
name: monitoring
metrics_port: 9469

pools:
  cache: { provider: local, count: 3 }
  watcher: { provider: local }

services:
  cache: { driver: valkey, role: cache, port: 6390 }

  prometheus:
    role: watcher
    files: [./rules.yml]
    templates: { prometheus.yml: ./prometheus.yml.liquid }
    run: prometheus --config.file=prometheus.yml --storage.tsdb.path="$MUSTER_DATA" --web.listen-address="$MUSTER_ADDRESS:9090"
    reload: kill -HUP "$MUSTER_PID"
    ready: curl -fsS "http://$MUSTER_ADDRESS:9090/-/ready"
