{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $namespaces := $policy.namespaces | default .Values.namespaces }}
{{- if not $namespaces }}
{{- fail "networkPolicy.enabled needs the namespaces of your models: set networkPolicy.namespaces or namespaces" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "baton.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "baton.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.operatorSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty `from` admits everyone, so an empty list gives no rule. */}}
  {{- with $policy.monitors }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: admin}]
  {{- end }}
{{- range $namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-servers.{{ $.Release.Namespace }}
  namespace: {{ quote . }}
  labels: {{- include "baton.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.serverSelector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "baton.operatorSelector" $ | nindent 14 }}
        {{- with $policy.monitors }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports: [{port: admin}]
    {{- with $policy.clients }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: http}, {port: grpc}]
    {{- end }}
{{- end }}
{{- end }}
