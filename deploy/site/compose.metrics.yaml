# Puts the home's metrics where the host's node exporter reads them. User 10001 must own the folder.
services:
  site: &metrics
    volumes:
      - type: bind
        source: ${METRICS:?Name the node exporter's text file folder in .env, as METRICS=/path}
        target: /var/lib/fedward/metrics
        bind: { create_host_path: false }
  # With compose.pacs.yaml, take the # off the next line.
  # pacs: *metrics
