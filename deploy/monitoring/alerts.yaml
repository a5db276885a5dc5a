# Prometheus rules. With several installations in one Prometheus, add a label of yours to each selector and `sum`.
groups:
  - name: weirgate
    rules:
      - alert: WeirgateAbsent
        expr: absent(weirgate_max_imports)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No weirgate replica reports metrics.
          description: Look at the pods, and at whether the network policy admits Prometheus.

      - alert: WeirgateLedgerFailing
        expr: rate(weirgate_ledger_errors_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the job ledger."
          description: It cannot record jobs or renew leases, though it stays ready. Its log has the database's error.

      - alert: WeirgateConfigBroken
        expr: weirgate_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its configuration."
          description: It goes on with the old tokens and certificates, and may not start again. Its log says what is wrong.

      - alert: WeirgateImportsFailing
        expr: sum(rate(weirgate_imports_total{status="failed"}[5m])) / sum(rate(weirgate_imports_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of imports fail."
          description: "`weirgate jobs list --server URL` shows whether a store or a caller's data is at fault."

      - alert: WeirgateJobsLost
        expr: sum(increase(weirgate_lost_jobs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A replica went silent with jobs that no other could take over.
          description: "`weirgate jobs list --server URL` shows them. Each must be sent again with the same key."

      - alert: WeirgateFrequentTakeovers
        expr: sum(increase(weirgate_takeovers_total[15m])) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: Jobs keep moving between replicas.
          description: Look for pods that are killed or evicted, and for a ledger too slow to renew a lease.

      - alert: WeirgateRefusingWork
        expr: sum by (instance) (rate(weirgate_refusals_total{cause=~"queue_full|queue_timeout"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses work, since its queue is full or slow."
          description: If the sink waits most, the store is the limit. Otherwise add replicas or raise max_imports.

      - alert: WeirgateTokenAtItsLimit
        expr: sum by (caller, cause) (rate(weirgate_refusals_total{cause=~"rate|concurrency"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Token {{ $labels.caller }} keeps meeting its {{ $labels.cause }} limit."
          description: Its producer may be falling behind. Have it send larger pushes, or raise the token's limit.

      - alert: WeirgateCallsDenied
        expr: sum by (caller, cause) (rate(weirgate_refusals_total{cause=~"unauthenticated|denied|too_large"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls keep being refused as {{ $labels.cause }}."
          description: A producer may have an old token, or send too much at once. The log has the address of each denied call.

      - alert: WeirgateQueueNotDraining
        expr: min_over_time(weirgate_queue_depth[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work always waits for a place on {{ $labels.instance }}."
          description: If the sink waits most, the store is the limit. Otherwise add replicas or raise max_imports.

      - alert: WeirgateSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(weirgate_commit_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of commits take {{ $value | humanizeDuration }}."
          description: Look for lock waits, slow disks and lagging synchronous replicas in the stores.

      - alert: WeirgateManyBadRows
        expr: >-
          sum(rate(weirgate_rejected_rows_total[15m]))
          / (sum(rate(weirgate_rows_total[15m])) + sum(rate(weirgate_rejected_rows_total[15m]))) > 0.01
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Committed imports leave out {{ $value | humanizePercentage }} of their rows."
          description: A producer's format may have changed. The jobs' reports list the bad rows.

      - alert: WeirgateConsumerStopped
        expr: weirgate_consumer_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Consumer {{ $labels.consumer }} has stopped on {{ $labels.instance }}."
          description: "`weirgate jobs list --server URL` shows why. Mend that and POST /v1/consumers/NAME/resume, before retention removes messages."

      - alert: WeirgateConsumerRetrying
        expr: rate(weirgate_consumer_retries_total[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Consumer {{ $labels.consumer }} keeps failing on {{ $labels.instance }}."
          description: "`weirgate jobs list --server URL` shows whether the broker, the registry or the store is at fault."

      - alert: WeirgateConsumerStalled
        expr: >-
          max by (consumer) (min_over_time(weirgate_consumer_lag[5m])) > 0
          and sum by (consumer) (rate(weirgate_consumer_messages_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Messages wait for consumer {{ $labels.consumer }}, and it stores none."
          description: Its log says what it waits for. With a batch_time of over five minutes, widen this rule's ranges.

      - alert: WeirgateReplicaHoldsLog
        expr: max by (consumer) (weirgate_replication_held_bytes) > 4 * 1024 ^ 3
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The source of {{ $labels.consumer }} keeps over 4 GiB of log for it, and may run out of disk."
          description: Mend the replica, end the source's longest transaction, or let the log go with `weirgate replicate --drop`.

      - alert: WeirgateReplicaBehind
        expr: max by (consumer) (min_over_time(weirgate_replication_lag_bytes[10m])) > 256 * 1024 ^ 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The copy that {{ $labels.consumer }} keeps is over 256 MiB of log behind its source."
          description: Its log says what it waits for. A large table that is being copied holds the slot back until it is done.
