# Three nodes and two executors on one machine. Put the three secrets in a file .env beside this one.
# The nodes talk without TLS on a network of their own, and are published on loopback only.

x-container: &container
  image: ${QUORON_IMAGE:-quoron:0.1.0}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  environment:
    QUORON_LISTEN: 0.0.0.0:7420
    QUORON_PEERS: node-1,node-2,node-3
    QUORON_PLAINTEXT: "true"
    QUORON_CLUSTER_SECRET: ${QUORON_CLUSTER_SECRET:?make one with openssl rand -hex 24}
    QUORON_ROOT_TOKEN: ${QUORON_ROOT_TOKEN:?make one with openssl rand -hex 24}
    QUORON_EXECUTOR_TOKEN: ${QUORON_EXECUTOR_TOKEN:?make one with openssl rand -hex 24}
  healthcheck:
    test: [CMD, quoron, health, --server, 127.0.0.1]
    interval: 5s

x-executor: &executor
  <<: *container
  command: [quoron-executor, --allow-commands]
  environment:
    QUORON_SERVER: node-1,node-2,node-3
    QUORON_TOKEN: ${QUORON_EXECUTOR_TOKEN:?make one with openssl rand -hex 24}
  # It finishes what it runs before it stops.
  stop_grace_period: 10m

services:
  node-1:
    <<: *node
    command: [quoron, server, --advertise, node-1]
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["node-1:/var/lib/quoron"]
  node-2:
    <<: *node
    command: [quoron, server, --advertise, node-2]
    ports: ["127.0.0.1:7421:7420"]
    volumes: ["node-2:/var/lib/quoron"]
  node-3:
    <<: *node
    command: [quoron, server, --advertise, node-3]
    ports: ["127.0.0.1:7422:7420"]
    volumes: ["node-3:/var/lib/quoron"]
  executor-1:
    <<: *executor
    volumes: ["executor-1:/var/lib/quoron"]
  executor-2:
    <<: *executor
    volumes: ["executor-2:/var/lib/quoron"]

volumes:
  node-1:
  node-2:
  node-3:
  executor-1:
  executor-2:
