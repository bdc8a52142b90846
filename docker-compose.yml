# The service, its database and broker, two workers, and the nightly revalidation.
# It needs three secrets in .env: see docs/fleet.md.
name: tiletune

x-tiletune: &tiletune
  build: .
  init: true
  restart: unless-stopped

x-store: &store
  TILETUNE_DB: postgresql://tiletune:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/tiletune

x-broker: &broker
  TILETUNE_BROKER: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-worker: &worker
  <<: *tiletune
  environment:
    <<: *broker
    TILETUNE_SERVER: http://service:8000
    TILETUNE_TOKEN: ${TILETUNE_TOKEN:?set it in .env}
  volumes:
    - turns:/turns
  depends_on:
    service: { condition: service_healthy }
  healthcheck:
    test: [CMD, tiletune, workers, --here]
    interval: 5m
    start_period: 1m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tiletune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tiletune]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    ports:
      - ${TILETUNE_BIND:-127.0.0.1}:6379:6379
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  service:
    <<: *tiletune
    command: [sh, -c, tiletune token create compose && exec tiletune serve]
    environment:
      <<: [*store, *broker]
      TILETUNE_SECRET: ${TILETUNE_TOKEN:?set it in .env}
      TILETUNE_HOST: 0.0.0.0
      TILETUNE_NO_SANDBOX: ${TILETUNE_NO_SANDBOX:-false}
      TILETUNE_ALLOW_HOST: service ${TILETUNE_ALLOW_HOST:-}
    ports:
      - ${TILETUNE_BIND:-127.0.0.1}:8000:8000
    volumes:
      - data:/data
      - turns:/turns
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      start_period: 1m

  cpu-worker:
    <<: *worker
    command: [tiletune, worker, --target, cpu]

  snitch-worker:
    <<: *worker
    command: [tiletune, worker, --target, snitch]

  revalidate:
    <<: *tiletune
    # The command exits with 1 after a regression too, so only its report shows that it ran.
    command:
      - sh
      - -c
      - while true; do tiletune revalidate --retune --json | tee ~/revalidation.json; sleep 86400; done
    healthcheck:
      test: [CMD-SHELL, find ~/revalidation.json -size +0c -mmin -1560 | grep -q .]
      interval: 10m
      retries: 36 # The file is empty while a run lasts.
      start_period: 6h
    environment: *store
    volumes:
      - turns:/turns
    depends_on:
      service: { condition: service_healthy }

volumes:
  data:
  postgres:
  redis:
  # Holds the lock by which the containers of one host take turns at timing.
  turns:
