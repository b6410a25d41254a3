# Alert rules for Prometheus. List this file under `rule_files`, and scrape each bridge's `admin_listen` address.
groups:
  - name: responses-bridge
    rules:
      - alert: BridgeDown
        # A target counts as a bridge for a day after it has answered as one, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(bridge_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The bridge at {{ $labels.instance }} does not answer"
          description: Read the end of its log. A bridge that refuses to start says why.

      - alert: BridgeTurnsFailing
        # Requests that were refused for their own mistakes count on neither side.
        expr: |
          sum by (job, model) (increase(bridge_failures_total[15m])) >= 3
          unless
          sum by (job, model) (increase(bridge_failures_total[15m])) * 19
            <= sum by (job, model) (increase(bridge_turns_total{outcome=~"completed|incomplete"}[15m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ if $labels.model }}Over 5% of the turns of {{ $labels.model }} fail{{ else }}Turns fail before they reach a model{{ end }}
          description: The log's "turn" lines have the outcome and the cause. If the vendor is down, give the model a fallback.

      - alert: BridgeVendorRejectsSettings
        # These errors do not pass by themselves, so one is enough.
        expr: |
          sum by (job, model, outcome) (increase(bridge_failures_total{
            outcome=~"vendor_key_rejected|vendor_target_not_found|vendor_url_wrong|insufficient_quota"
          }[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A turn has failed with {{ $labels.outcome }}"
          description: Run `responses-bridge check --live`, and correct the key, the target, the URL or the account's credit.

      - alert: BridgeUsingFallback
        expr: sum by (job, model, fallback) (increase(bridge_fallbacks_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fallback }} keeps answering in place of {{ $labels.model }}"
          description: Clients still get answers. The log's "model passed over" lines have the cause.

      - alert: BridgeBackendCooling
        # The gauge alone would stay at 1 while no request tries the backend again.
        expr: |
          max by (job, backend) (bridge_backend_cooling == 1 and increase(bridge_cool_downs_total[5m]) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The backend {{ $labels.backend }} keeps failing"
          description: The log's "backend is cooling down" lines have the error.

      - alert: BridgeRebuildingOften
        # A side request, a detached one and a further choice are meant to get a conversation of their own.
        expr: |
          sum by (job, backend) (increase(bridge_rebuilds_total{reason!~"detached|side_request|other_choice"}[30m])) >= 10
          unless
          sum by (job, backend) (increase(bridge_rebuilds_total{reason!~"detached|side_request|other_choice"}[30m])) * 3
            <= sum by (job, backend) (increase(bridge_threads_total{thread="continued"}[30m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over 25% of the follow-up turns at {{ $labels.backend }} start a new vendor conversation"
          description: Each rebuild sends the whole history again. The log has its rebuild_cause and rebuild_remedy.

      - alert: BridgeStoreEvicting
        expr: sum by (job, tenant) (increase(bridge_store_removals_total{reason="evicted"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Responses of the tenant {{ $labels.tenant }} are evicted before they expire"
          description: Clients cannot continue from an evicted response. Raise max_size, or lower store.retention.

      - alert: BridgeStoreFull
        expr: sum by (job, tenant) (increase(bridge_store_refusals_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store has no room for the tenant {{ $labels.tenant }}"
          description: Raise max_size, delete conversations or files, or set store.conversation_retention.

      - alert: BridgeStoreFailing
        # A failover of Redis is over before this fires.
        expr: increase(bridge_store_errors_total[3m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The bridge at {{ $labels.instance }} cannot use its store"
          description: Check that Redis is up, or that the SQLite file's disk has room. The log has the store's error.
