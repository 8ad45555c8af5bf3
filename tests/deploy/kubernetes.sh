#!/usr/bin/env bash
# Runs the chart on real Kubernetes, on the images that image.sh has built. Through every step, a job is due each second.
set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "$0")/../.."
. tests/deploy/lib.sh
. tests/deploy/control-plane.sh
chart=deploy/helm/quoron nodes=app.kubernetes.io/instance=quoron,app.kubernetes.io/component=node
trap '(($? == 0)) || { kubectl get pods; kubectl get events | tail -n 30; }' EXIT

quoron() { kubectl exec --stdin "${release:-quoron}-0" -- quoron "$@"; }
upgrade() { helm upgrade "${release:-quoron}" $chart --reuse-values --wait --timeout 10m "$@" >/dev/null; }
due_times() { kubectl logs deployment/shop --container application | grep -oP '"scheduledTime":"\K[^"]+'; }
has_run_since() { [[ $(due_times | tail -n 1) > $1 ]]; }
has_voters() { quoron cluster status </dev/null | awk -v n="$1" '/:7420 / { all++ } /LEADER|FOLLOWER/ { up++ } END { exit all != n || up != n }'; }
pod_ids() { kubectl get pod "$@" --no-headers --output custom-columns=:metadata.uid; }
are_gone() { local live && live=$(pod_ids) && ! grep --fixed-strings "$1" <<<"$live"; }
# kubectl's own wait never ends if a pod is replaced, under the same name, just before its watch begins.
delete_pods() {
  local ids
  ids=$(pod_ids "$@")
  kubectl delete pod "$@" --wait=false
  eventually are_gone "$ids"
}
settle() {
  eventually has_voters "$1"
  eventually kubectl wait --for condition=Ready pod --selector $nodes --timeout 1s
  eventually has_run_since "$(date -u +%FT%TZ)"
  due_times | assert_unbroken
}

step "start Kubernetes"
start_api_server
start_node quoron:0.1.0 local-busybox

step "install with no values"
helm install quoron $chart --wait --timeout 5m
helm test quoron >/dev/null
kubectl exec quoron-0 -- env -u QUORON_TLS_CA -u QUORON_TLS_CERT -u QUORON_TLS_KEY quoron job list 2>/dev/null && fail "it serves plaintext"

step "the sidecar example, and the executor in an application's own image"
for example in deploy/examples/kubernetes/*.yaml; do sed 's/busybox:stable/local-busybox:latest\n          imagePullPolicy: Never/' "$example" | kubectl apply --filename -; done
quoron apply -f - <<<'[{name: tick, every: 1s, handler: ping, group: shop}, {name: report, command: test ! -e /usr/local/bin/quoron, group: reports}]'
quoron run report --wait
eventually has_run_since "$(date -u -d 6seconds +%FT%TZ)"

step "delete the leader's pod"
delete_pods "$(quoron cluster status | grep -oP 'Leader: +\K[^.]+')"
settle 3

step "delete every pod at once"
delete_pods --selector $nodes
settle 3

step "liveness ignores the quorum"
kubectl cordon node
delete_pods quoron-1 quoron-2
sleep 80
[ "$(kubectl get pod quoron-0 --output 'jsonpath={.status.containerStatuses[0].ready} {.status.containerStatuses[0].restartCount}')" = "false 0" ] ||
  fail "the node without a quorum is ready, or was restarted"
kubectl uncordon node
settle 3

step "delete a volume"
kubectl delete persistentvolumeclaim data-quoron-1 --wait=false
delete_pods quoron-1
settle 3

step "a rolling upgrade"
ctr --namespace k8s.io images tag docker.io/library/quoron:{0.1.0,next}
upgrade --set image.tag=next
kubectl rollout status statefulset/quoron
settle 3

for replicas in 5 3 5; do
  step "scale to $replicas"
  upgrade --set replicas=$replicas
  settle $replicas
done

step "roll back to 3"
helm rollback quoron --wait --timeout 10m
settle 3

step "the history agrees"
quoron instance list --job tick --state succeeded --limit 100000 -o json | grep -oP '"scheduledTime": "\K[^"]+' | assert_unbroken

step "every option"
release=quoron-all
helm install $release $chart --values tests/deploy/all-options.yaml --wait --wait-for-jobs --timeout 5m >/dev/null
helm test $release >/dev/null
quoron run in-pool --wait
quoron run in-own-image --wait

step "a pool drains as it shrinks"
slow=$(quoron run slow -o json | grep -oP '"id": "\K[^"]+' | sed -n 1p)
kubectl scale deployment $release-executor-default --replicas 0
has_ended() { quoron instance show "$slow" | grep -E 'State: +SUCCEEDED' >/dev/null; }
eventually has_ended

step "restore the scheduled backup, as the runbook says"
kubectl create job backup --from cronjob/$release-backup
kubectl wait --for condition=Complete job/backup --timeout 2m
backups=$(kubectl get persistentvolumeclaim $release-backups --output 'jsonpath={.spec.volumeName}')
backup=$(find "$work/volumes/${backups#volume-}" -name '*.backup' | sort | tail -n 1)
all_nodes=app.kubernetes.io/instance=$release,app.kubernetes.io/component=node
helm upgrade $release $chart --reuse-values --set maintenance=true >/dev/null
delete_pods --selector $all_nodes
for pod in $release-{0,1,2}; do eventually kubectl exec "$pod" -- rm -rf /var/lib/quoron/data; done
kubectl exec --stdin $release-0 -- sh -c 'cd /var/lib/quoron && cat >backup && quoron cluster restore backup && rm backup' <"$backup"
helm upgrade $release $chart --reuse-values --set maintenance=false --no-hooks >/dev/null
delete_pods --selector $all_nodes
eventually has_voters 3
has_ended || fail "the restored history lacks a run"
echo "1 passed, 0 failed"
