# Namespaces whose models the operator runs, with a Role in each. Empty means all, with a ClusterRole.
namespaces: []

crds:
  # Install and upgrade the InferenceModel definition. Uninstalling always leaves it, and so your
  # models, in place. Turn this off for every release in a cluster but one.
  install: true

server:
  # The image of serving pods, unless a model pins its own.
  image:
    repository: baton
    # Empty means the chart's appVersion.
    tag: ""
    pullPolicy: IfNotPresent
  # Whole references, for models with `engine: OpenVino` and with `device: CUDA`. Empty means the
  # image above, with -openvino or -cuda after its tag.
  openvinoImage: ""
  cudaImage: ""

operator:
  image:
    repository: baton-operator
    tag: ""
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  # One leads; the others stand by. Models keep serving with none.
  replicas: 1
  # How many models restart at a time when the serving image changes.
  maxConcurrentUpgrades: 3
  # json or text.
  logFormat: json
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  # Limit who can connect to the operator and to serving pods.
  enabled: false
  # Where serving pods get a policy. Empty means the namespaces listed above.
  namespaces: []
  # NetworkPolicy peers that may call models. The default is any pod in the model's namespace.
  clients:
    - podSelector: {}
  # Peers that may read metrics, such as Prometheus. The operator always reaches the admin port.
  monitors: []

monitoring:
  # Added to the objects below, for Prometheus's selectors.
  labels: {}
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
  alerts:
    enabled: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard:
    enabled: false
