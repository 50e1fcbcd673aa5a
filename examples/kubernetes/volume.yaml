# A model that fits in memory only once, read from the PersistentVolumeClaim `models`.
apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata:
  name: large
spec:
  source:
    uri: pvc://models/large
  swap: ResourcePreserving
  replicas: 2
  resources:
    limits: {memory: 4Gi}
