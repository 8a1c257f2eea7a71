# Example Prometheus alert rules. Add this file to `rule_files`, and adjust the limits.
# The coordinator serves its metrics at /metrics on its status port. A hospital's are text files
# for the node exporter: see docs/reference/metrics.md.
groups:
  - name: fedward-coordinator
    rules:
      - alert: FedwardStudyStalled
        expr: >-
          fedward_study_running == 1 and time() - fedward_study_last_progress_timestamp_seconds > 2 * 3600
        for: 5m
        annotations:
          summary: The study {{ $labels.study }} has finished no sum for two hours. Run fedward study status.
      - alert: FedwardStudyFailed
        expr: >-
          fedward_study_failed == 1
        annotations:
          summary: The study {{ $labels.study }} has stopped on a fault. Run fedward study status.
      - alert: FedwardSiteSilent
        expr: >-
          time() - fedward_member_last_contact_timestamp_seconds > 600
        for: 5m
        annotations:
          summary: The site {{ $labels.site }} has been silent for over ten minutes.
      - alert: FedwardSiteSharedDrift
        expr: >-
          fedward_member_drift == 1
        annotations:
          summary: The site {{ $labels.site }} has reported drift.
      - alert: FedwardCoordinatorHung
        expr: >-
          fedward_coordinator_up == 0
        for: 5m
        annotations:
          summary: The coordinator has stopped working. Restart fedward serve.
  - name: fedward-hospital
    rules:
      - alert: FedwardServiceDown
        expr: >-
          time() - {__name__=~"fedward_(local|pacs)_written_timestamp_seconds"} > 300
        for: 5m
        annotations:
          summary: fedward site run or fedward pacs has stopped writing its metrics.
      - alert: FedwardNoContact
        expr: >-
          fedward_local_healthy == 0
        for: 10m
        annotations:
          summary: The site has no contact with its coordinator. Run fedward site doctor.
      - alert: FedwardSiteFault
        expr: >-
          fedward_local_fault == 1 or fedward_local_activity{activity="stalled"} == 1
        for: 10m
        annotations:
          summary: The site's work has failed or stalled. Run fedward site status.
      - alert: FedwardApprovalWaiting
        expr: >-
          fedward_local_studies{state="waiting for approval"} > 0
        for: 1h
        annotations:
          summary: A study is waiting for this site to approve or decline it. Run fedward site status.
      - alert: FedwardDrift
        expr: >-
          fedward_local_drift == 1 or fedward_pacs_drift == 1
        annotations:
          summary: New images have drifted under the study {{ $labels.study }}. Tell the clinical lead.
      - alert: FedwardDiskLow
        expr: >-
          fedward_local_disk_free_bytes < 2e9
        for: 10m
        annotations:
          summary: The site's home has under 2 GB free.
      - alert: FedwardPacsBacklog
        expr: >-
          fedward_pacs_longest_wait_seconds > 900
        for: 5m
        annotations:
          summary: An examination or a result has waited for over 15 minutes. Read the log of fedward pacs.
      - alert: FedwardPacsLosing
        expr: >-
          sum by (instance, title) (increase(fedward_pacs_events_total{event=~"no_room|expired"}[1h])) > 0
        annotations:
          summary: fedward pacs has refused images for lack of room, or erased undelivered results.
  - name: fedward-certificates
    rules:
      - alert: FedwardCertificateExpiring
        expr: >-
          {__name__=~"fedward_(local_|pacs_)?certificate_expiry_timestamp_seconds"} - time() < 30 * 86400
        annotations:
          summary: The {{ $labels.certificate }} certificate ends within 30 days.
