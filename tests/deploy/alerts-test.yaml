# For `promtool test rules`. Each alert is silent after 10 minutes, when all is well, and fires after 35.
rule_files: [../../deploy/helm/quoron/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'quoron_raft_leading', values: 1x10 0x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronNoLeader", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_build_info', values: 1x10 stale}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronDown", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_raft_leading', values: 1x40}
      - {series: 'quoron_raft_voters', values: 3x40}
      - {series: 'quoron_raft_voters_answering', values: 3x10 2x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronNodeDown", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_raft_term', values: 1x10 1+1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronFrequentElections", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_clock_held', values: 0x10 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronClockJumped", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_clock_offset_seconds', values: 0.2x10 -3x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronClockSkewed", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_disk_free_bytes', values: 9000000000x10 500000000x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronDiskLow", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_log_sync_seconds_bucket{le="0.064"}', values: 0+10x10 100x30}
      - {series: 'quoron_log_sync_seconds_bucket{le="1.024"}', values: 0+10x41}
      - {series: 'quoron_log_sync_seconds_bucket{le="+Inf"}', values: 0+10x41}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronSlowSync", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_lateness_seconds_bucket{le="10.0"}', values: 0+10x10 100x30}
      - {series: 'quoron_lateness_seconds_bucket{le="60.0"}', values: 0+10x41}
      - {series: 'quoron_lateness_seconds_bucket{le="+Inf"}', values: 0+10x41}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronRunsLate", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_instances_ended_total{state="succeeded"}', values: 0+5x40}
      - {series: 'quoron_instances_ended_total{state="timed_out"}', values: 0x30 1x10}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronRunsFailing", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_missed_total{reason="paused"}', values: 0+5x40}
      - {series: 'quoron_missed_total{reason="too_late"}', values: 0x30 1x10}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronRunsMissed", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_backlog_age_seconds', values: 0+60x40}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronBacklog", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_group_waiting_instances', values: 1x40}
      - {series: 'quoron_group_executors{state="ready"}', values: 1x10 0x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronNoExecutor", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
  - interval: 1m
    input_series:
      - {series: 'quoron_channel_failing', values: 0x10 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 10m, exp_samples: []}
      - {expr: 'count(ALERTS{alertname="QuoronChannelFailing", alertstate="firing"})', eval_time: 35m, exp_samples: [{value: 1}]}
