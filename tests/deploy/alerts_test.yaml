# For `promtool test rules`. Each alert is silent after 50 minutes, and fires after 3 hours.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'fedward_study_running{study="a"}', values: 1x200 }
      - { series: 'fedward_study_last_progress_timestamp_seconds{study="a"}', values: 0x200 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardStudyStalled", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardStudyStalled", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_study_failed{study="a"}', values: 0x60 1x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardStudyFailed", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardStudyFailed", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_member_last_contact_timestamp_seconds{site="a"}', values: 0+60x60 3600x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardSiteSilent", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardSiteSilent", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_member_drift{site="a"}', values: 0x60 1x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardSiteSharedDrift", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardSiteSharedDrift", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_coordinator_up', values: 1x60 0x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardCoordinatorHung", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardCoordinatorHung", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_pacs_written_timestamp_seconds{title="a"}', values: 0+60x60 3600x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardServiceDown", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardServiceDown", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_local_healthy{site="a"}', values: 1x60 0x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardNoContact", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardNoContact", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_local_fault{site="a"}', values: 0x60 1x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardSiteFault", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardSiteFault", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_pacs_drift{study="a"}', values: 0x60 1x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardDrift", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardDrift", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_local_studies{site="a",state="waiting for approval"}', values: 1x200 }
      - { series: 'fedward_local_studies{site="a",state="finished"}', values: 2x200 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardApprovalWaiting", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardApprovalWaiting", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_local_disk_free_bytes{site="a"}', values: 9000000000x60 1000000000x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardDiskLow", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardDiskLow", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_pacs_longest_wait_seconds{title="a"}', values: 0x60 0+60x140 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardPacsBacklog", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardPacsBacklog", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_pacs_events_total{title="a",event="no_room"}', values: 0x170 1x30 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardPacsLosing", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardPacsLosing", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'fedward_certificate_expiry_timestamp_seconds{certificate="a"}', values: 2599200x200 }
    promql_expr_test:
      - { eval_time: 50m, expr: 'count(ALERTS{alertname="FedwardCertificateExpiring", alertstate="firing"})' }
      - eval_time: 3h
        expr: 'count(ALERTS{alertname="FedwardCertificateExpiring", alertstate="firing"})'
        exp_samples: [{ labels: '{}', value: 1 }]
