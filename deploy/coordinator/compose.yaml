# The coordinator. Settings go in a file .env beside this one: see deploy/README.md.
services:
  coordinator:
    image: ${FEDWARD_IMAGE:-fedward}
    pull_policy: never # The name is a local one. A registry's image of that name is a stranger's.
    command: [serve, --listen, "${LISTEN:-0.0.0.0:8443}", --status-port, "${STATUS_PORT:-8380}"]
    restart: unless-stopped
    # The status page listens on loopback alone, which must be the host's for anyone to see it.
    network_mode: host
    environment:
      HTTPS_PROXY: ${HTTPS_PROXY:-}
    volumes:
      - home:/var/lib/fedward
      - ./studies:/studies:ro
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 30s
    healthcheck:
      # 3 means that it serves, and that no site is in contact.
      test: [CMD, sh, -c, "fedward study sites || [ $$? = 3 ]"]
      interval: 15s
      timeout: 20s
      retries: 2
      start_period: 30s

volumes:
  home:
