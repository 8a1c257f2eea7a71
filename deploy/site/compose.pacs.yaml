# Adds `fedward pacs` beside the site, in the same home. See docs/guides/pacs.md.
services:
  pacs:
    image: ${FEDWARD_IMAGE:-fedward}
    pull_policy: never
    command: pacs --listen 0.0.0.0:11112 ${PACS_OPTIONS:?Give the release, --allow and --send-to in .env}
    restart: unless-stopped
    ports: ["${PACS_LISTEN:?Give this machine's address and a port in .env, as PACS_LISTEN=IP:PORT}:11112"]
    environment:
      OMP_NUM_THREADS:
    volumes:
      - home:/var/lib/fedward
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 30s
