apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata: {name: resnet, namespace: default}
spec:
  source:
    uri: s3://models/resnet
    secretRef: {name: s3}
    endpoint: http://minio:9000
    region: us-east-1
    insecure: true
    auth: Environment
    interval: 10s
    settle: 2s
    writeHistory: true
  versions:
    latest: 1
    labels: {stable: 3}
    digests: {"4": 9f2c41d0}
  swap: AvailabilityPreserving
  rollout:
    shadow: {percent: 20, minRequests: 200, minAgreement: 0.98}
    canary: {steps: [10, 50], minRequests: 200, maxErrorRate: 0.01, maxLatencyRatio: 2.5}
    requireApproval: true
    approve: 4
    deadline: 12h
  runtime: {batching: Auto, engine: OnnxRuntime, precision: FP32, device: CPU}
  replicas: 2
  resources:
    limits: {memory: 1Gi}
  image: example.com/baton:1
  suspend: false
  pod:
    serviceAccountName: reader
    nodeSelector: {pool: models}
    labels: {team: vision}
    env: [{name: BATON_THREADS, value: "2"}]
    imagePullSecrets: [{name: registry}]
  service: {type: LoadBalancer}
  tls:
    secretRef: {name: certificate}
    clientCaSecretRef: {name: callers}
  tokens:
    secretRef: {name: tokens}
status:
  observedGeneration: 1
  servingVersion: 3
  replicas: 2
  readyReplicas: 2
  conditions:
    - {type: Ready, status: "True", reason: Serving, message: the model answers, lastTransitionTime: "2027-01-02T12:00:00Z"}
  versions:
    - {version: 3, state: Serving, traffic: 100, loaded: 2, desired: 2, labels: [stable]}
