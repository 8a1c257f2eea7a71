# For a proxy that inspects TLS: also trust the hospital's own certificate authority.
services:
  site:
    environment:
      FEDWARD_PROXY_CA: /run/proxy-ca.pem
    volumes:
      - type: bind
        source: ${PROXY_CA:?Name the PEM file of the authority in .env, as PROXY_CA=/path}
        target: /run/proxy-ca.pem
        read_only: true
        bind: { create_host_path: false }
