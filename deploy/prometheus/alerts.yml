# Alerts for kdelay, scraped as job="kdelay". Page on `critical`. Each has an entry in the runbook.
# They keep every label but `instance` and `pod`, so deployments in other namespaces stay apart.
groups:
  - name: kdelay
    rules:
      - alert: KdelayDown
        expr: max without (instance, pod) (up{job="kdelay"}) == 0 or absent(up{job="kdelay"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No instance of kdelay answers.
          runbook: docs/runbook.md#kdelaydown

      - alert: KdelayInstanceDown
        expr: up{job="kdelay"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/runbook.md#kdelayinstancedown

      - alert: KdelayKafkaUnreachable
        expr: min without (instance, pod) (kdelay_brokers_reachable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An instance of {{ $labels.intake }} cannot reach Kafka or write transactions.
          runbook: docs/runbook.md#kdelaykafkaunreachable

      - alert: KdelayInstanceStalled
        expr: max_over_time(kdelay_stalled[1m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work for {{ $labels.intake }} that does not move."
          runbook: docs/runbook.md#kdelayinstancestalled

      - alert: KdelayClockSkewed
        expr: max without (intake) (abs(kdelay_clock_skew_seconds)) > 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The clocks of {{ $labels.instance }} and the brokers are {{ $value | humanizeDuration }} apart.
          runbook: docs/runbook.md#kdelayclockskewed

      - alert: KdelayThrottled
        expr: max without (instance, pod) (kdelay_throttled) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A broker's quota is slowing {{ $labels.intake }} down.
          runbook: docs/runbook.md#kdelaythrottled

      # Such a partition reports no overdue messages, since nobody knows what it holds.
      - alert: KdelayPartitionsUnserved
        expr: |
          max without (instance, pod) (kdelay_intake_partitions)
            - sum without (instance, pod) (kdelay_owned_partitions - kdelay_restoring_partitions)
            > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.intake }} without an owner or still restoring: {{ $value }}."
          runbook: docs/runbook.md#kdelaypartitionsunserved

      - alert: KdelayPartitionHalted
        expr: sum without (instance, pod) (kdelay_halted_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.intake }} that wait for an operator: {{ $value }}."
          runbook: docs/runbook.md#kdelaypartitionhalted

      # A target with a rate limit, or draining after a pause, is late on purpose. The next rule
      # watches those.
      - alert: KdelayDeliveryLate
        expr: |
          max without (instance, pod) (
            kdelay_overdue_seconds > 60
              unless kdelay_target_rate_limit > 0
              unless max_over_time(kdelay_target_paused[30m]) > 0
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Delivery to {{ $labels.target }} is {{ $value | humanizeDuration }} late.
          runbook: docs/runbook.md#kdelaydeliverylate

      # The last clause spares a limit so low that the instance's share of it allows fewer than
      # two deliveries in the window.
      - alert: KdelayDeliveryStalled
        expr: |
          max without (instance, pod) (
            kdelay_overdue_seconds > 300
              and (kdelay_target_rate_limit > 0 or max_over_time(kdelay_target_paused[30m]) > 0)
              unless kdelay_target_paused > 0
              unless increase(kdelay_delivered_total[5m]) > 0
              unless (kdelay_target_rate_limit > 0) * 300
                * ignoring (target) group_left () (kdelay_owned_partitions / kdelay_intake_partitions)
                < 2
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being delivered to {{ $labels.target }}, although it is not paused.
          runbook: docs/runbook.md#kdelaydeliverystalled

      - alert: KdelayTargetHeldBack
        expr: |
          max without (instance, pod) (
            kdelay_overdue_seconds > 4 * 3600
              and (kdelay_target_paused > 0 or kdelay_target_rate_limit > 0)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pause or a rate limit has held {{ $labels.target }} back for over 4 hours.
          runbook: docs/runbook.md#kdelaytargetheldback

      - alert: KdelayTargetFailing
        expr: max without (instance, pod) (kdelay_target_faulty unless kdelay_target_paused > 0) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} is missing, denied or unavailable."
          runbook: docs/runbook.md#kdelaytargetfailing

      - alert: KdelayNamedMessagesHeld
        expr: max without (instance, pod) (kdelay_named_hold_seconds) > 45
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Due messages of {{ $labels.intake }} wait for requests that cannot be read yet.
          runbook: docs/runbook.md#kdelaynamedmessagesheld

      # An unread request may be due already, and no other metric would show it.
      - alert: KdelayIntakePaused
        expr: sum without (instance, pod) (kdelay_intake_paused_partitions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.intake }} that take no requests: {{ $value }}."
          runbook: docs/runbook.md#kdelayintakepaused

      - alert: KdelayIntakeBehind
        expr: |
          sum without (instance, pod) (
            kdelay_intake_lag_records > 10000 + 60 * rate(kdelay_scheduled_total[5m])
              or (
                kdelay_intake_lag_records > 0
                  unless ignoring (outcome)
                increase(kdelay_transactions_total{outcome="committed"}[5m]) > 0
              )
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Unread requests in {{ $labels.intake }}: {{ $value }}."
          runbook: docs/runbook.md#kdelayintakebehind

      # The loss is found just after a start, so the first sample may hold it already.
      - alert: KdelayRequestsLost
        expr: |
          sum without (instance, pod) (
            increase(kdelay_requests_lost_total[30m]) > 0
              or (kdelay_requests_lost_total > 0 unless kdelay_requests_lost_total offset 30m)
          )
        labels: {severity: critical}
        annotations:
          summary: Requests were removed from {{ $labels.intake }} before they were read.
          runbook: docs/runbook.md#kdelayrequestslost

      - alert: KdelayDeadLetters
        expr: sum without (instance, pod) (increase(kdelay_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.intake }} has new dead letters: {{ $labels.reason }}."
          runbook: docs/runbook.md#kdelaydeadletters

      - alert: KdelayTransactionsFailing
        expr: |
          sum without (instance, pod, outcome) (
            increase(kdelay_transactions_total{outcome!="committed"}[5m])
          ) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Transactions of {{ $labels.intake }} keep failing.
          runbook: docs/runbook.md#kdelaytransactionsfailing

      - alert: KdelayTrimFailing
        expr: sum without (instance, pod) (increase(kdelay_trim_failures_total[30m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The internal topics of {{ $labels.intake }} cannot be trimmed, so they grow.
          runbook: docs/runbook.md#kdelaytrimfailing

      # The count moves with partition 0, so a restart must not begin the wait again.
      - alert: KdelayDeadLettersOpen
        expr: max without (instance, pod) (max_over_time(kdelay_open_dead_letters[30m])) > 0
        for: 3d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.intake }} has had open dead letters for three days."
          runbook: docs/runbook.md#kdelaydeadlettersopen

      - alert: KdelayStandbyMissing
        expr: |
          kdelay_standby_partitions + kdelay_owned_partitions < kdelay_intake_partitions
            and max_over_time(kdelay_standby_partitions[1d]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks standby copies of {{ $labels.intake }}."
          runbook: docs/runbook.md#kdelaystandbymissing

      - alert: KdelayCancelsSlow
        expr: sum without (instance, pod) (kdelay_cancels_in_progress) > 250000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cancels by tag pile up in {{ $labels.intake }}."
          runbook: docs/runbook.md#kdelaycancelsslow

      - alert: KdelayErasureOverdue
        expr: max without (instance, pod) (kdelay_erasure_overdue_seconds) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.intake }} keeps ended payloads past --erase-after."
          runbook: docs/runbook.md#kdelayerasureoverdue

      - alert: KdelayCertificateExpiring
        expr: (kdelay_tls_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."
          runbook: docs/runbook.md#kdelaycertificateexpiring
