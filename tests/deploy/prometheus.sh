#!/usr/bin/env bash
# A real Prometheus scrapes three nodes and an executor. Every query of the dashboard must give data, and alerts must fire.
# It needs prometheus, promtool, curl, and the built programs on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/deploy/lib.sh
files=$PWD/deploy/helm/quoron/files
promtool check rules "$files/alerts.yaml"
promtool test rules tests/deploy/alerts-test.yaml
tested=$(grep -oP 'alertname="\K\w+' tests/deploy/alerts-test.yaml | sort -u)
[ "$tested" = "$(grep -oP 'alert: \K\w+' "$files/alerts.yaml" | sort)" ] || fail "an alert has no test"

work=$(mktemp -d)
cd "$work"
trap 'kill -9 $(jobs -p) 2>/dev/null; wait 2>/dev/null; rm -rf "$work"' EXIT
export QUORON_SERVER=127.0.0.1:7461,127.0.0.1:7462,127.0.0.1:7463 QUORON_TOKEN=root QUORON_LOG=error
pids=()
for node in ${QUORON_SERVER//,/ }; do
  QUORON_CLUSTER_SECRET=secret QUORON_ROOT_TOKEN=root QUORON_METRICS_TOKEN=scraper \
    quoron server --listen "$node" --peers $QUORON_SERVER --data-dir "$node" &
  pids+=($!)
done
quoron-executor --data-dir executor --allow-commands --metrics-listen 127.0.0.1:7464 &
cat >prometheus.yaml <<END
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [$files/alerts.yaml]
scrape_configs:
  - job_name: quoron
    authorization: {credentials: scraper}
    static_configs: [{targets: ["${QUORON_SERVER//,/\", \"}", "127.0.0.1:7464"]}]
END
prometheus --config.file prometheus.yaml --storage.tsdb.path series --web.listen-address 127.0.0.1:7465 2>prometheus.log &

query() { curl --silent --fail --noproxy '*' 127.0.0.1:7465/api/v1/query --data-urlencode "query=$1" | grep -P '"value":\[[0-9.]+,"(?!NaN)'; }
quoron health --wait 1m
quoron apply -f - <<END
- {name: fine, every: 200ms, command: "true", finish_within: 1m}
- {name: manual, command: "false", notify: nowhere}
- {name: stranded, every: 1s, command: "true", group: empty}
- {kind: Channel, name: nowhere, webhook: {url: "http://127.0.0.1:7466/"}}
END
eventually query 'sum(up) == 4 and count(quoron_instances_ended_total{state="failed"}) == 3'

step "the text of each endpoint passes promtool's lint"
for port in 7461 7464; do
  # promtool reads the older text format, in which a counter's family has its suffix too.
  curl --silent --fail --noproxy '*' --oauth2-bearer scraper 127.0.0.1:$port/metrics >scraped
  counters=$(grep -oP '^# TYPE \K\S+(?= counter)' scraped | paste -sd '|')
  sed -E "s/^(# (HELP|TYPE) ($counters)) /\1_total /" scraped | promtool check metrics
done

step "every query of the dashboard gives data, and every metric of the alerts exists"
while read -r expression; do
  eventually query "$expression"
done < <(
  grep -oP '"expr": "\K(\\.|[^"])+' "$files/dashboard.json" | sed 's/\\"/"/g; s/\$cluster/quoron/g; s/\$__rate_interval/10s/g'
  grep -oP 'quoron_\w+' "$files/alerts.yaml" | sort -u
)

step "real faults raise their alerts"
quoron run manual
for alert in RunsFailing NoExecutor ChannelFailing; do eventually query "ALERTS{alertname=\"Quoron$alert\"}"; done
query 'ALERTS{alertname=~"Quoron(NoLeader|Down|NodeDown|ClockSkewed|RunsMissed)"}' && fail "an alert has no cause"
kill -9 "${pids[0]}"
eventually query 'ALERTS{alertname="QuoronNodeDown"}'
kill -9 "${pids[1]}"
eventually query 'ALERTS{alertname="QuoronNoLeader"}'
echo "3 passed, 0 failed"
