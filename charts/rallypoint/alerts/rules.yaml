# A Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: rallypoint
    rules:
      - alert: RallypointRendezvousStalled
        # Only once some pod waits, for a rank or the store: until then the job holds nothing, and may simply be queued.
        expr: |
          max by (namespace, rallypoint_dev_job) (rallypoint_job_ranks{state="missing"}) > 0
          and max by (namespace, rallypoint_dev_job) (rallypoint_job_ranks{state="joined"}) > 0
          or max by (namespace, rallypoint_dev_job) (rallypoint_job_missing_ranks{cause="StoreUnreachable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} has waited 5 minutes for {{ $value }} ranks."
          runbook: docs/troubleshooting.md#rallypointrendezvousstalled
      - alert: RallypointListenOverflows
        expr: sum by (namespace, rallypoint_dev_job) (increase(rallypoint_shard_listen_overflows_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The shards of {{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} are dropping new connections."
          runbook: docs/troubleshooting.md#rallypointlistenoverflows
      - alert: RallypointShardDown
        # A shard whose pod is gone reports nothing, so the operator's view counts too.
        expr: |
          min by (namespace, rallypoint_dev_job) (rallypoint_shard_up) == 0
          or min by (namespace, rallypoint_dev_job) (rallypoint_job_store_ready) == 0
            and on (namespace, rallypoint_dev_job) rallypoint_job_phase_seconds{phase!="Pending"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A shard of {{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} has been down for 2 minutes."
          runbook: docs/troubleshooting.md#rallypointsharddown
      - alert: RallypointShardDataLost
        # A job that needs the data restarts at once, which ends this. One that trains on cannot form new groups.
        expr: max by (namespace, rallypoint_dev_job) (rallypoint_shard_data_lost) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A shard of {{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} has lost its data."
          runbook: docs/troubleshooting.md#rallypointsharddatalost
      - alert: RallypointErrorRate
        expr: |
          sum by (namespace, rallypoint_dev_job, kind) (rate(rallypoint_sidecar_errors_total[5m]))
          / on (namespace, rallypoint_dev_job) group_left
          sum by (namespace, rallypoint_dev_job) (rate(rallypoint_sidecar_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the store requests of {{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} end in {{ $labels.kind }} errors."
          runbook: docs/troubleshooting.md#rallypointerrorrate
      - alert: RallypointRestartLoop
        # Unlike increase(), this is a whole number, and carries over from one operator pod to the next.
        expr: |
          sum by (namespace, rallypoint_dev_job) (
            max by (namespace, rallypoint_dev_job, cause) (rallypoint_job_restarts_total)
            - min by (namespace, rallypoint_dev_job, cause) (min_over_time(rallypoint_job_restarts_total[30m]))
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} has restarted {{ $value }} times in 30 minutes."
          runbook: docs/troubleshooting.md#rallypointrestartloop
      - alert: RallypointOperatorAbsent
        expr: absent(rallypoint_operator_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Rallypoint operator is active, so no job starts, is recreated or has its status updated.
          runbook: docs/troubleshooting.md#rallypointoperatorabsent
      - alert: RallypointJobStalled
        # A checkpoint or an evaluation on one rank is a stall too, so a short one is no cause for alarm.
        expr: |
          max by (namespace, rallypoint_dev_job) (rallypoint_job_seconds_since_progress) > 600
          and max by (namespace, rallypoint_dev_job) (rallypoint_job_stalled) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} has made no progress for {{ $value | humanizeDuration }}."
          runbook: docs/troubleshooting.md#rallypointjobstalled
      - alert: RallypointStraggler
        expr: max by (namespace, rallypoint_dev_job) (rallypoint_job_straggler_wait_ratio) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The ranks of {{ $labels.namespace }}/{{ $labels.rallypoint_dev_job }} spend {{ $value | humanizePercentage }} of their time waiting for a slow one."
          runbook: docs/troubleshooting.md#rallypointstraggler
