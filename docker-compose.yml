# Perdure on one machine: see docs/production.md. Every port is on loopback.
name: perdure

x-perdure: &perdure
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    postgres:
      condition: service_healthy
    temporal-namespace:
      condition: service_completed_successfully

x-services: &services
  DATABASE_URL: postgres://perdure@postgres:5432/perdure
  # Apart from the URL, where it would need escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:-perdure}
  TEMPORAL_ADDRESS: temporal:7233

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 30

# The image has no curl.
x-probe: &probe "fetch(process.argv[1]).then((response) => process.exit(response.ok ? 0 : 1))"

services:
  postgres:
    image: pgvector/pgvector:0.8.1-pg17
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    shm_size: 256m
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: *password
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      # Over TCP, since the image's first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=perdure]

  temporal-schema:
    image: &temporal-tools temporalio/admin-tools:1.31.2
    entrypoint: [/bin/sh, /deploy/temporal-schema.sh]
    environment:
      SQL_PASSWORD: *password
    volumes: ["./deploy:/deploy:ro"]
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: perdure
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/temporal-dynamic-config.yaml
    ports: ["127.0.0.1:${TEMPORAL_PORT:-7233}:7233"]
    volumes: ["./deploy:/deploy:ro"]
    depends_on:
      temporal-schema:
        condition: service_completed_successfully
    healthcheck:
      <<: *health
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  temporal-namespace:
    image: *temporal-tools
    entrypoint: [/bin/sh, /deploy/temporal-namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes: ["./deploy:/deploy:ro"]
    depends_on:
      temporal:
        condition: service_healthy

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:${TEMPORAL_UI_PORT:-8233}:8080"]
    depends_on:
      temporal:
        condition: service_healthy
    healthcheck:
      <<: *health
      test: [CMD, nc, -z, 127.0.0.1, "8080"]

  worker:
    <<: *perdure
    command: [worker, examples/support.ts, --monitor-port, "9464"]
    # Longer than the 5 minutes that a worker gives its calls. An idle one stops at once.
    stop_grace_period: 6m
    environment:
      <<: *services
      OPENAI_API_KEY:
      OPENAI_MODEL:
      OPENAI_BASE_URL:
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *probe, "http://127.0.0.1:9464/health"]

  server:
    <<: *perdure
    command:
      - serve
      - --host=0.0.0.0
      - --port=8080
      - --temporal-ui=http://localhost:${TEMPORAL_UI_PORT:-8233}/namespaces/default
    environment: *services
    ports: ["127.0.0.1:${PERDURE_PORT:-8080}:8080"]
    healthcheck:
      <<: *health
      test: [CMD, node, -e, *probe, "http://127.0.0.1:8080/"]

volumes:
  postgres:
