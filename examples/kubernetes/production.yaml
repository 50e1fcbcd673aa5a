# Workload identity, TLS and tokens, with pods spread over zones behind a load balancer.
apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata:
  name: resnet
spec:
  source:
    uri: s3://models/resnet
    region: eu-west-1
    interval: 30s
  replicas: 3
  resources:
    requests: {cpu: "2"}
    limits: {cpu: "2", memory: 1Gi}
  pod:
    serviceAccountName: model-reader
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {baton.dev/model: resnet}
  service:
    type: LoadBalancer
  tls:
    secretRef: {name: resnet-tls}
  tokens:
    secretRef: {name: resnet-tokens}
