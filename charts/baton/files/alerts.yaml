# Prometheus alert rules. They expect the `namespace` and `pod` labels that the PodMonitors give.
groups:
  - name: baton
    rules:
      # A model that is scaled to zero is neither Ready, Progressing nor Degraded.
      - alert: BatonModelNotReady
        expr: |
          max by (namespace, model) (baton_operator_model_condition{condition="Ready"}) == 0
            and max by (namespace, model) (baton_operator_model_condition{condition!="Ready"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No pod answers for {{ $labels.namespace }}/{{ $labels.model }}."
          description: "`kubectl -n {{ $labels.namespace }} describe im {{ $labels.model }}` gives the reason."

      - alert: BatonModelDegraded
        expr: max by (namespace, model) (baton_operator_model_condition{condition="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} cannot do what its spec asks."
          description: "`kubectl -n {{ $labels.namespace }} describe im {{ $labels.model }}` gives the reason."

      - alert: BatonRolloutOverdue
        expr: max by (namespace, model) (baton_operator_rollout_overdue) == 1
        labels: {severity: warning}
        annotations:
          summary: "A version of {{ $labels.namespace }}/{{ $labels.model }} has waited past rollout.deadline."
          description: "`kubectl -n {{ $labels.namespace }} describe im {{ $labels.model }}` says what it waits for."

      - alert: BatonModelErrors
        expr: |
          sum by (namespace, model, version) (rate(baton_requests_total{outcome="model_error"}[5m]))
            / sum by (namespace, model, version) (rate(baton_requests_total{outcome=~"ok|model_error"}[5m]))
            > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.namespace }}/{{ $labels.model }} fails {{ $value | humanizePercentage }} of valid requests."
          description: The pods' logs have the engine's error. Name an earlier version in spec.versions to go back.

      - alert: BatonOverloaded
        expr: |
          sum by (namespace, model) (rate(baton_requests_total{outcome=~"overloaded|deadline_exceeded"}[5m]))
            / sum by (namespace, model) (rate(baton_requests_total[5m]))
            > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.model }} sheds {{ $value | humanizePercentage }} of its requests."
          description: Add replicas or CPU.

      - alert: BatonMemoryNearLimit
        expr: max by (namespace, pod) (baton_memory_bytes / (baton_memory_limit_bytes > 0)) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | humanizePercentage }} of its memory limit."
          description: The next version may not fit. Raise the limit, hold fewer versions, or set swap to ResourcePreserving.

      - alert: BatonOperatorAbsent
        expr: absent(baton_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Baton operator is leading.
          description: Models keep serving, but new versions and changes to resources are not applied.
