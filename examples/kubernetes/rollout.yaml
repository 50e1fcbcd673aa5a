# A new version must agree with the old one on copies of live requests, then hold up as a canary.
apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata:
  name: checked
spec:
  source:
    uri: s3://models/resnet
    secretRef: {name: s3}
    # Keeps the verdicts beside the versions, so that a new cluster knows which one passed.
    writeHistory: true
  replicas: 2
  rollout:
    shadow: {percent: 20, minRequests: 200, minAgreement: 0.98}
    canary: {steps: [10, 50], minRequests: 200, maxErrorRate: 0.01, maxLatencyRatio: 2}
    deadline: 24h
