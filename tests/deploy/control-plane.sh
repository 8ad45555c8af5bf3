# Kubernetes on one node, in namespaces of its own: it reaches no other network, and ends with the script that uses it.
# It needs root, and etcd, kube-apiserver and kubectl. `start_node` also needs containerd, the CNI plugins, nftables,
# conntrack, coredns, Docker and the other kube* programs.

if [ $$ != 1 ]; then
  work=$(mktemp -d) status=0
  QUORON_WORK=$work unshare --net --uts --mount-proc --pid --kill-child "$script" "$@" || status=$?
  find /sys/fs/cgroup -depth -type d -path "*/${work##*/}*" -delete 2>/dev/null || true
  if ((status == 0)); then rm -rf "$work"; else echo "the logs are in $work" >&2; fi
  exit $status
fi
work=$QUORON_WORK node_ip=10.99.0.1
export KUBECONFIG=$work/kubeconfig HELM_CACHE_HOME=$work/helm KUBECACHEDIR=$work/cache
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

daemon() { "$@" >"$work/$1.log" 2>&1 & }

start_api_server() {
  ip link set lo up
  ip link add node up type bridge
  ip address add $node_ip/24 dev node
  ip route add default dev node
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$work/tokens.csv"
  openssl genrsa -out "$work/accounts.key" 2048 2>/dev/null
  daemon etcd --data-dir "$work/etcd"
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$work" --advertise-address $node_ip \
    --token-auth-file "$work/tokens.csv" --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 \
    --service-account-issuer local --service-account-key-file "$work/accounts.key" \
    --service-account-signing-key-file "$work/accounts.key" --kubelet-preferred-address-types InternalIP
  {
    kubectl config set-cluster local --server https://$node_ip:6443 --certificate-authority "$work/apiserver.crt"
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context local --cluster local --user admin --namespace jobs
    kubectl config use-context local
  } >/dev/null
  eventually kubectl get --raw /readyz
  kubectl create namespace jobs
  kubectl label namespace jobs pod-security.kubernetes.io/{enforce,warn}=restricted
}

# Takes the Docker images that pods may use. local-busybox must be among them.
start_node() {
  hostname node
  mount --make-rshared /
  mkdir -p /var/log/pods /var/lib/{cni,kubelet} "$work"/{cni,pod-logs}
  local private
  for private in /var/log /var/lib/cni /var/lib/kubelet; do mount -t tmpfs tmpfs $private; done
  docker save --output "$work/images.tar" "$@"
  mount -t tmpfs tmpfs /run
  sysctl --quiet net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  for private in /sys/fs/cgroup/*/; do mkdir -p "$private${work##*/}"; done

  cat >"$work/cni/pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}]}
END
  cat >"$work/containerd.toml" <<END
version = 2
root = "$work/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/local-busybox:latest"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$work/cni"}
END
  cat >"$work/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupRoot: /${work##*/}
clusterDNS: [$node_ip]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
podLogsDir: $work/pod-logs
evictionHard: {nodefs.available: 1%, imagefs.available: 1%}
imageGCHighThresholdPercent: 100
END
  printf 'cluster.local {\n bind %s\n kubernetes {\n  kubeconfig %s local\n }\n}\n' $node_ip "$KUBECONFIG" >"$work/Corefile"
  daemon containerd --config "$work/containerd.toml"
  daemon kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --root-ca-file "$work/apiserver.crt" \
    --service-account-private-key-file "$work/accounts.key"
  # It can miss that a claim was bound, and would then leave the pod pending for five minutes.
  daemon kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --pod-max-in-unschedulable-pods-duration 10s
  daemon coredns -conf "$work/Corefile"
  eventually ctr --namespace k8s.io images import "$work/images.tar"
  daemon kubelet --config "$work/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip $node_ip --root-dir "$work/kubelet" --cert-dir "$work/kubelet"
  eventually kubectl wait --for condition=Ready node/node --timeout 1s
  daemon kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --cluster-cidr 10.88.0.0/16 --conntrack-max-per-core 0

  local volume
  for volume in {1..16}; do
    mkdir -p "$work/volumes/$volume"
    cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: volume-$volume}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $work/volumes/$volume}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}
END
  done | kubectl apply --filename - >/dev/null
}
