# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: fires for a sustained outage, not for throttling or a brief outage
    interval: 30s
    input_series:
      - {series: 'weir_stage_state{instance="a",state="handler-down"}', values: 1x20}
      - {series: 'weir_stage_state{instance="b",state="throttled"}', values: 1x20}
      - {series: 'weir_stage_state{instance="c",state="no-worker"}', values: 1 1 0x18}
    alert_rule_test:
      - {alertname: WeirStopped, eval_time: 1m, exp_alerts: []}
      - alertname: WeirStopped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, state: handler-down, severity: page}
            exp_annotations:
              summary: "a is handler-down"
              runbook: "docs/runbook.md#handler-down"

  - name: fires when handler-slow exceeds half of the time
    interval: 30s
    input_series:
      - {series: 'weir_stage_state_seconds_total{instance="a",state="handler-slow"}', values: 0+24x60}
      - {series: 'weir_stage_state_seconds_total{instance="b",state="handler-slow"}', values: 0+6x60}
    alert_rule_test:
      - {alertname: WeirHeldBack, eval_time: 5m, exp_alerts: []}
      - alertname: WeirHeldBack
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, state: handler-slow, severity: ticket}
            exp_annotations:
              summary: "a is mostly handler-slow"
              runbook: "docs/runbook.md#handler-slow"

  - name: fires for a handler that rejects every record
    interval: 30s
    input_series:
      - {series: 'weir_stage_state{instance="a",state="handler-rejecting"}', values: 1x20}
    alert_rule_test:
      - alertname: WeirStopped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, state: handler-rejecting, severity: page}
            exp_annotations:
              summary: "a is handler-rejecting"
              runbook: "docs/runbook.md#handler-rejecting"

  - name: fires when handler-degraded exceeds half of the time
    interval: 30s
    input_series:
      - {series: 'weir_stage_state_seconds_total{instance="a",state="handler-degraded"}', values: 0+30x60}
      - {series: 'weir_stage_state_seconds_total{instance="b",state="handler-degraded"}', values: 0+6x60}
    alert_rule_test:
      - {alertname: WeirHandlerDegraded, eval_time: 4m, exp_alerts: []}
      - alertname: WeirHandlerDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, state: handler-degraded, severity: page}
            exp_annotations:
              summary: "The handler behind a fails for some records"
              runbook: "docs/runbook.md#handler-degraded"

  - name: fires after an hour paused
    interval: 30s
    input_series:
      - {series: 'weir_stage_state{instance="a",state="paused"}', values: 1x130}
    alert_rule_test:
      - {alertname: WeirLeftPaused, eval_time: 50m, exp_alerts: []}
      - alertname: WeirLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {instance: a, state: paused, severity: ticket}
            exp_annotations:
              summary: "a has been paused for an hour"

  - name: fires for a large rising lag, not for a falling or small one
    interval: 30s
    input_series:
      - {series: 'weir_stage_lag_records{instance="a"}', values: 9000+90x60}
      - {series: 'weir_stage_lag_records{instance="b"}', values: 9000-90x60}
      - {series: 'weir_stage_lag_records{instance="c"}', values: 0+1x60}
      - {series: 'weir_stage_finished_records_total{instance="a"}', values: 0+30x60}
      - {series: 'weir_stage_finished_records_total{instance="b"}', values: 0+30x60}
      - {series: 'weir_stage_finished_records_total{instance="c"}', values: 0+30x60}
    alert_rule_test:
      - {alertname: WeirFallingBehind, eval_time: 10m, exp_alerts: []}
      - alertname: WeirFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: page}
            exp_annotations:
              summary: "a has over five minutes of backlog, and its lag is rising"

  - name: fires for new dead letters only
    interval: 30s
    input_series:
      - {series: 'weir_stage_dead_letters_total{instance="a"}', values: 7x9 8x9}
    alert_rule_test:
      - {alertname: WeirDeadLetters, eval_time: 4m, exp_alerts: []}
      - alertname: WeirDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "a has written dead letters"

  - name: fires when a key's backlog has been near its expiry for 5 minutes
    interval: 30s
    input_series:
      - {series: 'weir_stage_expiring_partitions{instance="a"}', values: 0x3 1x20}
    alert_rule_test:
      - {alertname: WeirBacklogExpiring, eval_time: 6m, exp_alerts: []}
      - alertname: WeirBacklogExpiring
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "A key's backlog on a has reached half of the topic's retention"

  - name: fires when retention deletes unread records
    interval: 30s
    input_series:
      - {series: 'weir_stage_missed_records_total{instance="a"}', values: 0x9 40x9}
    alert_rule_test:
      - {alertname: WeirRecordsMissed, eval_time: 4m, exp_alerts: []}
      - alertname: WeirRecordsMissed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: page}
            exp_annotations:
              summary: "Retention removed records before a read them"

  - name: fires for repeated commit errors, not for a single one
    interval: 30s
    input_series:
      - {series: 'weir_stage_commit_errors_total{instance="a"}', values: 0+5x20}
      - {series: 'weir_stage_commit_errors_total{instance="b"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: WeirCommitsFailing, eval_time: 2m, exp_alerts: []}
      - alertname: WeirCommitsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "a can't commit offsets"

  - name: fires while records are held
    interval: 30s
    input_series:
      - {series: 'weir_stage_held_records{instance="a"}', values: 2x10 0x10}
      - {series: 'weir_stage_held_records{instance="b"}', values: 1 1 0x20}
    alert_rule_test:
      - {alertname: WeirRecordsHeld, eval_time: 1m, exp_alerts: []}
      - alertname: WeirRecordsHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "a holds records, and their keys wait"
              runbook: "docs/runbook.md#key-held"
      - {alertname: WeirRecordsHeld, eval_time: 7m, exp_alerts: []}

  - name: fires for a worker whose circuit breaker is open
    interval: 30s
    input_series:
      - {series: 'weir_worker_limit{instance="a"}', values: 0x20}
      - {series: 'weir_worker_limit{instance="b"}', values: 8x20}
    alert_rule_test:
      - {alertname: WeirWorkerCircuitOpen, eval_time: 2m, exp_alerts: []}
      - alertname: WeirWorkerCircuitOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "The handler behind a is down"

  - name: fires only when the last stage of a group stops
    interval: 30s
    input_series:
      - {series: 'weir_stage_info{instance="a",group="billing"}', values: 1x9 stale}
      - {series: 'weir_stage_info{instance="b",group="mail"}', values: 1x9 stale}
      - {series: 'weir_stage_info{instance="c",group="mail"}', values: 1x30}
    alert_rule_test:
      - {alertname: WeirGroupGone, eval_time: 4m, exp_alerts: []}
      - alertname: WeirGroupGone
        eval_time: 9m
        exp_alerts:
          - exp_labels: {group: billing, severity: page}
            exp_annotations:
              summary: "No stage of group billing is running"
