# yaml-language-server: $schema=../../schema/muster.schema.json
# Web servers behind a load balancer, on local machines. It needs nothing but Node.
name: quickstart

vars:
  size: 2

pools:
  app:
    provider: local
    count: ${vars.size}
  edge:
    provider: local

services:
  web:
    role: app
    env: { PORT: 8080 }
    run: node ./web.mjs
    ready: node ./probe.mjs
    timeout: 30s

  balancer:
    role: edge
    env: { PORT: 8080 }
    templates: { backends.json: ./backends.liquid }
    run: node ./balancer.mjs
    reload: kill -HUP "$MUSTER_PID"
    ready: node ./probe.mjs
    timeout: 30s
