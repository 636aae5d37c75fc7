# Prometheus alert rules. Each has an entry under its own name in docs/troubleshooting.md.
# They expect the gateways to be scraped as the job "farqp".
groups:
  - name: farqp
    rules:
      - alert: FarqpGatewayDown
        expr: up{job="farqp"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} can't be scraped."
          runbook: docs/troubleshooting.md#farqpgatewaydown

      - alert: FarqpTunnelDown
        expr: farqp_tunnel_up == 0 unless ignoring (tunnel) farqp_standby == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Tunnel {{ $labels.tunnel }} is down."
          runbook: docs/troubleshooting.md#farqptunneldown

      - alert: FarqpPathDown
        expr: farqp_path_up == 0 and ignoring (path) farqp_tunnel_up == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Path {{ $labels.path }} of tunnel {{ $labels.tunnel }} is down."
          runbook: docs/troubleshooting.md#farqppathdown

      # The second half catches a loss that came before the counter's first scrape.
      - alert: FarqpEarlyDataLost
        expr: >-
          increase(farqp_tunnel_early_lost_bytes_total[1h]) > 0
          or (farqp_tunnel_early_lost_bytes_total > 0 unless farqp_tunnel_early_lost_bytes_total offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "Tunnel {{ $labels.tunnel }} lost data that it had completed early."
          runbook: docs/troubleshooting.md#farqpearlydatalost

      - alert: FarqpEarlyDataMayBeLost
        expr: >-
          (farqp_restarted_after_crash_in_early == 1 or farqp_tunnel_early_flows_interrupted_total > 0)
          and ignoring (tunnel) farqp_uptime_seconds < 3600
          or increase(farqp_tunnel_early_flows_interrupted_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} died while it could complete early."
          runbook: docs/troubleshooting.md#farqpearlydatamaybelost

      - alert: FarqpFlowsFailing
        expr: increase(farqp_tunnel_flows_failed_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Flows of tunnel {{ $labels.tunnel }} have failed."
          runbook: docs/troubleshooting.md#farqpflowsfailing

      - alert: FarqpLimitNearlyReached
        expr: farqp_tunnel_limit_used_ratio > 0.9
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Tunnel {{ $labels.tunnel }} is near its limit on {{ $labels.limit }}."
          runbook: docs/troubleshooting.md#farqplimitnearlyreached

      - alert: FarqpHighLoss
        expr: >-
          rate(farqp_path_lost_datagrams_total[5m])
          / (rate(farqp_path_lost_datagrams_total[5m]) + rate(farqp_path_arrived_datagrams_total[5m])) > 0.05
          and farqp_path_up == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Path {{ $labels.path }} of tunnel {{ $labels.tunnel }} loses over 5% of its datagrams."
          runbook: docs/troubleshooting.md#farqphighloss

      - alert: FarqpWorkerSaturated
        expr: avg_over_time(farqp_worker_load[5m]) > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The worker of {{ $labels.instance }} has no time to spare."
          runbook: docs/troubleshooting.md#farqpworkersaturated

      - alert: FarqpSocketDrops
        expr: rate(farqp_socket_drops_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The gateway {{ $labels.instance }} drops datagrams at a full socket."
          runbook: docs/troubleshooting.md#farqpsocketdrops
