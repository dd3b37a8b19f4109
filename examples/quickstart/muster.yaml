# yaml-language-server: $schema=../../schema/muster.schema.json
# A small sharded store behind a load balancer, on local machines. It needs nothing but Node.
name: quickstart

vars:
  size: 3

pools:
  shard:
    provider: local
    count: ${vars.size}
  edge:
    provider: local

services:
  # A peer group: its plugin moves keys whenever members come or go.
  store:
    role: shard
    datastore: true
    env: { PORT: 8080 }
    files: [./placement.mjs]
    run: node ./server.mjs
    ready: node ./probe.mjs
    plugin: ./plugin.ts
    timeout: 30s

  # A watcher: it is told of each layout, and is no member.
  balancer:
    role: edge
    watch: store
    env: { PORT: 8080 }
    run: node ./balancer.mjs
    ready: node ./probe.mjs
    hooks:
      stable: cp "$MUSTER_VIEW" view.new && mv view.new view.json
    timeout: 30s

  seed:
    role: edge
    env: { URL: "http://${balancer.addresses}:8080" }
    once: node ./seed.mjs
