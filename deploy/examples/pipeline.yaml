# Two extracts and a report. The report of each day gets the outputs of that day's extracts.
name: extract-orders
cron: "0 1 * * *"
command: echo "output file=orders-${QUORON_SCHEDULED_TIME%T*}.csv" >> "$QUORON_REPORT"
---
name: extract-users
cron: "0 1 * * *"
command: |
  day=${QUORON_SCHEDULED_TIME%T*}
  # To see a failure, make such a file in the executor's directory.
  if [ -e "fail-$day" ]; then exit 1; fi
  echo "output file=users-$day.csv" >> "$QUORON_REPORT"
---
name: report
after: [extract-orders, extract-users]
command: echo "joining $QUORON_PARAM_EXTRACT_ORDERS_FILE with $QUORON_PARAM_EXTRACT_USERS_FILE"
