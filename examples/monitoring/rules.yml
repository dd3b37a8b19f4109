# Alert rules for the metrics of Muster's agents, and of `muster operate --metrics`.
# They expect the scrape jobs to be named as in prometheus.yml.liquid.
groups:
  - name: muster
    rules:
      # Several agents, and operate, may each report the same alarm.
      - alert: MusterNoLeader
        expr: max by (deployment, service, set) (muster_alarm{alarm="no_leader"})
        for: 30s
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.service }} of {{ $labels.deployment }} has no leader" }

      - alert: MusterStoreUnreachable
        expr: max by (deployment) (muster_alarm{alarm="store_unreachable"})
        for: 1m
        labels: { severity: critical }
        annotations:
          { summary: "The cluster store of {{ $labels.deployment }} is unreachable, so nothing can fail over" }

      # An agent cannot report its own silence.
      - alert: MusterSilentAgent
        expr: up{job="muster-agents"} == 0 or muster_alarm{alarm="silent_agent"}
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The agent on {{ or $labels.node $labels.instance }} is silent" }

      - alert: MusterNoFailureTolerated
        expr: max by (deployment, service, set) (muster_alarm{alarm="no_failure_tolerated"})
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.service }} of {{ $labels.deployment }} tolerates no failure" }

      - alert: MusterSlowChange
        expr: max by (deployment, service) (muster_alarm{alarm="slow_change"})
        labels: { severity: warning }
        annotations: { summary: "A change of {{ $labels.deployment }} is taking too long" }

      - alert: MusterMemberNotClustered
        expr: max by (deployment, service, node) (muster_alarm{alarm="not_clustered"})
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.service }} on {{ $labels.node }} is not yet a full member" }

      - alert: MusterCertificateExpiring
        expr: max by (deployment) (muster_alarm{alarm="certificate_expiring"})
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Certificates of {{ $labels.deployment }} are due for renewal by muster apply" }

      - alert: MusterMemberRestarting
        expr: increase(muster_agent_process_restarts_total[10m]) > 3
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.service }} on {{ $labels.node }} keeps ending" }

      - alert: MusterOperateHoldsBack
        expr: muster_operate_holding == 1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "operate will not repair {{ $labels.deployment }}: muster history says why" }

      - alert: MusterOperateBlind
        expr: up{job="muster-operate"} == 0 or time() - muster_last_look_timestamp_seconds > 300
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "operate at {{ $labels.instance }} is down, or cannot read its ledger" }
