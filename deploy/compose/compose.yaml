# Two instances, one broker, Prometheus and Grafana, for a trial on one machine.
#
#   export KDELAY_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose/compose.yaml up --build
#
# On 127.0.0.1: Kafka 9092, the console 9470 and 9471, Prometheus 9090, Grafana 3000.
name: kdelay

x-kdelay: &kdelay
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  environment:
    KDELAY_BROKERS: kafka:19092
    KDELAY_STANDBY: "true"
    KDELAY_TOKEN: ${KDELAY_TOKEN:?the console needs one; make it with openssl rand -hex 32}
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    kafka:
      condition: service_healthy

services:
  kdelay-1:
    <<: *kdelay
    command: [serve, --advertise-url=http://kdelay-1:9470]
    ports: ["127.0.0.1:9470:9470"]
    volumes: ["kdelay-1:/var/lib/kdelay"]

  kdelay-2:
    <<: *kdelay
    command: [serve, --advertise-url=http://kdelay-2:9470]
    ports: ["127.0.0.1:9471:9470"]
    volumes: ["kdelay-2:/var/lib/kdelay"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With the defaults, groups and transactions need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/kdelay.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/kdelay.json:ro

volumes:
  kdelay-1:
  kdelay-2:
  kafka:
