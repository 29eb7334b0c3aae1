# Alerts for Weir. List this file under `rule_files`, and scrape each gateway's admin address as the job `weir`.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: WeirStoreFailing
        expr: weir_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot save or share its budgets."}

      - alert: WeirUpstreamErrors
        expr: |
          sum without (class) (rate(weir_upstream_responses_total{class="5xx"}[5m]))
            / sum without (class) (rate(weir_upstream_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of the requests for {{ $labels.upstream }} fail."}

      - alert: WeirStatementsNotSaved
        expr: increase(weir_statement_failed_saves_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} could not save what callers are billed for."}

      - alert: WeirAuditNotSaved
        expr: increase(weir_audit_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} could not write to the audit trail."}

      - alert: WeirReloadFailed
        expr: increase(weir_failed_reloads_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused a new configuration; its log says why."}

      - alert: WeirBudgetsOverflow
        expr: increase(weir_budget_overflows_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Callers of {{ $labels.instance }} share a budget for want of memory."}

      - alert: WeirIdempotencyUnavailable
        expr: increase(weir_idempotent_unrecorded_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} turns away idempotent requests that it cannot record."}

      - alert: WeirResourceNearlyFull
        expr: weir_resource_used / weir_resource_cap > 0.9
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} uses over 90% of its {{ $labels.resource }}."}

      - alert: WeirCapacityExceeded
        expr: rate(weir_capacity_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests for {{ $labels.upstream }} wait too long, and get 503."}

      - alert: WeirWebhookEventsDropped
        expr: increase(weir_webhook_events_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} gave up on events for the webhook."}
