#!/usr/bin/env bash
# Lints the chart, and validates it and the examples against a real API server. It needs helm too.
set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "$0")/../.."
. tests/deploy/lib.sh
. tests/deploy/control-plane.sh
chart=deploy/helm/quoron
start_api_server
kubectl create serviceaccount default
version=$(kubectl version --output json | grep -oP '"gitVersion": "v\K[0-9.]+' | sed -n 1p)
render() { helm template quoron $chart --kube-version "$version" --namespace jobs "$@"; }

step "each set of values is accepted, also by the restricted pod security standard"
for values in "" "--values tests/deploy/all-options.yaml" "--set replicas=1,tls.source=none,spread=required,maintenance=true" \
  "--set tls.source=existing,tls.existingSecret=own,secrets.existingSecret=own,secrets.channelSecret=own" \
  "--set executors.a.allowHttp={a,b},executors.a.jobSecret=own,executors.a.serviceAccountName=own,image.pullSecrets[0].name=own"; do
  read -ra flags <<<"$values"
  helm lint $chart --quiet --strict --kube-version "$version" "${flags[@]}"
  render "${flags[@]}" | kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename - | wc -l
done
kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename deploy/examples/kubernetes
# This server does not know these kinds, so they are only rendered.
kinds=$(render --set tls.source=cert-manager,tls.issuerRef.name=a,monitoring.serviceMonitor=true,monitoring.rules=true)
[ "$(grep -cE '^kind: (Certificate|ServiceMonitor|PodMonitor|PrometheusRule)' <<<"$kinds")" = 5 ] || fail "a kind is missing"

step "bad values are refused by name"
while read -r values name; do
  refusal=$(render --set "$values" 2>&1 >/dev/null) && fail "$values is accepted"
  grep -q "$name" <<<"$refusal" || fail "$values: $refusal"
done <<END
replicas=2 replicas
replica=3 replica
storage.size=20GB size
storage.size=5Gi history.gibibytes
history.age=30 age
logFormat=xml logFormat
tls.source=existing tls.existingSecret
tls.existingSecret=own tls.source
tls.source=cert-manager tls.issuerRef.name
tls.source=none,tls.mutual=true tls.mutual
ingress.enabled=true ingress.host
backup.schedule=daily schedule
executors.a.replicas=1 executors.a
executors.a.allowCommands=true,executors.a.slots=0 slots
executors.a.allowCommands=true,executors.a.autoscaling.min=99 autoscaling.min
jobs[0].command=true name
END

step "generated secrets outlive an upgrade and a reinstall"
secrets() { kubectl get secret quoron-secrets quoron-tls quoron-client-tls --output 'jsonpath={.items[*].data}'; }
helm install quoron $chart >/dev/null
first=$(secrets)
helm upgrade quoron $chart --set logFormat=text >/dev/null
helm uninstall quoron >/dev/null
helm install quoron $chart >/dev/null
[ "$(secrets)" = "$first" ] || fail "they have changed"
echo "3 passed, 0 failed"
