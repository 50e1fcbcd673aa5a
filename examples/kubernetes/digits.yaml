# The tutorial's model, read from the sandbox's MinIO. See docs/kubernetes.md.
apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata:
  name: digits
spec:
  source:
    uri: s3://models/digits
    secretRef: {name: s3}
    endpoint: http://minio.default.svc.cluster.local:9000
    insecure: true
  replicas: 2
