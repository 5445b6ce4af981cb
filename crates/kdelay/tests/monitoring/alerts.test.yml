# Unit tests of the alerts, for `promtool test rules`. A sample is a minute.
# Each case lists all that fires, so it also checks that nothing else does.
rule_files: [../../../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy service under load is silent
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_restoring_partitions{intake="d",instance="a"}', values: 4 0x99}
      - {series: 'kdelay_halted_partitions{intake="d",instance="a"}', values: 0x100}
      - {series: 'kdelay_intake_paused_partitions{intake="d",instance="a"}', values: 0x100}
      - {series: 'kdelay_brokers_reachable{intake="d",instance="a"}', values: 1x100}
      - {series: 'kdelay_named_hold_seconds{intake="d",instance="a"}', values: 0x100}
      - {series: 'kdelay_stalled{intake="d",instance="a"}', values: 0x9 1 0x89}
      - {series: 'kdelay_throttled{intake="d",instance="a"}', values: 0x9 1x3 0x86}
      - {series: 'kdelay_clock_skew_seconds{intake="d",instance="a"}', values: 0.3x100}
      - {series: 'kdelay_intake_lag_records{intake="d",instance="a"}', values: 50000x100}
      - {series: 'kdelay_scheduled_total{intake="d",instance="a"}', values: 0+600000x100}
      - {series: 'kdelay_transactions_total{intake="d",instance="a",outcome="committed"}', values: 0+6000x100}
      - {series: 'kdelay_transactions_total{intake="d",instance="a",outcome="aborted"}', values: 0x9 3x90}
      - {series: 'kdelay_requests_lost_total{intake="d",instance="a"}', values: 0x100}
      - {series: 'kdelay_trim_failures_total{intake="d",instance="a"}', values: 0x9 1x90}
      - {series: 'kdelay_dead_letters_total{intake="d",instance="a",reason="too-late"}', values: 7x100}
      - {series: 'kdelay_target_faulty{intake="d",instance="a",target="orders"}', values: 0x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="orders"}', values: 0.02x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="orders"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="orders"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="orders"}', values: 0+600000x100}
    promql_expr_test:
      - expr: &firing count by (alertname, severity, target) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 90m
        exp_samples: []

  - name: paused and limited targets do not page, nor hide a late one
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 2x100}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="paused"}', values: 0+60x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="paused"}', values: 1x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="paused"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="paused"}', values: 0x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="limited"}', values: 0+50x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="limited"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="limited"}', values: 10x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="limited"}', values: 0+300x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="trickle"}', values: 0+50x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="trickle"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="trickle"}', values: 0.001x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="trickle"}', values: 0x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="orders"}', values: 0x20 60+60x80}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="orders"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="orders"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="orders"}', values: 0x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="__other__"}', values: 0x20 60+60x80}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="__other__"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="__other__"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="__other__"}', values: 0x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 26m
        exp_samples:
          - {labels: '{alertname="KdelayDeliveryLate",severity="critical",target="orders"}', value: 1}
          - {labels: '{alertname="KdelayDeliveryLate",severity="critical",target="__other__"}', value: 1}

  - name: a limited target that stops on one instance pages
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 2x100}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="limited"}', values: 0+50x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="limited"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="limited"}', values: 10x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="limited"}', values: 0+300x10 3000x90}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="b",target="limited"}', values: 0+50x100}
      - {series: 'kdelay_target_paused{intake="d",instance="b",target="limited"}', values: 0x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="b",target="limited"}', values: 10x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="b",target="limited"}', values: 0+300x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KdelayDeliveryStalled",severity="critical",target="limited"}', value: 1}

  - name: after a resume, a target pages only if it does not drain
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 2x100}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="draining"}', values: 0+60x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="draining"}', values: 1x10 0x90}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="draining"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="draining"}', values: 0x10 500+500x90}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="stuck"}', values: 0+60x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="stuck"}', values: 1x10 0x90}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="stuck"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="stuck"}', values: 0x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KdelayDeliveryStalled",severity="critical",target="stuck"}', value: 1}
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="KdelayDeliveryLate",severity="critical",target="stuck"}', value: 1}
          - {labels: '{alertname="KdelayDeliveryLate",severity="critical",target="draining"}', value: 1}

  - name: a forgotten pause only warns
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 2x100}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_overdue_seconds{intake="d",instance="a",target="paused"}', values: 14000+60x100}
      - {series: 'kdelay_target_paused{intake="d",instance="a",target="paused"}', values: 1x100}
      - {series: 'kdelay_target_rate_limit{intake="d",instance="a",target="paused"}', values: 0x100}
      - {series: 'kdelay_delivered_total{intake="d",instance="a",target="paused"}', values: 0x100}
      - {series: 'kdelay_target_faulty{intake="d",instance="a",target="paused"}', values: 1x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KdelayTargetHeldBack",severity="warning",target="paused"}', value: 1}

  - name: one instance down warns, and its partitions page unless they move
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'up{job="kdelay",instance="b"}', values: 0x100}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 2x10 4x90}
      - {series: 'kdelay_restoring_partitions{intake="d",instance="a"}', values: 0x10 2x5 0x85}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="KdelayPartitionsUnserved",severity="critical"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KdelayPartitionsUnserved",severity="critical"}', value: 1}
          - {labels: '{alertname="KdelayInstanceDown",severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KdelayInstanceDown",severity="warning"}', value: 1}

  - name: every instance down pages
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="KdelayDown",severity="critical"}', value: 1}

  - name: no instance at all pages
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="KdelayDown",severity="critical"}', value: 1}

  - name: faults that need a person page, once they have lasted
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_brokers_reachable{intake="d",instance="a"}', values: 0x100}
      - {series: 'kdelay_brokers_reachable{intake="d",instance="b"}', values: 1x100}
      - {series: 'kdelay_halted_partitions{intake="d",instance="a"}', values: 1x100}
      - {series: 'kdelay_intake_paused_partitions{intake="d",instance="a"}', values: 1x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="KdelayKafkaUnreachable",severity="critical"}', value: 1}
          - {labels: '{alertname="KdelayPartitionHalted",severity="critical"}', value: 1}
          - {labels: '{alertname="KdelayIntakePaused",severity="critical"}', value: 1}

  - name: lost requests page when the first sample holds them
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_requests_lost_total{intake="d",instance="a"}', values: _x40 9x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 39m
        exp_samples: []
      - expr: *firing
        eval_time: 41m
        exp_samples:
          - {labels: '{alertname="KdelayRequestsLost",severity="critical"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: lost requests page when the count rises
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_requests_lost_total{intake="d",instance="a"}', values: 0x40 9x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 39m
        exp_samples: []
      - expr: *firing
        eval_time: 42m
        exp_samples:
          - {labels: '{alertname="KdelayRequestsLost",severity="critical"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: an intake that is minutes behind warns
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_intake_lag_records{intake="d",instance="a"}', values: 900000x100}
      - {series: 'kdelay_scheduled_total{intake="d",instance="a"}', values: 0+60000x100}
      - {series: 'kdelay_transactions_total{intake="d",instance="a",outcome="committed"}', values: 0+600x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KdelayIntakeBehind",severity="warning"}', value: 1}

  - name: an open transaction on the intake warns
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_intake_lag_records{intake="d",instance="a"}', values: 3x100}
      - {series: 'kdelay_scheduled_total{intake="d",instance="a"}', values: 5x100}
      - {series: 'kdelay_transactions_total{intake="d",instance="a",outcome="committed"}', values: 5x100}
      - {series: 'kdelay_named_hold_seconds{intake="d",instance="a"}', values: 0+60x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KdelayIntakeBehind",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayNamedMessagesHeld",severity="warning"}', value: 1}

  - name: a stall pages, and a skewed clock or a quota warns
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_stalled{intake="d",instance="a"}', values: 1x100}
      - {series: 'kdelay_throttled{intake="d",instance="a"}', values: 1x100}
      - {series: 'kdelay_clock_skew_seconds{intake="d",instance="a"}', values: -3600x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KdelayInstanceStalled",severity="critical"}', value: 1}
          - {labels: '{alertname="KdelayClockSkewed",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayThrottled",severity="warning"}', value: 1}

  - name: lesser faults warn
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x100}
      - {series: 'kdelay_target_faulty{intake="d",instance="a",target="gone"}', values: 1x100}
      - {series: 'kdelay_dead_letters_total{intake="d",instance="a",reason="too-late"}', values: 0+1x100}
      - {series: 'kdelay_transactions_total{intake="d",instance="a",outcome="aborted"}', values: 0+5x100}
      - {series: 'kdelay_trim_failures_total{intake="d",instance="a"}', values: 0+1x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 0m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="KdelayTargetFailing",severity="warning",target="gone"}', value: 1}
          - {labels: '{alertname="KdelayDeadLetters",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayTransactionsFailing",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayTrimFailing",severity="warning"}', value: 1}

  - name: what is left undone warns
    interval: 1m
    input_series:
      - {series: 'up{job="kdelay",instance="a"}', values: 1x4400}
      - {series: 'kdelay_open_dead_letters{intake="d",instance="a"}', values: 3x100 0x5 3x4300}
      - {series: 'kdelay_erasure_overdue_seconds{intake="d",instance="a"}', values: 0+60x100}
      - {series: 'kdelay_cancels_in_progress{intake="d",instance="a"}', values: 400000x100}
      - {series: 'kdelay_tls_expiry_timestamp_seconds{instance="a"}', values: 86400x100}
      - {series: 'kdelay_tls_expiry_timestamp_seconds{instance="plain"}', values: 0x4400}
      - {series: 'kdelay_intake_partitions{intake="d",instance="a"}', values: 4x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="a"}', values: 2x100}
      - {series: 'kdelay_owned_partitions{intake="d",instance="b"}', values: 2x100}
      - {series: 'kdelay_restoring_partitions{intake="d",instance="a"}', values: 0x100}
      - {series: 'kdelay_restoring_partitions{intake="d",instance="b"}', values: 0x100}
      - {series: 'kdelay_standby_partitions{intake="d",instance="a"}', values: 2x10 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="KdelayErasureOverdue",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayCancelsSlow",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayCertificateExpiring",severity="warning"}', value: 1}
          - {labels: '{alertname="KdelayStandbyMissing",severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 73h
        exp_samples:
          - {labels: '{alertname="KdelayDeadLettersOpen",severity="warning"}', value: 1}
