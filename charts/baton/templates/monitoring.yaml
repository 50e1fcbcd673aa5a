{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "baton.labels" . | fromYaml) $monitoring.labels }}

{{- if $monitoring.podMonitor.enabled }}
{{- range $component := list "operator" "server" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include (print "baton." $component "Selector") $ | nindent 6 }}
  {{- if eq $component "server" }}
  namespaceSelector:
    {{- with $.Values.namespaces }}
    matchNames: {{- toYaml . | nindent 6 }}
    {{- else }}
    any: true
    {{- end }}
  {{- end }}
  podMetricsEndpoints:
    - port: admin
      interval: {{ $monitoring.podMonitor.interval }}
      {{- /* The operator's `namespace` label is the model's, not its own. */}}
      honorLabels: {{ eq $component "operator" }}
{{- end }}
{{- end }}

{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data: {{- (.Files.Glob "files/dashboard.json").AsConfig | nindent 2 }}
{{- end }}
