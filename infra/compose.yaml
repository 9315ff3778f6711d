# Apache Kafka alone:  docker compose -f infra/compose.yaml up
# The whole pipeline:  docker compose -f infra/compose.yaml --profile pipeline up --build
# It is for development; see docs/install.md.
name: weir

x-weir: &weir
  profiles: [pipeline]
  build: ..
  read_only: true
  cap_drop: [ALL]
  environment:
    WEIR_BROKERS: kafka:19092
    WEIR_LOG_FORMAT: text

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_NUM_PARTITIONS: "4"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  # Docker can't publish a container's loopback, and on any other address the dashboard requires a token.
  token:
    <<: *weir
    command: [sh, -c, "umask 077 && { test -s admin-token || head -c 24 /dev/urandom | base64 >admin-token; }"]
    volumes: ["secrets:/home/weir"]

  stage:
    <<: *weir
    command:
      - processor1
      - --topic=orders
      - --group=billing
      - --create-topics
      - --admin=0.0.0.0:7879
      - --admin-token-file=/home/weir/admin-token
      - --behind-mesh # No TLS: the port is published on loopback only, so the token stays on this host.
    ports: ["127.0.0.1:7879:7879"]
    volumes: ["secrets:/home/weir:ro"]
    stop_grace_period: 90s # --drain, and 20 s to commit and leave the group.
    depends_on:
      kafka: {condition: service_healthy}
      token: {condition: service_completed_successfully}

  worker:
    <<: *weir
    command: [processor2, "--simulate=1s:80,5s:20", --concurrency=2, --sink=invoices, --create-topics]
    # Workers share the stage's loopback, so their connections need neither TLS nor a token.
    network_mode: service:stage
    tmpfs: [/tmp] # For --exec programs: the root filesystem is read-only.
    stop_grace_period: 90s
    depends_on:
      stage: {condition: service_started, restart: true}

  producer:
    <<: *weir
    command: [sourceproducer, --topic=orders, --keys=10, --create-topics]
    depends_on:
      kafka: {condition: service_healthy}

volumes:
  secrets:
