rule_files: [alerts.yml]
tests:
  - name: A verdict raises one alert, and advice none
    interval: 1m
    input_series:
      - {series: 'profile_verdict{model="a", status="bottleneck", cause="engine-stalled"}', values: 1x20}
      - {series: 'profile_verdict{model="b", status="bottleneck", cause="kv-pressure"}', values: 1x20}
      - {series: 'profile_verdict{model="c", status="bottleneck", cause="missed-target"}', values: 1x20}
      - {series: 'profile_verdict{model="d", status="tuning", cause="under-batching"}', values: 1x20}
      - {series: 'profile_target_missed{model="c", target="ttft.p95<1s"}', values: 1x20}
      - {series: 'profile_target_missed{model="d", target="ttft.p95<1s"}', values: 0x20}
    alert_rule_test:
      - alertname: VllmOutage
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, model: a, status: bottleneck, cause: engine-stalled}
            exp_annotations: {summary: "Requests to a get no answer. See `profile explain engine-stalled`."}
      - alertname: VllmBottleneck
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, model: b, status: bottleneck, cause: kv-pressure}
            exp_annotations: {summary: "b has the bottleneck kv-pressure. The watch's log has the fix."}
      - alertname: VllmTargetMissed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, model: c, target: "ttft.p95<1s"}
            exp_annotations: {summary: "c misses ttft.p95<1s."}
      - {alertname: ProfileNoVerdict, eval_time: 20m, exp_alerts: []}

  - name: What lasts raises an alert, and a burst or a start does not
    interval: 1m
    input_series:
      - {series: 'profile_replicas{model="short"}', values: 2x20}
      - {series: 'profile_replicas_needed{model="short"}', values: 3x20}
      - {series: 'profile_replicas{model="burst"}', values: 2x20}
      - {series: 'profile_replicas_needed{model="burst"}', values: 2x10 5x9}
      - {series: 'profile_replica_up{replica="pod/dead"}', values: 0x20}
      - {series: 'profile_replica_up{replica="pod/starting"}', values: _x10 0x10}
    alert_rule_test:
      - alertname: VllmTooFewReplicas
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: short}
            exp_annotations: {summary: "short needs 3 replicas to hold its traffic safely."}
      - alertname: VllmReplicaDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, replica: pod/dead}
            exp_annotations: {summary: "pod/dead gives no metrics. The watch's log says why."}
      - {alertname: ProfileNoVerdict, eval_time: 10m, exp_alerts: []}
      - alertname: ProfileNoVerdict
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No `profile watch` gives a verdict. It is down, is not scraped, or cannot read the server."
