# A hospital's site. Settings go in a file .env beside this one: see deploy/README.md.
services:
  site:
    image: ${FEDWARD_IMAGE:-fedward}
    pull_policy: never # The name is a local one. A registry's image of that name is a stranger's.
    entrypoint: [fedward, site]
    command: [run]
    restart: unless-stopped
    network_mode: ${NETWORK:-bridge}
    environment:
      FEDWARD_DATA: /data
      HTTPS_PROXY: ${HTTPS_PROXY:-}
      NO_PROXY: ${NO_PROXY:-}
      OMP_NUM_THREADS:
    volumes:
      - home:/var/lib/fedward
      - type: bind
        source: ${DATA:?Name the folder of images in .env, as DATA=/path}
        target: /data
        read_only: true
        bind: { create_host_path: false }
    group_add: ["${DATA_GROUP:-10001}"]
    read_only: true
    tmpfs: ["/tmp:mode=1777"]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, fedward, site, health]
      interval: 15s
      timeout: 20s
      retries: 2
      start_period: 30s

volumes:
  home:
