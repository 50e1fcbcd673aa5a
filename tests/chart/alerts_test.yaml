# For `promtool test rules`. In each test the model or pod `bad` must alert and `good` must not.
rule_files: [../../charts/baton/files/alerts.yaml]

tests:
  - name: conditions alert only once they last
    interval: 1m
    input_series:
      - {series: 'baton_operator_leader{pod="a"}', values: 1x30}
      - {series: 'baton_operator_model_condition{namespace="n",model="bad",condition="Ready"}', values: 0x30}
      - {series: 'baton_operator_model_condition{namespace="n",model="bad",condition="Degraded"}', values: 1x30}
      - {series: 'baton_operator_model_condition{namespace="n",model="good",condition="Ready"}', values: 0x5 1x25}
      - {series: 'baton_operator_model_condition{namespace="n",model="good",condition="Degraded"}', values: 1x5 0x25}
      - {series: 'baton_operator_model_condition{namespace="n",model="scaled-to-zero",condition="Ready"}', values: 0x30}
      - {series: 'baton_operator_model_condition{namespace="n",model="scaled-to-zero",condition="Degraded"}', values: 0x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: []}
      - expr: sum by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BatonModelNotReady",model="bad"}', value: 1}
          - {labels: '{alertname="BatonModelDegraded",model="bad"}', value: 1}

  - name: a rollout alerts as soon as it is overdue
    interval: 1m
    input_series:
      - {series: 'baton_operator_rollout_overdue{namespace="n",model="bad"}', values: 0x3 1x5}
      - {series: 'baton_operator_rollout_overdue{namespace="n",model="good"}', values: 0x8}
    promql_expr_test:
      - expr: sum by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="BatonRolloutOverdue",model="bad"}', value: 1}]

  - name: callers' mistakes neither raise nor hide a model's errors
    interval: 1m
    input_series:
      - {series: 'baton_requests_total{namespace="n",model="bad",version="2",outcome="ok"}', values: 0+95x30}
      - {series: 'baton_requests_total{namespace="n",model="bad",version="2",outcome="model_error"}', values: 0+5x30}
      - {series: 'baton_requests_total{namespace="n",model="bad",version="2",outcome="invalid"}', values: 0+9000x30}
      - {series: 'baton_requests_total{namespace="n",model="good",version="1",outcome="ok"}', values: 0+999x30}
      - {series: 'baton_requests_total{namespace="n",model="good",version="1",outcome="model_error"}', values: 0+1x30}
      - {series: 'baton_requests_total{namespace="n",model="good",version="1",outcome="invalid"}', values: 0+9000x30}
      - {series: 'baton_requests_total{namespace="n",model="idle",version="1",outcome="model_error"}', values: 7x30}
    alert_rule_test:
      - alertname: BatonModelErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", model: bad, version: "2"}
            exp_annotations:
              summary: Version 2 of n/bad fails 5% of valid requests.
              description: The pods' logs have the engine's error. Name an earlier version in spec.versions to go back.

  - name: shedding counts refusals and missed deadlines together
    interval: 1m
    input_series:
      - {series: 'baton_requests_total{namespace="n",model="bad",outcome="ok"}', values: 0+984x30}
      - {series: 'baton_requests_total{namespace="n",model="bad",outcome="overloaded"}', values: 0+8x30}
      - {series: 'baton_requests_total{namespace="n",model="bad",outcome="deadline_exceeded"}', values: 0+8x30}
      - {series: 'baton_requests_total{namespace="n",model="good",outcome="ok"}', values: 0+992x30}
      - {series: 'baton_requests_total{namespace="n",model="good",outcome="overloaded"}', values: 0+8x30}
    alert_rule_test:
      - alertname: BatonOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", model: bad}
            exp_annotations: {summary: n/bad sheds 1.6% of its requests., description: Add replicas or CPU.}

  - name: memory alerts only against a limit
    interval: 1m
    input_series:
      - {series: 'baton_memory_bytes{namespace="n",pod="bad"}', values: 95x30}
      - {series: 'baton_memory_limit_bytes{namespace="n",pod="bad"}', values: 100x30}
      - {series: 'baton_memory_bytes{namespace="n",pod="good"}', values: 80x30}
      - {series: 'baton_memory_limit_bytes{namespace="n",pod="good"}', values: 100x30}
      - {series: 'baton_memory_bytes{namespace="n",pod="unlimited"}', values: 95x30}
      - {series: 'baton_memory_limit_bytes{namespace="n",pod="unlimited"}', values: 0x30}
    promql_expr_test:
      - expr: sum by (pod) (ALERTS{alertname="BatonMemoryNearLimit",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{pod="bad"}', value: 1}]

  - name: a standby is not a leader
    interval: 1m
    input_series:
      - {series: 'baton_operator_leader{pod="a"}', values: 1x12 stale}
      - {series: 'baton_operator_leader{pod="b"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 12m, exp_samples: []}
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="BatonOperatorAbsent"}', value: 1}]
