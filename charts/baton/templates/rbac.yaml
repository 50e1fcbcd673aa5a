{{- define "baton.modelRules" }}
- apiGroups: [baton.dev]
  resources: [inferencemodels]
  verbs: [get, list, watch]
- apiGroups: [baton.dev]
  resources: [inferencemodels/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, patch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch]
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch]
# A missing Secret shows only in a pod's events.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "baton.leaderRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update, patch]
{{- end }}

{{- /* A role and its binding to the operator: cluster-wide if no namespace is given. */}}
{{- define "baton.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "baton.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include .rules . | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "baton.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "baton.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "baton.labels" . | nindent 4 }}
{{- include "baton.grant" (dict "root" . "name" (print (include "baton.name" .) "-leader") "namespace" .Release.Namespace "rules" "baton.leaderRules") }}
{{- range .Values.namespaces | default (list "") }}
{{- include "baton.grant" (dict "root" $ "name" (include "baton.qualifiedName" $) "namespace" . "rules" "baton.modelRules") }}
{{- end }}
