# docker compose -f deploy/compose.yaml up --build
name: mixserve

services:
  mixserve:
    image: mixserve
    build: ..
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      # Passed on only if they are set.
      - MIXSERVE_API_KEYS
      - MIXSERVE_CORS_ORIGINS
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 2m
    deploy:
      resources:
        # The one server uses all these CPUs. To serve more, raise them, with at least 400 MB for each.
        limits:
          cpus: "2"
          memory: 4G
