# The autoscaler owns spec.replicas, so the model leaves it out. It needs a metrics server.
apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata:
  name: autoscaled
spec:
  source:
    uri: s3://models/resnet
    secretRef: {name: s3}
  resources:
    requests: {cpu: "1"}
    limits: {memory: 1Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: autoscaled
spec:
  scaleTargetRef: {apiVersion: baton.dev/v1alpha1, kind: InferenceModel, name: autoscaled}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
