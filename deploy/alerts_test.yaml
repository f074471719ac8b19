rule_files: [alerts.yaml]

# Each test lists every firing alert, so an unexpected alert also fails it.
tests:
  - name: a healthy gateway without Redis or TurnZero, and a short outage
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x30}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="fresh"}', values: 1x15 0x4 1x9}
      - {series: 'switchboard_source_state{account="main", provider="turnzero", state="fresh"}', values: 0x30}
      - {series: 'switchboard_source_state{account="main", provider="turnzero", state="no_credential"}', values: 1x30}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="rejected"}', values: 0x30}
      - {series: 'switchboard_connections{account="main", provider="reason", status="needs_attention"}', values: 0x30}
      - {series: 'switchboard_sign_in_expiry_timestamp_seconds{account="other", key="k"}', values: 200000x30}
      - {series: 'switchboard_credential_rejected_timestamp_seconds{account="main", provider="reason"}', values: 0x30}
      - {series: switchboard_certificate_expiry_timestamp_seconds, values: 2000000x30}
      - {series: 'switchboard_config_ok{config="clients"}', values: 1x30}
      - {series: switchboard_redis_up, values: 0x30}
      - {series: switchboard_overloaded_total, values: 0x15 9x14}
      - {series: 'switchboard_provider_calls_total{provider="reason", status="200"}', values: 0+90x30}
      - {series: 'switchboard_provider_calls_total{provider="reason", status="429"}', values: 0+10x30}
    promql_expr_test:
      - expr: &firing count by (alertname, account, key) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: two replicas raise one alert for each connection, and fresh data on one replica is sufficient
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x10}
      - {series: 'switchboard_connection_unhealthy{instance="a", account="main", provider="reason", service="linear", key="k", status="needs_attention"}', values: 1x10}
      - {series: 'switchboard_connection_unhealthy{instance="b", account="main", provider="reason", service="linear", key="k", status="needs_attention"}', values: 1x10}
      - {series: 'switchboard_connections{instance="a", account="main", provider="reason", status="needs_attention"}', values: 1x5 4x4}
      - {series: 'switchboard_connections{instance="a", account="main", provider="reason", status="connected"}', values: 50x10}
      - {series: 'switchboard_sign_in_expiry_timestamp_seconds{instance="a", account="main", key="s"}', values: 86700x10}
      - {series: 'switchboard_source_state{instance="a", account="main", provider="reason", state="fresh"}', values: 1x10}
      - {series: 'switchboard_source_state{instance="b", account="main", provider="reason", state="fresh"}', values: 0x10}
    alert_rule_test:
      - alertname: SwitchboardConnectionUnhealthy
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, account: main, provider: reason, service: linear, key: k}
            exp_annotations: {summary: A connection to linear in main is needs_attention.}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardConnectionUnhealthy", account="main", key="k"}'}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardConnectionUnhealthy", account="main", key="k"}'}
          - {value: 1, labels: '{alertname="SwitchboardConnectionsUnlisted", account="main"}'}
          - {value: 1, labels: '{alertname="SwitchboardSignInExpiring", account="main", key="s"}'}

  - name: a restart during a provider outage and a status change resolve no alert, but a recovery does
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1 1 0 1x14}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="failed"}', values: 0 0 stale 1x8 0x5}
      - {series: 'switchboard_connections{account="main", provider="reason", status="needs_attention"}', values: 5 5 stale _x9 4 4 0 0}
      - {series: 'switchboard_connections{account="main", provider="reason", status="not_connected"}', values: 0 0 stale _x9 1 1 0 0}
      - {series: 'switchboard_connection_unhealthy{account="main", provider="reason", service="linear", key="k", status="needs_attention"}', values: 1 1 stale}
      - {series: 'switchboard_connection_unhealthy{account="main", provider="reason", service="linear", key="k", status="not_connected"}', values: _x12 1 1 stale}
      - {series: 'switchboard_sign_in_expiry_timestamp_seconds{account="main", provider="reason", service="cli", key="s"}', values: 9000 9000 stale _x9 9000 9000 900000 900000}
    alert_rule_test:
      - alertname: SwitchboardConnectionUnhealthy
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, account: main, provider: reason, service: linear, key: k}
            exp_annotations: {summary: A connection to linear in main is not_connected.}
      - alertname: SwitchboardConnectionsUnlisted
        eval_time: 10m
        exp_alerts: &unlisted
          - exp_labels: {severity: warning, account: main, provider: reason}
            exp_annotations: {summary: 4 more connections in main are unhealthy than have an alert of their own.}
    promql_expr_test:
      # Each fired in all 14 evaluations from minute 0 to minute 13, and not afterwards.
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 15m
        exp_samples:
          - {value: 14, labels: '{alertname="SwitchboardConnectionUnhealthy"}'}
          - {value: 14, labels: '{alertname="SwitchboardConnectionsUnlisted"}'}
          - {value: 14, labels: '{alertname="SwitchboardSignInExpiring"}'}

  - name: an alert outlasts an invalid clients file, and resolves when its account is no longer monitored
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x5}
      - {series: 'switchboard_config_ok{config="clients"}', values: 1 1 0 1 1}
      - {series: 'switchboard_connection_unhealthy{account="main", provider="reason", service="linear", key="k", status="unknown"}', values: 1 1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardConnectionUnhealthy", account="main", key="k"}'}
      - expr: *firing
        eval_time: 3m
        exp_samples: []

  - name: the target has a service label, as under Prometheus Operator
    interval: 1m
    input_series:
      - {series: 'switchboard_connections{service="gateway", account="main", provider="reason", status="needs_attention"}', values: 5x2}
      - {series: 'switchboard_connection_unhealthy{service="gateway", exported_service="linear", account="main", provider="reason", key="k", status="needs_attention"}', values: 1x2}
      - {series: 'switchboard_sign_in_expiry_timestamp_seconds{service="gateway", exported_service="cli", account="main", provider="turnzero", key="s"}', values: 9000x2}
    alert_rule_test:
      - alertname: SwitchboardConnectionUnhealthy
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, account: main, provider: reason, service: linear, key: k}
            exp_annotations: {summary: A connection to linear in main is needs_attention.}
      - {alertname: SwitchboardConnectionsUnlisted, eval_time: 1m, exp_alerts: *unlisted}
      - alertname: SwitchboardSignInExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, account: main, provider: turnzero, service: cli, key: s}
            exp_annotations: {summary: The sign-in of cli to main expires within a day.}

  - name: a restart resolves no alert on a source
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x6 0 1}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="fresh"}', values: 0x6 stale 0}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="rejected"}', values: 1x6 stale 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardSourceDown", account="main"}'}
          - {value: 1, labels: '{alertname="SwitchboardCredentialRejected", account="main"}'}

  - name: an outage and rejected credentials
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x10}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="fresh"}', values: 1 0x9}
      - {series: 'switchboard_source_state{account="main", provider="reason", state="stale"}', values: 0 1x9}
      - {series: 'switchboard_source_state{account="revoked", provider="reason", state="rejected"}', values: 1x10}
      - {series: 'switchboard_credential_rejected_timestamp_seconds{account="revoked", provider="reason"}', values: 0+60x10}
      - {series: 'switchboard_credential_rejected_timestamp_seconds{account="unmonitored", provider="reason"}', values: 240x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardSourceDown", account="main"}'}
          - {value: 1, labels: '{alertname="SwitchboardCredentialRejected", account="revoked"}'}
          - {value: 1, labels: '{alertname="SwitchboardCredentialRejected", account="unmonitored"}'}

  - name: a replica with several failures
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x20}
      - {series: 'up{job="switchboard", instance="b"}', values: 0x20}
      - {series: 'switchboard_config_ok{config="clients"}', values: 1 0x19}
      - {series: switchboard_certificate_expiry_timestamp_seconds, values: 500000x20}
      - {series: switchboard_redis_up, values: 0x20}
      - {series: switchboard_redis_configured, values: 1x20}
      - {series: switchboard_overloaded_total, values: 0+5x20}
      - {series: 'switchboard_provider_calls_total{provider="reason", status="200"}', values: 0+10x20}
      - {series: 'switchboard_provider_calls_total{provider="reason", status="503"}', values: 0+10x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardReplicaDown"}'}
          - {value: 1, labels: '{alertname="SwitchboardReloadFailed"}'}
          - {value: 1, labels: '{alertname="SwitchboardCertificateExpiring"}'}
          - {value: 1, labels: '{alertname="SwitchboardRedisDown"}'}
          - {value: 1, labels: '{alertname="SwitchboardOverloaded"}'}
          - {value: 1, labels: '{alertname="SwitchboardProviderFailing"}'}

  - name: a Redis that is full briefly raises no alert, and one that is full intermittently raises one for all replicas
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x30}
      - {series: 'switchboard_redis_full{instance="a"}', values: 0 1 1 0x9 1 0 1 0 1 0 1 0 1 0x9}
      - {series: 'switchboard_redis_full{instance="b"}', values: 0 1 1 0x9 1 0 1 0 1 0 1 0 1 0x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardRedisFull"}'}
      - expr: *firing
        eval_time: 26m
        exp_samples: []

  - name: a history database that is down or rejects some writes raises an alert, unless that is brief
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x40}
      - {series: 'switchboard_history_up{instance="a"}', values: 1 0 0 1x4 0x7 1x24}
      - {series: 'switchboard_history_transactions_total{instance="a", operation="write", outcome="error"}', values: 0x19 1+1x9 10x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - expr: *firing
        eval_time: 14m
        exp_samples: &historyUnavailable
          - {value: 1, labels: '{alertname="SwitchboardHistoryUnavailable"}'}
      - {expr: *firing, eval_time: 18m, exp_samples: []}
      - {expr: *firing, eval_time: 28m, exp_samples: *historyUnavailable}
      - {expr: *firing, eval_time: 35m, exp_samples: []}

  - name: one burst of evictions raises no alert, and continued evictions or rejections raise one for each replica
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x30}
      - {series: 'switchboard_cache_evictions_total{instance="a", resource="catalog"}', values: 0 500x30}
      - {series: 'switchboard_cache_evictions_total{instance="b", resource="catalog"}', values: 0+10x15 150x15}
      - {series: 'switchboard_cache_evictions_total{instance="b", resource="reasons"}', values: 0+1x15 15x15}
      - {series: 'switchboard_cache_rejections_total{instance="c"}', values: 0+1x15 15x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {value: 2, labels: '{alertname="SwitchboardCacheFull"}'}
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: a webhook lags if every replica reports so, and a failed event raises an alert for an hour
    interval: 1m
    input_series:
      - {series: 'up{job="switchboard", instance="a"}', values: 1x100}
      - {series: 'switchboard_webhook_lag_seconds{instance="a", account="main", webhook="chat"}', values: 0+60x20 0x80}
      - {series: 'switchboard_webhook_lag_seconds{instance="b", account="main", webhook="chat"}', values: 0+60x100}
      - {series: 'switchboard_webhook_events_total{instance="a", account="main", webhook="chat", outcome="delivered"}', values: 0+1x100}
      - {series: 'switchboard_webhook_events_total{instance="a", account="main", webhook="chat", outcome="failed"}', values: 0x30 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{value: 1, labels: '{alertname="SwitchboardWebhookLagging", account="main"}'}]}
      - {expr: *firing, eval_time: 28m, exp_samples: []}
      - {expr: *firing, eval_time: 32m, exp_samples: [{value: 1, labels: '{alertname="SwitchboardWebhookEventsFailed", account="main"}'}]}
      - {expr: *firing, eval_time: 95m, exp_samples: []}

  - name: no replica is known
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="SwitchboardDown"}'}
