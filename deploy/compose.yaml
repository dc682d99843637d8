# A whole cloud on one machine. docs/guides/cloud.md says how to start it.
# It reads OWNER, POSTGRES_VERSION, DATABASE_PASSWORD and S3_PASSWORD from .env.
# With no password, PostgreSQL refuses to start.
name: cxrelay

x-service: &service
  build: { context: .., dockerfile: deploy/Dockerfile }
  user: &owner "${OWNER:-1000:1000}"
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["./authority/cloud:/cloud:ro"]
  depends_on:
    postgres: { condition: service_healthy }
    bucket: { condition: service_completed_successfully }
  environment: &settings
    # The database and the bucket are on a network that never leaves this machine.
    CXRELAY_DATABASE: postgresql://cxrelay@postgres/cxrelay?sslmode=disable
    PGPASSWORD: &database-password "${DATABASE_PASSWORD:-}"
    CXRELAY_S3__ENDPOINT: http://s3:8333
    CXRELAY_S3__BUCKET: cxrelay
    AWS_ACCESS_KEY_ID: cxrelay
    AWS_SECRET_ACCESS_KEY: &s3-password "${S3_PASSWORD:-}"
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    CXRELAY_BROKER__HOST: broker
    CXRELAY_BROKER__CA_FILE: /cloud/ca.pem
    CXRELAY_BROKER__CERTIFICATE: /cloud/cloud.pem
    CXRELAY_METRICS__HOST: 0.0.0.0
    CXRELAY_DASHBOARD__HOST: 0.0.0.0
    CXRELAY_DASHBOARD__URL: ${DASHBOARD_URL:-http://localhost:8080}
    FORWARDED_ALLOW_IPS: "*" # only this machine reaches the port, so a proxy's word is taken

services:
  broker:
    # Not 2.1: its access rules refuse a name with a slash, and every device has one.
    image: eclipse-mosquitto:2.0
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

  s3:
    # The latest on conda-forge, and so the latest that the tests run.
    image: &seaweedfs chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -ip=s3, -ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment: { AWS_ACCESS_KEY_ID: cxrelay, AWS_SECRET_ACCESS_KEY: *s3-password }
    volumes: ["s3:/data"]

  bucket:
    image: *seaweedfs
    depends_on: [s3]
    entrypoint: [sh, -c]
    command:
      - |
        shell() { echo "$$1" | timeout 20 weed shell -master=s3:9333; }
        until shell s3.bucket.list | grep -q cxrelay; do
          shell "s3.bucket.create -name cxrelay"
          shell "fs.configure -locationPrefix=/buckets/cxrelay/ -fsync -apply"
          sleep 1
        done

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
    volumes: [".:/deploy"]
    environment:
      <<: *settings
      CXRELAY_AUTHORITY: /deploy/authority

volumes:
  postgres:
  s3:
