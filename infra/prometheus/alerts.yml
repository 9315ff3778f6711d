# Alerts for Weir. docs/runbook.md says what to do about each state.
groups:
  - name: weir
    rules:
      - alert: WeirStopped
        expr: weir_stage_state{state=~"no-worker|handler-down|handler-rejecting|sink-slow|kafka-down|registry-down"} == 1
        for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }} is {{ $labels.state }}"
          runbook: "docs/runbook.md#{{ $labels.state }}"

      # Uses the fraction of time in the state, because these states are intermittent under varying
      # load.
      - alert: WeirHeldBack
        expr: rate(weir_stage_state_seconds_total{state=~"handler-slow|key-blocked|rebalancing"}[10m]) > 0.5
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} is mostly {{ $labels.state }}"
          runbook: "docs/runbook.md#{{ $labels.state }}"

      # Fires well before --degraded-timeout (1h) turns the failing records into dead letters.
      - alert: WeirHandlerDegraded
        expr: rate(weir_stage_state_seconds_total{state="handler-degraded"}[5m]) > 0.5
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "The handler behind {{ $labels.instance }} fails for some records"
          runbook: "docs/runbook.md#handler-degraded"

      - alert: WeirRecordsHeld
        expr: weir_stage_held_records > 0
        for: 2m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} holds records, and their keys wait"
          runbook: "docs/runbook.md#key-held"

      - alert: WeirLeftPaused
        expr: weir_stage_state{state="paused"} == 1
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} has been paused for an hour"

      - alert: WeirFallingBehind
        expr: |
          deriv(weir_stage_lag_records[10m]) > 0
          and weir_stage_lag_records > 300 * rate(weir_stage_finished_records_total[10m])
        for: 15m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }} has over five minutes of backlog, and its lag is rising"

      - alert: WeirDeadLetters
        expr: increase(weir_stage_dead_letters_total[10m]) > 0
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} has written dead letters"

      - alert: WeirBacklogExpiring
        expr: weir_stage_expiring_partitions > 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "A key's backlog on {{ $labels.instance }} has reached half of the topic's retention"

      - alert: WeirRecordsMissed
        expr: increase(weir_stage_missed_records_total[10m]) > 0
        labels:
          severity: page
        annotations:
          summary: "Retention removed records before {{ $labels.instance }} read them"

      - alert: WeirCommitsFailing
        expr: increase(weir_stage_commit_errors_total[2m]) > 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} can't commit offsets"

      - alert: WeirWorkerCircuitOpen
        expr: weir_worker_limit == 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "The handler behind {{ $labels.instance }} is down"

      # The other alerts cannot fire when no stage is running to export metrics.
      - alert: WeirGroupGone
        expr: max by (group) (max_over_time(weir_stage_info[1h])) unless max by (group) (weir_stage_info)
        for: 2m
        labels:
          severity: page
        annotations:
          summary: "No stage of group {{ $labels.group }} is running"
