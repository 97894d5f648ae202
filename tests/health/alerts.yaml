# Cases for `promtool test rules`. In each, the job "sick" must alert, and the others must not.
rule_files: [../../charts/rallypoint/alerts/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rallypoint_job_ranks{namespace="ml", rallypoint_dev_job="sick", state="missing"}', values: 8x10}
      - {series: 'rallypoint_job_ranks{namespace="ml", rallypoint_dev_job="sick", state="joined"}', values: 504x10}
      - {series: 'rallypoint_job_ranks{namespace="ml", rallypoint_dev_job="queued", state="missing"}', values: 512x10}
      - {series: 'rallypoint_job_ranks{namespace="ml", rallypoint_dev_job="queued", state="joined"}', values: 0x10}
      - {series: 'rallypoint_job_ranks{namespace="ml", rallypoint_dev_job="slow", state="missing"}', values: 4 4 4 4 0x6}
      - {series: 'rallypoint_job_ranks{namespace="ml", rallypoint_dev_job="slow", state="joined"}', values: 4 4 4 4 8x6}
      - {series: 'rallypoint_job_missing_ranks{namespace="storeless", rallypoint_dev_job="sick", cause="StoreUnreachable"}', values: 16x10}
      - {series: 'rallypoint_job_missing_ranks{namespace="ml", rallypoint_dev_job="queued", cause="Unschedulable"}', values: 512x10}
    alert_rule_test:
      - {alertname: RallypointRendezvousStalled, eval_time: 4m}
      - alertname: RallypointRendezvousStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: warning}
            exp_annotations:
              summary: ml/sick has waited 5 minutes for 8 ranks.
              runbook: docs/troubleshooting.md#rallypointrendezvousstalled
          - exp_labels: {namespace: storeless, rallypoint_dev_job: sick, severity: warning}
            exp_annotations:
              summary: storeless/sick has waited 5 minutes for 16 ranks.
              runbook: docs/troubleshooting.md#rallypointrendezvousstalled
  - interval: 1m
    input_series:
      - {series: 'rallypoint_shard_listen_overflows_total{namespace="ml", rallypoint_dev_job="sick"}', values: 0 0 0 40x12}
      - {series: 'rallypoint_shard_listen_overflows_total{namespace="ml", rallypoint_dev_job="well"}', values: 7x15}
    alert_rule_test:
      - alertname: RallypointListenOverflows
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: warning}
            exp_annotations:
              summary: The shards of ml/sick are dropping new connections.
              runbook: docs/troubleshooting.md#rallypointlistenoverflows
      - {alertname: RallypointListenOverflows, eval_time: 12m}
  - interval: 1m
    input_series:
      - {series: 'rallypoint_shard_up{namespace="ml", rallypoint_dev_job="sick", pod="0"}', values: 1x6}
      - {series: 'rallypoint_shard_up{namespace="ml", rallypoint_dev_job="sick", pod="1"}', values: 1 0x5}
      - {series: 'rallypoint_job_store_ready{namespace="podless", rallypoint_dev_job="sick"}', values: 1 0x5}
      - {series: 'rallypoint_job_phase_seconds{namespace="podless", rallypoint_dev_job="sick", phase="Running"}', values: 0+60x6}
      - {series: 'rallypoint_job_store_ready{namespace="ml", rallypoint_dev_job="new"}', values: 0x6}
      - {series: 'rallypoint_job_phase_seconds{namespace="ml", rallypoint_dev_job="new", phase="Pending"}', values: 0+60x6}
    alert_rule_test:
      - {alertname: RallypointShardDown, eval_time: 2m}
      - alertname: RallypointShardDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: critical}
            exp_annotations:
              summary: A shard of ml/sick has been down for 2 minutes.
              runbook: docs/troubleshooting.md#rallypointsharddown
          - exp_labels: {namespace: podless, rallypoint_dev_job: sick, severity: critical}
            exp_annotations:
              summary: A shard of podless/sick has been down for 2 minutes.
              runbook: docs/troubleshooting.md#rallypointsharddown
  - interval: 1m
    input_series:
      - {series: 'rallypoint_shard_data_lost{namespace="ml", rallypoint_dev_job="sick", pod="0"}', values: 0x6}
      - {series: 'rallypoint_shard_data_lost{namespace="ml", rallypoint_dev_job="sick", pod="1"}', values: 0 1x5}
      - {series: 'rallypoint_shard_data_lost{namespace="ml", rallypoint_dev_job="restarted", pod="0"}', values: 0 0 1 0x3}
    alert_rule_test:
      - {alertname: RallypointShardDataLost, eval_time: 2m}
      - alertname: RallypointShardDataLost
        eval_time: 4m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: warning}
            exp_annotations:
              summary: A shard of ml/sick has lost its data.
              runbook: docs/troubleshooting.md#rallypointsharddatalost
  - interval: 1m
    input_series:
      - {series: 'rallypoint_sidecar_requests_total{namespace="ml", rallypoint_dev_job="sick", op="wait"}', values: 0+100x12}
      - {series: 'rallypoint_sidecar_errors_total{namespace="ml", rallypoint_dev_job="sick", kind="store"}', values: 0+25x12}
      - {series: 'rallypoint_sidecar_errors_total{namespace="ml", rallypoint_dev_job="sick", kind="network"}', values: 0x12}
      - {series: 'rallypoint_sidecar_requests_total{namespace="ml", rallypoint_dev_job="well", op="wait"}', values: 0+100x12}
      - {series: 'rallypoint_sidecar_errors_total{namespace="ml", rallypoint_dev_job="well", kind="store"}', values: 0+1x12}
    alert_rule_test:
      - {alertname: RallypointErrorRate, eval_time: 4m}
      - alertname: RallypointErrorRate
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, kind: store, severity: warning}
            exp_annotations:
              summary: 25% of the store requests of ml/sick end in store errors.
              runbook: docs/troubleshooting.md#rallypointerrorrate
  - interval: 5m
    input_series:
      - {series: 'rallypoint_job_restarts_total{namespace="ml", rallypoint_dev_job="sick", cause="a", pod="old"}', values: 0 1 stale}
      - {series: 'rallypoint_job_restarts_total{namespace="ml", rallypoint_dev_job="sick", cause="a", pod="new"}', values: _ _ 2x12}
      - {series: 'rallypoint_job_restarts_total{namespace="ml", rallypoint_dev_job="sick", cause="b", pod="new"}', values: _ _ 0 1x11}
      - {series: 'rallypoint_job_restarts_total{namespace="ml", rallypoint_dev_job="well", cause="a"}', values: 9 9 10x12}
    alert_rule_test:
      - {alertname: RallypointRestartLoop, eval_time: 10m}
      - alertname: RallypointRestartLoop
        eval_time: 15m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: warning}
            exp_annotations:
              summary: ml/sick has restarted 3 times in 30 minutes.
              runbook: docs/troubleshooting.md#rallypointrestartloop
      - {alertname: RallypointRestartLoop, eval_time: 60m}
  - interval: 1m
    input_series:
      - {series: 'rallypoint_job_seconds_since_progress{namespace="ml", rallypoint_dev_job="sick"}', values: 0+60x12}
      - {series: 'rallypoint_job_stalled{namespace="ml", rallypoint_dev_job="sick"}', values: 0 1x11}
      - {series: 'rallypoint_job_seconds_since_progress{namespace="ml", rallypoint_dev_job="saving"}', values: 0+60x5 0+60x6}
      - {series: 'rallypoint_job_stalled{namespace="ml", rallypoint_dev_job="saving"}', values: 0 1x4 0 1x5}
      - {series: 'rallypoint_job_seconds_since_progress{namespace="ml", rallypoint_dev_job="nobody-waits"}', values: 0+60x12}
      - {series: 'rallypoint_job_stalled{namespace="ml", rallypoint_dev_job="nobody-waits"}', values: 0x12}
    alert_rule_test:
      - {alertname: RallypointJobStalled, eval_time: 9m}
      - alertname: RallypointJobStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: warning}
            exp_annotations:
              summary: ml/sick has made no progress for 12m 0s.
              runbook: docs/troubleshooting.md#rallypointjobstalled
  - interval: 1m
    input_series:
      - {series: 'rallypoint_job_straggler_wait_ratio{namespace="ml", rallypoint_dev_job="sick"}', values: 0.25x20}
      - {series: 'rallypoint_job_straggler_wait_ratio{namespace="ml", rallypoint_dev_job="passing"}', values: 0.25x10 0x9}
      - {series: 'rallypoint_job_straggler_wait_ratio{namespace="ml", rallypoint_dev_job="even"}', values: 0x20}
    alert_rule_test:
      - {alertname: RallypointStraggler, eval_time: 14m}
      - alertname: RallypointStraggler
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: ml, rallypoint_dev_job: sick, severity: info}
            exp_annotations:
              summary: The ranks of ml/sick spend 25% of their time waiting for a slow one.
              runbook: docs/troubleshooting.md#rallypointstraggler
  - interval: 1m
    input_series:
      - {series: 'rallypoint_operator_active{pod="first"}', values: 1x5 stale}
      - {series: 'rallypoint_operator_active{pod="second"}', values: 0x5 1x5 0x10}
    alert_rule_test:
      - {alertname: RallypointOperatorAbsent, eval_time: 16m}
      - alertname: RallypointOperatorAbsent
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Rallypoint operator is active, so no job starts, is recreated or has its status updated.
              runbook: docs/troubleshooting.md#rallypointoperatorabsent
