# A Flink session cluster whose Python workers run in a container of their own. See docs/clusters.md.
name: shardwright

x-flink: &flink
  image: flink:1.20.3-java17
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: jobmanager
      restart-strategy.type: fixed-delay
      restart-strategy.fixed-delay.attempts: 20
      taskmanager.network.sort-shuffle.min-buffers: 32
      taskmanager.numberOfTaskSlots: ${SLOTS:-2}

services:
  jobmanager:
    <<: *flink
    command: jobmanager
    ports:
      # Loopback only: whoever reaches this port can run programs on the cluster.
      - "127.0.0.1:8081:8081"

  taskmanager:
    <<: *flink
    command: taskmanager
    depends_on: [jobmanager]

  workers:
    build:
      context: ../..
      dockerfile: examples/docker/Dockerfile
      args:
        # These must be the launcher's.
        PYTHON_VERSION: ${WORKER_PYTHON:-3.11}
        BEAM_VERSION: ${WORKER_BEAM:-2.77.0}
    command: --worker_pool
    # A TaskManager and its Python workers talk over localhost.
    network_mode: service:taskmanager
    user: ${RUN_AS:?set RUN_AS to your user and group ids, so that the shards are yours}
    environment:
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
      - AWS_SESSION_TOKEN
      - AWS_DEFAULT_REGION
      - AWS_ENDPOINT_URL
    volumes:
      # At the same path as on the launcher.
      - type: bind
        source: ${DATA:?set DATA to the absolute path of a folder that holds sources and output}
        target: ${DATA}
