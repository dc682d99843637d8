# A whole cloud on one machine. docs/guides/cloud.md says how to start it.
# It reads OWNER, POSTGRES_VERSION and DATABASE_PASSWORD from .env.
# With no password, PostgreSQL refuses to start.
name: cxrelay

x-service: &service
  build: { context: .., dockerfile: deploy/Dockerfile }
  user: &owner "${OWNER:-1000:1000}"
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["./authority/cloud:/cloud:ro", "files:/files"]
  depends_on:
    postgres: { condition: service_healthy }
  environment: &settings
    # The database is on a network that never leaves this machine.
    CXRELAY_DATABASE: postgresql://cxrelay@postgres/cxrelay?sslmode=disable
    PGPASSWORD: &database-password "${DATABASE_PASSWORD:-}"
    # A plain folder, where a write is on disk before it is answered, and an erased file is gone.
    CXRELAY_STATE: /files
    CXRELAY_BROKER__HOST: broker
    CXRELAY_BROKER__CA_FILE: /cloud/ca.pem
    CXRELAY_BROKER__CERTIFICATE: /cloud/cloud.pem
    CXRELAY_METRICS__HOST: 0.0.0.0
    CXRELAY_DASHBOARD__HOST: 0.0.0.0
    CXRELAY_DASHBOARD__URL: ${DASHBOARD_URL:-http://localhost:8080}
    FORWARDED_ALLOW_IPS: "*" # only this machine reaches the port, so a proxy's word is taken

services:
  broker:
    image: eclipse-mosquitto:2.1-alpine
    user: *owner
    restart: unless-stopped
    entrypoint: [sh, /etc/cxrelay/mosquitto/run.sh]
    working_dir: /broker
    ports: ["8883:8883"]
    ulimits: { nofile: 65536 }
    volumes:
      - ./mosquitto:/etc/cxrelay/mosquitto:ro
      - ./authority/broker:/broker:ro

  postgres:
    # A new cloud sets 18 in .env. A volume opens only in the version that made it, which is 17
    # where .env names none.
    image: postgres:${POSTGRES_VERSION:-17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: cxrelay
      POSTGRES_PASSWORD: *database-password
      PGDATA: /data # the image's default differs between versions
    volumes: ["postgres:/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cxrelay]
      interval: 5s
      retries: 12

  worker:
    <<: *service
    command: [worker]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/healthz')"]

  dashboard:
    <<: *service
    command: [dashboard]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz')"]

  # docker compose run --rm admin COMMAND. It works in this folder, and alone sees the authority's key.
  admin:
    <<: *service
    profiles: [admin]
    restart: "no"
    working_dir: /deploy
    volumes: [".:/deploy", "files:/files"]
    environment:
      <<: *settings
      CXRELAY_AUTHORITY: /deploy/authority

volumes:
  postgres:
  files:
