# Prometheus alert rules. The label `job` is the scrape job, which stands for one cluster.
groups:
  - name: quoron
    rules:
      - alert: QuoronNoLeader
        expr: sum by (job) (quoron_raft_leading) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Quoron has no leader, so nothing fires."
      - alert: QuoronDown
        expr: max by (job) (max_over_time(quoron_build_info[1d])) unless max by (job) (quoron_build_info)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of Quoron can be scraped."
      - alert: QuoronNodeDown
        expr: max by (job) ((quoron_raft_voters - quoron_raft_voters_answering) * quoron_raft_leading) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of Quoron's nodes do not answer."
      - alert: QuoronFrequentElections
        expr: max by (job) (changes(quoron_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Quoron keeps changing its leader. Look at the network, the CPU and the sync times."
      - alert: QuoronClockJumped
        expr: max by (job) (quoron_clock_held) == 1
        labels: {severity: critical}
        annotations:
          summary: "The nodes' clocks have jumped ahead, so nothing fires. Correct them, or confirm the jump."
      - alert: QuoronClockSkewed
        expr: abs(quoron_clock_offset_seconds) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} differs from the majority's."
      - alert: QuoronDiskLow
        expr: quoron_disk_free_bytes < 1024 ^ 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 1 GiB of disk left, and stops when it is full."
      - alert: QuoronSlowSync
        expr: histogram_quantile(0.99, rate(quoron_log_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} takes over 100 ms to sync."
      - alert: QuoronRunsLate
        expr: histogram_quantile(0.99, sum by (job, le) (rate(quoron_lateness_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of scheduled runs start more than 10 seconds late."
      - alert: QuoronRunsFailing
        expr: sum by (job, namespace) (increase(quoron_instances_ended_total{state=~"failed|timed_out|expired"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs in the namespace {{ $labels.namespace }} have failed, timed out or expired."
      - alert: QuoronRunsMissed
        expr: sum by (job, namespace) (increase(quoron_missed_total{reason!~"paused|deleted"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Due times in the namespace {{ $labels.namespace }} were missed. `quoron missed` lists them."
      - alert: QuoronBacklog
        expr: max by (job, namespace) (quoron_backlog_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job in the namespace {{ $labels.namespace }} is over 15 minutes behind its schedule."
      - alert: QuoronNoExecutor
        expr: max by (job, namespace, group) (quoron_group_waiting_instances) > 0 and max by (job, namespace, group) (quoron_group_executors{state="ready"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The group {{ $labels.namespace }}/{{ $labels.group }} has work and no ready executor."
      - alert: QuoronChannelFailing
        expr: max by (job, namespace, name) (quoron_channel_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Notifications do not reach the channel {{ $labels.namespace }}/{{ $labels.name }}. `quoron channel list` says why."
