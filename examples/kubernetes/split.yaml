# A fixed split, and labels that callers can use in place of a version's number.
apiVersion: baton.dev/v1alpha1
kind: InferenceModel
metadata:
  name: split
spec:
  source:
    uri: s3://models/resnet
    secretRef: {name: s3}
  versions:
    specific: [3, 4]
    labels: {stable: 3, next: 4}
  traffic:
    - {version: 3, percent: 90}
    - {version: 4, percent: 10}
