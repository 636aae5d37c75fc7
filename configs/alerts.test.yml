# For `promtool test rules`: each alert is quiet at one time and fires at another. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{instance="a", job="farqp"}', values: 1x9 0x20 }
    alert_rule_test:
      - { alertname: FarqpGatewayDown, eval_time: 5m }
      - alertname: FarqpGatewayDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, job: farqp }
            exp_annotations:
              summary: The gateway a can't be scraped.
              runbook: docs/troubleshooting.md#farqpgatewaydown

  - interval: 1m
    input_series:
      - { series: 'farqp_tunnel_up{instance="a", tunnel="b"}', values: 1x9 0x20 }
      - { series: 'farqp_standby{instance="a"}', values: 0x30 }
      - { series: 'farqp_tunnel_up{instance="standby", tunnel="b"}', values: 0x30 }
      - { series: 'farqp_standby{instance="standby"}', values: 1x30 }
    alert_rule_test:
      - { alertname: FarqpTunnelDown, eval_time: 5m }
      - alertname: FarqpTunnelDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, tunnel: b }
            exp_annotations:
              summary: Tunnel b is down.
              runbook: docs/troubleshooting.md#farqptunneldown

  - interval: 1m
    input_series:
      - { series: 'farqp_path_up{instance="a", tunnel="b", path="0"}', values: 0x30 }
      - { series: 'farqp_tunnel_up{instance="a", tunnel="b"}', values: 0x9 1x20 }
    alert_rule_test:
      - { alertname: FarqpPathDown, eval_time: 5m }
      - alertname: FarqpPathDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tunnel: b, path: "0" }
            exp_annotations:
              summary: Path 0 of tunnel b is down.
              runbook: docs/troubleshooting.md#farqppathdown

  - interval: 1m
    input_series:
      - { series: 'farqp_tunnel_early_lost_bytes_total{instance="a", tunnel="b"}', values: 0x99 4096x20 }
    alert_rule_test:
      - { alertname: FarqpEarlyDataLost, eval_time: 90m }
      - alertname: FarqpEarlyDataLost
        eval_time: 105m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, tunnel: b }
            exp_annotations:
              summary: Tunnel b lost data that it had completed early.
              runbook: docs/troubleshooting.md#farqpearlydatalost

  - interval: 1m
    input_series:
      - { series: 'farqp_tunnel_early_lost_bytes_total{instance="a", tunnel="b"}', values: 4096x120 }
    alert_rule_test:
      - { alertname: FarqpEarlyDataLost, eval_time: 90m }
      - alertname: FarqpEarlyDataLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, tunnel: b }
            exp_annotations:
              summary: Tunnel b lost data that it had completed early.
              runbook: docs/troubleshooting.md#farqpearlydatalost

  - interval: 1m
    input_series:
      - { series: 'farqp_restarted_after_crash_in_early{instance="a"}', values: 1x120 }
      - { series: 'farqp_uptime_seconds{instance="a"}', values: 0+60x120 }
    alert_rule_test:
      - { alertname: FarqpEarlyDataMayBeLost, eval_time: 90m }
      - alertname: FarqpEarlyDataMayBeLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: The gateway a died while it could complete early.
              runbook: docs/troubleshooting.md#farqpearlydatamaybelost

  # A standby that takes over has been up for long.
  - interval: 1m
    input_series:
      - { series: 'farqp_tunnel_early_flows_interrupted_total{instance="a", tunnel="b"}', values: 0x99 1x20 }
      - { series: 'farqp_uptime_seconds{instance="a"}', values: 0+60x120 }
    alert_rule_test:
      - { alertname: FarqpEarlyDataMayBeLost, eval_time: 90m }
      - alertname: FarqpEarlyDataMayBeLost
        eval_time: 105m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, tunnel: b }
            exp_annotations:
              summary: The gateway a died while it could complete early.
              runbook: docs/troubleshooting.md#farqpearlydatamaybelost

  - interval: 1m
    input_series:
      - { series: 'farqp_tunnel_flows_failed_total{instance="a", tunnel="b"}', values: 3x9 4x20 }
    alert_rule_test:
      - { alertname: FarqpFlowsFailing, eval_time: 5m }
      - alertname: FarqpFlowsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tunnel: b }
            exp_annotations:
              summary: Flows of tunnel b have failed.
              runbook: docs/troubleshooting.md#farqpflowsfailing

  - interval: 1m
    input_series:
      - { series: 'farqp_tunnel_limit_used_ratio{instance="a", tunnel="b", limit="flows"}', values: 0.8x9 0.95x20 }
    alert_rule_test:
      - { alertname: FarqpLimitNearlyReached, eval_time: 5m }
      - alertname: FarqpLimitNearlyReached
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tunnel: b, limit: flows }
            exp_annotations:
              summary: Tunnel b is near its limit on flows.
              runbook: docs/troubleshooting.md#farqplimitnearlyreached

  - interval: 1m
    input_series:
      - { series: 'farqp_path_lost_datagrams_total{instance="a", tunnel="b", path="0"}', values: 0+20x19 500+100x30 }
      - { series: 'farqp_path_arrived_datagrams_total{instance="a", tunnel="b", path="0"}', values: 0+1000x50 }
      - { series: 'farqp_path_up{instance="a", tunnel="b", path="0"}', values: 1x50 }
    alert_rule_test:
      - { alertname: FarqpHighLoss, eval_time: 19m }
      - alertname: FarqpHighLoss
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tunnel: b, path: "0" }
            exp_annotations:
              summary: Path 0 of tunnel b loses over 5% of its datagrams.
              runbook: docs/troubleshooting.md#farqphighloss

  - interval: 1m
    input_series:
      - { series: 'farqp_worker_load{instance="a"}', values: 0.5x19 0.98x30 }
    alert_rule_test:
      - { alertname: FarqpWorkerSaturated, eval_time: 19m }
      - alertname: FarqpWorkerSaturated
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The worker of a has no time to spare.
              runbook: docs/troubleshooting.md#farqpworkersaturated

  - interval: 1m
    input_series:
      - { series: 'farqp_socket_drops_total{instance="a"}', values: 5x19 6+1x30 }
    alert_rule_test:
      - { alertname: FarqpSocketDrops, eval_time: 19m }
      - alertname: FarqpSocketDrops
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The gateway a drops datagrams at a full socket.
              runbook: docs/troubleshooting.md#farqpsocketdrops
