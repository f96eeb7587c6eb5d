# Postgres and two nodes. docs/operations.md says how to make the files in secrets/.
x-node: &node
  build: .
  command: [serve, --config, /etc/crawlerd/crawlerd.yaml]
  environment:
    CRAWLERD_DB_DSN_FILE: /run/secrets/db_dsn
    CRAWLERD_API_KEY_FILE: /run/secrets/api_key
  secrets: [db_dsn, api_key]
  volumes: ["./config/crawlerd.yaml:/etc/crawlerd/crawlerd.yaml:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: crawlerd
      POSTGRES_PASSWORD_FILE: /run/secrets/db_password
    secrets: [db_password]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, crawlerd]
      interval: 2s
      retries: 30
  node-1:
    <<: *node
    ports: ["127.0.0.1:8081:8080"]
  node-2:
    <<: *node
    ports: ["127.0.0.1:8082:8080"]

secrets:
  db_password: {file: secrets/db_password}
  db_dsn: {file: secrets/db_dsn}
  api_key: {file: secrets/api_key}

volumes:
  postgres: {}
