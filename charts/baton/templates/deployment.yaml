{{- $operator := .Values.operator -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "baton.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  replicas: {{ $operator.replicas }}
  selector:
    matchLabels: {{- include "baton.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "baton.labels" . | fromYaml) $operator.podLabels | toYaml | nindent 8 }}
      {{- with $operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "baton.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $operator $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "baton.image" (list . $operator.image) | quote }}
          imagePullPolicy: {{ $operator.image.pullPolicy }}
          args:
            - --server-image={{ include "baton.image" (list . .Values.server.image) }}
            - --server-image-pull-policy={{ .Values.server.image.pullPolicy }}
            {{- with .Values.server.openvinoImage }}
            - --openvino-image={{ . }}
            {{- end }}
            {{- with .Values.server.cudaImage }}
            - --cuda-image={{ . }}
            {{- end }}
            - --max-concurrent-upgrades={{ int $operator.maxConcurrentUpgrades }}
            - --leader-namespace={{ .Release.Namespace }}
            - --log-format={{ $operator.logFormat }}
            - --admin-port=8080
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: admin, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml $operator.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
