# Run it with `quoron dev -f deploy/examples/jobs.yaml`.
name: clean-logs
description: Deletes logs that are over a week old.
cron: "0 2 * * *"
timezone: Asia/Shanghai
params: {directory: /tmp/quoron-example-logs}
command: |
  mkdir -p "$QUORON_PARAM_DIRECTORY"
  find "$QUORON_PARAM_DIRECTORY" -name '*.log' -mtime +7 -print -delete
---
name: tick
every: 2s
command: echo "due at $QUORON_SCHEDULED_TIME"
