# An odd number. Change it with `helm upgrade`, which takes nodes out of the cluster before their pods go.
replicas: 3

image:
  repository: quoron
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

clusterDomain: cluster.local
# text or json.
logFormat: json

# More QUORON_* or OTEL_* settings for the nodes, as in a container's `env`.
env: []
resources:
  requests: {cpu: 100m, memory: 256Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Nodes are spread over hosts and zones. With `required`, two never share a host.
spread: preferred
# For every pod of the chart. Set a key to null where the platform chooses it, as OpenShift does.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
# The pods sleep instead of running nodes, for `quoron cluster restore` and `recover`.
maintenance: false

storage:
  # Kubernetes does not let this or the class change after the install.
  size: 20Gi
  # Empty means the default class.
  className: ""

history:
  age: 30d
  # Keep it to half of the volume or less.
  gibibytes: 10

service:
  type: ClusterIP
  annotations: {}

secrets:
  # A Secret with the keys cluster-secret, root-token, executor-token and metrics-token. Empty means generate one.
  existingSecret: ""
  # A Secret whose keys channels may name, each as NAMESPACE.NAME.
  channelSecret: ""

tls:
  # generated, existing, cert-manager or none.
  source: generated
  # Clients and executors must show a certificate too.
  mutual: false
  # With `existing`: Secrets with ca.crt, tls.crt and tls.key. The second is needed for mutual TLS.
  existingSecret: ""
  existingClientSecret: ""
  # With `cert-manager`: an issuer that fills in ca.crt, such as {name: internal, kind: ClusterIssuer}.
  issuerRef: {}
  # More names for the nodes' certificate. A generated one is made again only if both TLS Secrets are deleted.
  extraNames: []

ingress:
  enabled: false
  className: ""
  host: ""
  # For the host's own certificate.
  tlsSecret: ""
  # The controller must speak gRPC over TLS to the nodes.
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach the nodes and the executors' metrics besides this release's pods, as in a NetworkPolicy's `from`.
  from: []

monitoring:
  # A ServiceMonitor for the nodes, and a PodMonitor for the executors.
  serviceMonitor: false
  # A PrometheusRule.
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # On the monitors and the rules, for Prometheus to select them by.
  labels: {}

backup:
  enabled: false
  schedule: "17 3 * * *"
  keep: 7
  # A claim to write to. Empty means make one, which outlives the release.
  existingClaim: ""
  size: 100Gi
  className: ""

# Jobs, groups and channels, as in a job file. They are applied after each install and upgrade.
jobs: []
# Also delete the other jobs of the namespaces that they name.
pruneJobs: false

# One pool for each group, by the group's name. Each takes the keys of `executorDefaults`.
executors: {}

executorDefaults:
  # `group` may be set too, if the group's name cannot be part of a Deployment's.
  # Quoron's namespace, not Kubernetes's.
  namespace: default
  replicas: 2
  slots: 64
  # A pool needs one of these two.
  allowCommands: false
  allowHttp: []
  # Your own image, for commands that need what is in it. The executor is copied in at the start.
  image: ""
  # A Secret whose keys jobs may name as {secret: NAME}.
  jobSecret: ""
  # A Secret with the key executor-token, in place of the token that may join any group.
  tokenSecret: ""
  serviceAccountName: ""
  # How long a pod that is told to stop may go on with what it runs.
  drainSeconds: 3600
  env: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  # It needs a job with finish_within in the group, and an adapter that serves quoron_group_desired_executors as an external metric.
  autoscaling:
    enabled: false
    min: 1
    max: 10
