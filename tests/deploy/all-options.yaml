# Values that turn on everything which needs no other operator.
tls: {mutual: true}
spread: preferred
ingress: {enabled: true, host: quoron.example.com}
networkPolicy:
  enabled: true
  from: [{podSelector: {matchLabels: {app: shop}}}]
monitoring: {dashboard: true}
backup: {enabled: true, keep: 2}
jobs:
  - {name: in-pool, command: echo $QUORON_RANGE_END, range: {start: 0, end: 10000000}}
  - {name: in-own-image, command: test ! -e /usr/local/bin/quoron, group: own}
  - {name: slow, command: sleep 20, shards: broadcast}
executors:
  default: {allowCommands: true}
  own: {allowCommands: true, replicas: 1, image: "local-busybox:latest", autoscaling: {enabled: true, min: 1}}
