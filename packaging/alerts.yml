# Prometheus alert rules for `profile watch --listen`. Test them with: promtool test rules alerts.test.yml
groups:
  - name: profile
    rules:
      # A verdict already needs several windows to change, so these three do not wait again.
      - alert: VllmOutage
        expr: profile_verdict{cause=~"engine-stalled|failing-requests"}
        labels: {severity: critical}
        annotations:
          summary: "Requests to {{ $labels.model }} get no answer. See `profile explain {{ $labels.cause }}`."

      - alert: VllmBottleneck
        expr: profile_verdict{status="bottleneck", cause!~"engine-stalled|failing-requests|missed-target"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has the bottleneck {{ $labels.cause }}. The watch's log has the fix."

      - alert: VllmTargetMissed
        expr: profile_target_missed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} misses {{ $labels.target }}."

      # Capacity is that of one window. Fifteen minutes are three through Prometheus.
      - alert: VllmTooFewReplicas
        expr: profile_replicas_needed > profile_replicas
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} needs {{ $value }} replicas to hold its traffic safely."

      # A large model takes minutes to load.
      - alert: VllmReplicaDown
        expr: profile_replica_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} gives no metrics. The watch's log says why."

      # Without a verdict the alerts above are silent, whatever the servers do.
      - alert: ProfileNoVerdict
        expr: absent(profile_verdict)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No `profile watch` gives a verdict. It is down, is not scraped, or cannot read the server."
