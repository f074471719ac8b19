# Three replicas on one Redis, behind nginx, at http://127.0.0.1:8080.
#
#   docker compose up --build
#
# With simulated providers instead of the real ones:
#
#   docker compose -f compose.yaml -f deploy/compose.simulator.yaml up --build

name: switchboard

services:
  nginx:
    image: nginx:1.28-alpine
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      # nginx looks up the replicas' addresses only when it starts.
      gateway: { condition: service_started, restart: true }

  gateway:
    build: .
    deploy: { replicas: 3 }
    environment:
      GATEWAY_REDIS_URL: redis://redis:6379
      GATEWAY_ADMIN_LISTEN: 0.0.0.0:9090
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    # Longer than a query's timeout, so that a replica finishes what it has accepted.
    stop_grace_period: 20s
    depends_on: [redis]

  redis:
    image: redis:7-alpine
    # It is only a cache: nothing goes to disk, and it may evict.
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped
