# Rules for Switchboard, for Prometheus 2.42 or later. They expect its replicas under the job name "switchboard".
# Test a change with: promtool test rules deploy/alerts_test.yaml
groups:
  # For accounts with `monitor: true`. Every replica reports each of them, so these rules join the replicas' series.
  - name: switchboard-connections
    rules:
      # A series for each source whose connections no replica reports: the gateway is down, has not yet received a response from
      # the provider, or has an invalid clients file. The next three alerts keep their state meanwhile, and do not resolve.
      - record: account_provider:switchboard_connections:absent
        expr: |
          group by (account, provider) (
              switchboard_source_state{state!="no_credential"} == 1
            or
              ALERTS{alertname=~"SwitchboardConnection.*|SwitchboardSignInExpiring"}
                and on () (absent(up{job="switchboard"} == 1) or switchboard_config_ok{config="clients"} == 0)
          )
          unless on (account, provider) switchboard_connections

      # There is no `for`: the status is reported by the provider, and is not a noisy measurement.
      # The status is not a label, or a change from one unhealthy status to another would resolve the alert.
      # If the target has a `service` label, as under Prometheus Operator, the metric's own becomes `exported_service`.
      - alert: SwitchboardConnectionUnhealthy
        expr: |
          group by (account, provider, service, key) (
              label_replace(switchboard_connection_unhealthy, "service", "$1", "exported_service", "(.+)")
            or
              ALERTS{alertname="SwitchboardConnectionUnhealthy"} and on (account, provider) account_provider:switchboard_connections:absent
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            A connection to {{ $labels.service }} in {{ $labels.account }} is
            {{ with printf "switchboard_connection_unhealthy{account=%q, key=%q}" $labels.account $labels.key | query -}}
            {{ . | first | label "status" }}{{ else }}unhealthy{{ end }}.

      - record: account_provider:switchboard_connections:unlisted
        expr: |
          max by (account, provider) (
              sum by (job, instance, account, provider) (switchboard_connections{status!="connected"})
            - count by (job, instance, account, provider) (switchboard_connection_unhealthy)
          )
          or on (account, provider)
            account_provider:switchboard_connections:unlisted and on (account, provider) account_provider:switchboard_connections:absent

      - alert: SwitchboardConnectionsUnlisted
        expr: account_provider:switchboard_connections:unlisted > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} more connections in {{ $labels.account }} are unhealthy than have an alert of their own."

      - alert: SwitchboardSignInExpiring
        expr: |
          group by (account, provider, service, key) (
              max by (account, provider, service, key) (
                label_replace(switchboard_sign_in_expiry_timestamp_seconds, "service", "$1", "exported_service", "(.+)")
              ) - time() < 24 * 3600
            or
              ALERTS{alertname="SwitchboardSignInExpiring"} and on (account, provider) account_provider:switchboard_connections:absent
          )
        labels: {severity: warning}
        annotations:
          summary: "The sign-in of {{ $labels.service }} to {{ $labels.account }} expires within a day."

      - alert: SwitchboardSourceDown
        expr: max by (account, provider) (switchboard_source_state{state=~"fresh|no_credential"}) == 0
        for: 5m
        keep_firing_for: 2m # through a restart
        labels: {severity: critical}
        annotations:
          summary: "No replica has fresh data from {{ $labels.provider }} for {{ $labels.account }}, so a broken connection would not be detected."

  - name: switchboard-gateway
    rules:
      # The second operand covers accounts that are not monitored, for five minutes after a client's request.
      - alert: SwitchboardCredentialRejected
        expr: |
          max by (account, provider) (
            switchboard_source_state{state="rejected"} == 1 or time() - switchboard_credential_rejected_timestamp_seconds < 300
          )
        keep_firing_for: 2m # through a restart
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.provider }} rejects the credential of {{ $labels.account }}. Replace it."

      - alert: SwitchboardDown
        expr: absent(up{job="switchboard"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica can be scraped, so no other Switchboard alert can fire."

      - alert: SwitchboardReplicaDown
        expr: up{job="switchboard"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: SwitchboardReloadFailed
        expr: switchboard_config_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has an invalid {{ $labels.config }} configuration, and could not restart. Its log has the cause."

      - alert: SwitchboardCertificateExpiring
        expr: switchboard_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."

      - alert: SwitchboardRedisDown
        expr: switchboard_redis_up < switchboard_redis_configured
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is working without Redis, which costs provider calls."

      # Expiring keys free a little memory now and then, so the gauge may drop to 0 while Redis is still too small.
      - alert: SwitchboardRedisFull
        expr: max(max_over_time(switchboard_redis_full[2m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis is full, so replicas cannot share new entries. Raise maxmemory, or set maxmemory-policy to allkeys-lru."

      # A full database still accepts some writes, so the gauge may be 1 at a scrape.
      - alert: SwitchboardHistoryUnavailable
        expr: |
          max without (operation, outcome) (
            switchboard_history_up == 0 or increase(switchboard_history_transactions_total{operation="write", outcome="error"}[2m]) > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read or write the history database, so changes are not recorded. Its log has the cause."

      # Every replica reports the same backlog. One that has lost the database reports an outdated one, so the lowest counts.
      - alert: SwitchboardWebhookLagging
        expr: min by (account, webhook) (switchboard_webhook_lag_seconds) > 900
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} of account {{ $labels.account }} is {{ $value | humanizeDuration }} behind. The gateway's log has the cause."

      - alert: SwitchboardWebhookEventsFailed
        expr: sum by (account, webhook) (increase(switchboard_webhook_events_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} of account {{ $labels.account }} skipped events after three days of failures. They remain in the history."

      - alert: SwitchboardCacheFull
        expr: |
          sum without (resource) (rate(switchboard_cache_evictions_total[5m])) > 0
            or rate(switchboard_cache_rejections_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps evicting fresh data, or rejecting surveys or subscriptions. Raise --cache-size."

      - alert: SwitchboardOverloaded
        expr: rate(switchboard_overloaded_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting requests with OVERLOADED."

      - alert: SwitchboardProviderFailing
        expr: |
          sum by (provider) (rate(switchboard_provider_calls_total{status=~"error|429|5.."}[5m]))
            / sum by (provider) (rate(switchboard_provider_calls_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the calls to {{ $labels.provider }} fail or are throttled."
